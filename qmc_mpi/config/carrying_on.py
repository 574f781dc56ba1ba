"""A command on a stored run takes from it the settings that the command does not state."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from qmc_mpi.config.identity import ADJUSTABLE, DMC, LAUNCH, SERIES, changed_keys
from qmc_mpi.config.loading import parse_overrides, read_source
from qmc_mpi.config.resolution import Calculation
from qmc_mpi.config.scanning import Scan
from qmc_mpi.config.settings import Settings
from qmc_mpi.config.sizing import with_suited_methods
from qmc_mpi.config.stored import ADDED, FORMER_DEFAULTS

C = TypeVar("C", bound=Calculation)
# They follow from the scan that trained the network.
_OF_SHARING = ("ansatz.geometries", "ansatz.terms")


def carried_on(calculation: C, stored: Settings | None) -> C:
    """What is to be done in a directory that has the `stored` settings, or none."""
    if stored is None:
        return calculation
    asked, there = calculation.settings, stored.flat()
    keys = inherited_keys(asked, stored)
    is_same_molecule = (stored.molecule.atoms, stored.molecule.charge) == (
        asked.molecule.atoms,
        asked.molecule.charge,
    )
    spin = stored.molecule.multiplicity
    is_reassumed = calculation.multiplicity_assumed and spin != asked.molecule.multiplicity
    # An earlier release may have assumed another multiplicity than this one would.
    if is_of_earlier_release(stored) and is_same_molecule and is_reassumed and spin:
        keys.append("molecule.multiplicity")
        calculation = _with_multiplicity(calculation, spin)
    if not keys:
        return calculation
    try:
        settings = asked.taking(stored, keys)
    except ValueError:
        # They belong to another network or optimizer, so this is another run, and is refused as one.
        return calculation
    shown = [f"{key}={'null' if there[key] is None else there[key]}" for key in keys if key not in DMC]
    notes = [f"The stored run keeps its own {', '.join(shown)}."] if shown else []
    return replace(calculation, settings=settings, notes=(*calculation.notes, *notes))


def with_network_of(calculation: C, origin: Settings) -> C:
    """For a run that takes its parameters from `origin`, whose network may have had a former default."""
    asked = calculation.settings
    keys = [key for key in inherited_keys(asked, origin) if key.startswith("ansatz.")]
    keys += [key for key in changed_keys(origin, asked) if key in {*_OF_SHARING} - {*keys}]
    if asked.ansatz.virtuals and origin.ansatz.virtuals == asked.ansatz.virtuals:
        # As if stated, so that no check of the new geometry takes them away.
        same = asked.ansatz.model_copy(update={"virtuals": asked.ansatz.virtuals})
        calculation = replace(calculation, settings=asked.model_copy(update={"ansatz": same}))
    if not keys or asked.ansatz.name != origin.ansatz.name:
        return calculation
    if "ansatz.range" in keys:
        ansatz = asked.ansatz.model_copy(update={"range": origin.ansatz.range})
        asked = with_suited_methods(calculation.molecule, asked.model_copy(update={"ansatz": ansatz}))
    note = f"The network takes {', '.join(keys)} from the run that it starts from."
    return replace(calculation, settings=asked.taking(origin, keys), notes=(*calculation.notes, note))


def is_of_earlier_release(stored: Settings) -> bool:
    there = stored.flat()
    # A setting that does not apply to the run's optimizer is None.
    return all(there[key] in (value, None) for key, value in ADDED.items() if key not in DMC | SERIES)


def formerly_inherited(source: str, overrides: Sequence[str]) -> list[str]:
    """As overrides, what an earlier release passed from the input's geometry to one that replaced it."""
    given, asked = read_source(source).get("molecule", {}), parse_overrides(overrides).get("molecule", {})
    kind = next((key for key in ("atoms", "file") if asked.get(key) is not None), None)
    if kind is None:
        return []
    keys = ("charge", "multiplicity", *(("unit", "frame") if given.get(kind) is not None else ()))
    return [f"molecule.{key}={given[key]}" for key in keys if given.get(key) is not None and key not in asked]


def inherited_keys(asked: Settings, stored: Settings) -> list[str]:
    """Those in which the two differ, though `asked` leaves them unstated.

    A setting that makes a run what it is passes only at a former default. Any other value was once asked
    for, so a command without it means another run, such as one with no pseudopotential or another seed.
    The exception is ansatz.virtuals, with the determinants that go with it, since its default varies.
    """
    former, there, stated = ADDED | FORMER_DEFAULTS, stored.flat(), asked.stated_keys()
    free = (ADJUSTABLE | DMC | SERIES | {"run.budget", *_OF_SHARING}) - LAUNCH - {"scan.shared"}
    changed = changed_keys(stored, asked)
    if "ansatz.virtuals" in {*changed} - stated and asked.ansatz.name == stored.ansatz.name:
        wants_determinants = "ansatz.determinants" in {*changed} & stated
        free |= set() if wants_determinants else {"ansatz.virtuals", "ansatz.determinants"}
    if "ansatz.range" in {*changed} - stated and not stored.ansatz.range:
        # Their defaults follow the range's.
        free |= {"ansatz.layers", "ansatz.determinants", "sampler.name"}
    return [
        key
        for key in changed
        if key not in stated and (key in free or (key in former and former[key] == there[key]))
    ]


def _with_multiplicity(calculation: C, multiplicity: int) -> C:
    notes = tuple(note for note in calculation.notes if not note.startswith("Multiplicity "))
    molecule = replace(calculation.molecule, multiplicity=multiplicity)
    calculation = replace(calculation, molecule=molecule, multiplicity_assumed=False, notes=notes)
    if isinstance(calculation, Scan):
        geometries = tuple(replace(each, multiplicity=multiplicity) for each in calculation.geometries)
        return replace(calculation, geometries=geometries)
    return calculation
