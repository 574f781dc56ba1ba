"""The defaults that depend on the molecule: the anchored network's, and those that follow from its range."""

from collections.abc import Sequence
from typing import TypeVar

from qmc_mpi.config.method_settings import AnsatzSettings, OptimizerSettings, SamplerSettings
from qmc_mpi.config.recipes import defaults_beneath
from qmc_mpi.config.settings import Section, Settings
from qmc_mpi.errors import InputError
from qmc_mpi.molecule.elements import is_main_group
from qmc_mpi.molecule.fragments import fragments
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.molecule.shapes import usual_terms

S = TypeVar("S", bound=Section)
_FEW_ELECTRONS, _DETERMINANTS_FOR_FEW, _DETERMINANTS_OF_STATES = 6, 4, 4
# Doubles alone hold an ever smaller share of a larger molecule's correlation, at a cost that rises steeply.
_MOST_ELECTRONS_FOR_DOUBLES, _FEWEST_VIRTUALS = 20, 12
# Times the sum of the covalent radii. A longer bond needs higher excitations, which UHF's start imitates.
_STRETCHED_BOND = 1.15
# Past this charge, a step that is short in the Fisher metric upsets the core, by an energy that grows as Z².
_LIGHT_CHARGE = 5
# Of the cap on a step's length. With all of it, the steps' noise keeps a crystal's variance high.
_SHARE_IN_A_CRYSTAL = 0.1
# With many electrons or several states, the first steps' noise costs more than their length gains.
_NOISY_STEPS = 600
_MOST_ELECTRONS_UNLIMITED, _USUAL_RANGE = 24, 3.0
# Where each layer's step has a cap of its own, the small layers bear a higher rate. The damping rises with
# it, or ψ would change as much faster where there are no walkers.
_OF_RANGED_KFAC = {"learning_rate": 0.08, "damping": 2e-3, "layer_constraint": 2e-4, "norm_constraint": 3e-3}
_OF_SWEEPS = {"moves": 1, "burn_in": 50}
_STARTS_WITH_DOUBLES = ("puhf", "rhf", "rohf")


def sized_for(geometries: Sequence[Molecule], settings: Settings) -> Settings:
    """One network serves all `geometries`, which differ in their coordinates alone."""
    settings = _with_terms(geometries, settings)
    molecule, ansatz, start = geometries[0], settings.ansatz, settings.pretrain
    if ansatz.name != "anchored":
        return with_suited_methods(molecule, settings)
    if molecule.cell:
        return with_suited_methods(
            molecule, settings.model_copy(update={"ansatz": _in_a_cell(molecule, ansatz)})
        )
    ansatz = _with_range(molecule, settings)
    if settings.states.are_several:
        ansatz = _for_several_states(molecule, ansatz)
    if ansatz.mirrored and not (settings.states.are_several and _can_be_mirrored(molecule, ansatz)):
        raise InputError(
            "ansatz.mirrored needs several singlet states, an even number of determinants and no "
            "ansatz.range. Set ansatz.mirrored=false."
        )
    if settings.states.are_several:
        return with_suited_methods(molecule, settings.model_copy(update={"ansatz": ansatz}))
    wants_determinants = ansatz.determinants > 1 and "determinants" in ansatz.model_fields_set
    if ansatz.range:
        ansatz = _unless_stated(ansatz, "virtuals", 0)
    elif start.method in _STARTS_WITH_DOUBLES and not wants_determinants:
        ansatz = _unless_stated(ansatz, "virtuals", min(map(usual_virtuals, geometries)))
    elif ansatz.virtuals and (wants_determinants or not settings.run.start_from):
        other = (
            f"ansatz.determinants={ansatz.determinants}"
            if wants_determinants
            else f"pretrain.method={start.method}"
        )
        raise InputError(
            f"ansatz.virtuals needs one restricted determinant, not {other}. "
            "Set ansatz.virtuals=0, or else ansatz.determinants=1 and pretrain.method=puhf."
        )
    if ansatz.virtuals:
        ansatz = _unless_stated(ansatz, "determinants", 1)
    elif molecule.n_electrons <= _FEW_ELECTRONS:
        # With few electrons, more determinants cost little.
        ansatz = _unless_stated(ansatz, "determinants", max(ansatz.determinants, _DETERMINANTS_FOR_FEW))
        # In beryllium, boron and their like, 2s² mixes strongly with 2p², which training is slow to find.
        has_2s_pair = len(molecule.symbols) == 1 and molecule.n_down >= 2 and not molecule.pseudopotentials
        if has_2s_pair and ansatz.determinants >= _DETERMINANTS_FOR_FEW:
            start = _unless_stated(start, "method", "casscf")
    return with_suited_methods(molecule, settings.model_copy(update={"ansatz": ansatz, "pretrain": start}))


def _in_a_cell(molecule: Molecule, ansatz: AnsatzSettings) -> AnsatzSettings:
    is_small = 2 < molecule.n_electrons <= _FEW_ELECTRONS
    return _unless_stated(ansatz, "determinants", _DETERMINANTS_FOR_FEW if is_small else 1)


def _with_terms(geometries: Sequence[Molecule], settings: Settings) -> Settings:
    """A run that starts from another takes them from there, and a stored shared training keeps its own."""
    ansatz, count = settings.ansatz, len(geometries)
    if settings.run.start_from or (settings.scan.shared and count == 1):
        return settings
    if settings.scan.shared:
        # Another scan's settings spell out the terms that suited its own points.
        terms = min(ansatz.terms * (ansatz.geometries in (0, count)), count) or usual_terms(geometries)
        ansatz = ansatz.model_copy(update={"geometries": count, "terms": terms})
    elif ansatz.geometries or ansatz.terms:
        ansatz = ansatz.model_copy(update={"geometries": 0, "terms": 0})
    return settings.model_copy(update={"ansatz": ansatz})


def _for_several_states(molecule: Molecule, ansatz: AnsatzSettings) -> AnsatzSettings:
    if ansatz.virtuals and "virtuals" in ansatz.model_fields_set:
        raise InputError(
            "ansatz.virtuals builds on one restricted determinant, which no excited state is. For "
            "states.count or states.below, set ansatz.virtuals=0."
        )
    if molecule.multiplicity == 1 and ansatz.determinants == 1 and "determinants" in ansatz.model_fields_set:
        raise InputError("an excited singlet needs two determinants or more. Leave ansatz.determinants out.")
    # A state of an atom's open shells, such as a D state, takes up to five determinants.
    is_light_atom = len(molecule.symbols) == 1 and 2 < molecule.n_electrons <= _FEW_ELECTRONS
    determinants = max(ansatz.determinants, _DETERMINANTS_OF_STATES * (1 + is_light_atom))
    for key, value in {"virtuals": 0, "diffuse": True, "determinants": determinants}.items():
        ansatz = _unless_stated(ansatz, key, value)
    return _unless_stated(ansatz, "mirrored", _can_be_mirrored(molecule, ansatz))


def _can_be_mirrored(molecule: Molecule, ansatz: AnsatzSettings) -> bool:
    return molecule.multiplicity == 1 and ansatz.determinants % 2 == 0 and not ansatz.range


def _with_range(molecule: Molecule, settings: Settings) -> AnsatzSettings:
    ansatz, stated = settings.ansatz, settings.ansatz.model_fields_set
    needs = {"layers": 1, "virtuals": 0}
    others = [key for key, value in needs.items() if key in stated and getattr(ansatz, key) != value]
    # Round two or three atoms, all electrons are near one another.
    is_large = molecule.n_electrons > _MOST_ELECTRONS_UNLIMITED and len(molecule.symbols) > 3
    if is_large and not others and not ansatz.geometries:
        ansatz = _unless_stated(ansatz, "range", _USUAL_RANGE)
    if not ansatz.range:
        return ansatz
    if others:
        raise InputError(
            f"ansatz.range needs ansatz.{others[0]}={needs[others[0]]}, since a move would otherwise reach "
            "beyond its neighbours. Leave one of the two out, or set ansatz.range=null."
        )
    ansatz = _unless_stated(ansatz, "layers", 1)
    # Each further determinant costs nearly as much as the first, and gains little in a large molecule.
    return ansatz if settings.pretrain.method == "casscf" else _unless_stated(ansatz, "determinants", 1)


def with_suited_methods(molecule: Molecule, settings: Settings) -> Settings:
    """The sampler and KFAC, for the network. It also serves settings whose range has changed since."""
    ansatz, optimizer = settings.ansatz, settings.optimizer
    beneath = defaults_beneath({"recipe": settings.recipe, "ansatz": {"name": ansatz.name}})
    usual = SamplerSettings(**beneath.get("sampler", {}))
    sampler = _unless_stated(settings.sampler, "name", "sweep" if ansatz.range else usual.name)
    for key, value in _OF_SWEEPS.items():
        sampler = _unless_stated(sampler, key, value if sampler.name == "sweep" else getattr(usual, key))
    if ansatz.name == "anchored" and optimizer.name == "kfac":
        unlimited = OptimizerSettings(**beneath["optimizer"])
        share = (_LIGHT_CHARGE / max([*molecule.cusp_charges, _LIGHT_CHARGE])) ** 2
        if molecule.cell and not molecule.is_gas:
            share = min(share, _SHARE_IN_A_CRYSTAL)
        # The cap is on the mean over the geometries, and one noisy walker can spend it all on its own. On a
        # long path, such steps also bring ionic arrangements to the far end, whose walkers seldom meet them.
        share /= ansatz.terms**2 if settings.trains_one_network else 1
        for key, ranged in _OF_RANGED_KFAC.items():
            chosen = ranged if ansatz.range else getattr(unlimited, key)
            if key == "learning_rate" and molecule.cell and molecule.cell.rs:
                # A rate is a time, and a gas's is the period of its plasma oscillation.
                chosen = float(f"{chosen * molecule.cell.rs**1.5:.2g}")
            is_length = chosen and key.endswith("_constraint")
            optimizer = _unless_stated(
                optimizer, key, float(f"{chosen * share:.2g}") if is_length else chosen
            )
        if optimizer.anneal_steps and (molecule.n_electrons > _FEW_ELECTRONS or settings.states.are_several):
            first = min(_NOISY_STEPS, round(1.5 * optimizer.anneal_steps))
            optimizer = _unless_stated(optimizer, "anneal_start", first)
    return settings.model_copy(update={"sampler": sampler, "optimizer": optimizer})


def usual_virtuals(molecule: Molecule) -> int:
    """0 where one restricted determinant may be a poor start, or where whole determinants do better."""
    is_suited = (
        molecule.cell is None
        and _FEW_ELECTRONS < molecule.n_electrons <= _MOST_ELECTRONS_FOR_DOUBLES
        and all(map(is_main_group, molecule.symbols))
        and len(fragments(molecule, _STRETCHED_BOND)) == 1
    )
    return max(molecule.n_electrons, _FEWEST_VIRTUALS) if is_suited else 0


def has_added_determinants(molecule: Molecule, settings: Settings) -> bool:
    """Whether they are as many as `sized_for` gives to a network that would otherwise have one."""
    ansatz, is_small = settings.ansatz, molecule.n_electrons <= _FEW_ELECTRONS
    return ansatz.name == "anchored" and is_small and ansatz.determinants == _DETERMINANTS_FOR_FEW


def _unless_stated(section: S, key: str, value: object) -> S:
    if key in section.model_fields_set:
        return section
    changed = section.model_copy(update={key: value})
    changed.model_fields_set.discard(key)
    return changed
