"""run.start_from: a new run that begins with another's parameters."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from qmc_mpi.ansatz.shared import NUCLEI
from qmc_mpi.config.carrying_on import C, with_network_of
from qmc_mpi.config.identity import differences, first_few
from qmc_mpi.config.resolution import Calculation, read_system
from qmc_mpi.config.scanning import Scan
from qmc_mpi.config.settings import Settings
from qmc_mpi.errors import InputError
from qmc_mpi.molecule.alignment import aligning_axes
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.molecule.shapes import is_between, placed
from qmc_mpi.sampling.walkers import moved_with_nuclei, resized
from qmc_mpi.stages.saving import parameters_sha256, restore
from qmc_mpi.stages.snapshot import Snapshot
from qmc_mpi.steps.system import State
from qmc_mpi.storage.checkpoint import Checkpoint, array_group, read_checkpoint
from qmc_mpi.storage.checkpoint_folder import TRAINING_STAGES
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.storage.states import geometry_count, one_geometry
from qmc_mpi.workflows.default_recipe import with_default_recipe, with_defaults_or_stored
from qmc_mpi.workflows.doubles_check import with_sound_doubles
from qmc_mpi.workflows.lineage import check_own


def with_earlier_settings(calculation: C, stored: Settings | None) -> C:
    """With what it leaves unstated taken from the run that it carries on, or that it starts from."""
    if stored is None and (source := calculation.settings.run.start_from):
        origin = None
        # A bad source is refused when the run is planned.
        with suppress(InputError):
            origin = _training_checkpoint(Path(source), lambda _: None).settings
        if origin:
            return with_sound_doubles(with_network_of(with_default_recipe(calculation, origin), origin))
    return with_defaults_or_stored(calculation, stored)


def read_origin(calculation: Calculation, on_damage: Callable[[Path], None]) -> Checkpoint:
    """One checkpoint, whatever its own run started from."""
    source = Path(calculation.settings.run.start_from or "")
    origin = _training_checkpoint(source, on_damage)
    _check_fits(origin, calculation, source)
    _check_within_reach(origin, calculation, source)
    return origin


def shared_origin(settings: Settings, sha256: str) -> tuple[RunDirectory, int] | None:
    """The shared training that run.start_from names, and the step at which it had these parameters."""
    with suppress(InputError):
        origin = _training_checkpoint(Path(settings.run.start_from or ""), lambda _: None)
        if origin.path and geometry_count(origin) > 1:
            directory = RunDirectory(origin.path.parents[1 + (origin.path.parent.name == "kept")])
            steps = {x["parameters_sha256"]: x["train_steps"] for x in directory.results().values()}
            step = (steps | {parameters_sha256(origin): origin.step}).get(sha256)
            return None if step is None else (directory, step)
    return None


def _training_checkpoint(source: Path, on_damage: Callable[[Path], None]) -> Checkpoint:
    if os.path.isfile(source):
        origin: Checkpoint | None = read_checkpoint(source)
    else:
        if RunDirectory(source).holds_scan() and RunDirectory(source).network.holds_run():
            source = RunDirectory(source).network.path
        origin = RunDirectory(source).saved.newest(TRAINING_STAGES, on_damage)
        check_own(RunDirectory(source), [origin] if origin else [])
    if origin is None or origin.stage != "train":
        raise InputError(
            f"run.start_from: {source} has no whole checkpoint from training. Give a run directory that has "
            "reached training, or one of its train-STEP.h5 files."
        )
    return origin


def transferred(origin: Checkpoint, blank: State, calculation: Calculation) -> Snapshot:
    """The start of a burn-in. The optimizer and its schedule will start afresh."""
    settings, place = calculation.settings, None
    if NUCLEI in (parameters := array_group(origin.arrays, "parameters")):
        place = placed(calculation.molecule, parameters[NUCLEI].astype(np.float64))
        origin = one_geometry(origin, place.nearest) if geometry_count(origin) > 1 else origin
    old, before = restore(origin, blank), origin.arrays["nuclei/positions"]
    axes = place.axes if place else aligning_axes(calculation.molecule, before, old.axes)
    after = calculation.molecule.nuclei(np.float64, axes).positions
    walkers = moved_with_nuclei(resized(old.walkers, settings.sampler.walkers), before, after)
    # Another geometry's Hartree-Fock energy is no reference for this one.
    hartree_fock = old.hartree_fock if origin.settings.molecule == settings.molecule else None
    state = old.state.without_training()._replace(step=np.int32(0), skipped_streak=np.int32(0))
    return Snapshot(state, walkers, hartree_fock, "burn_in", axes=axes, spectrum=old.spectrum)


def _check_fits(origin: Checkpoint, calculation: Calculation, source: Path) -> None:
    if isinstance(calculation, Scan) and geometry_count(origin) == 1:
        raise InputError(
            f"run.start_from: {source} is a run of one geometry, and scan.shared takes only the directory of "
            "the scan that trained a shared network. Give that, or leave one of the two settings out."
        )
    there, here = read_system(origin.settings)[0], calculation.molecule
    others = frozenset(key for key in calculation.settings.flat() if not key.startswith("ansatz."))
    if there.cell:
        cause = "a periodic cell"
    elif there.symbols != here.symbols:
        cause = f"other elements, or another order of them ({_listed(there)} there, not {_listed(here)})"
    elif there.cores != here.cores:
        cause = "other core electrons (they follow from molecule.ecp)"
    elif (there.n_up, there.n_down) != (here.n_up, here.n_down):
        cause = (
            f"other spin counts ({there.n_up} up and {there.n_down} down there, not {here.n_up} and "
            f"{here.n_down}; they follow from molecule.charge and molecule.multiplicity)"
        )
    elif (states := origin.settings.states).below or states.count != calculation.settings.states.count:
        cause = (
            "other states (it needs the same states.count and no states.below, which adds a state to a run)"
        )
    elif found := differences(origin.settings, calculation.settings, others):
        cause = f"another network ({first_few(found)})"
    else:
        return
    raise InputError(f"run.start_from: {source} has {cause}. Make them the same, or leave the setting out.")


def _check_within_reach(origin: Checkpoint, calculation: Calculation, source: Path) -> None:
    """A shared network is smooth everywhere, so nothing else would show that it has left what it knows."""
    trained = array_group(origin.arrays, "parameters").get(NUCLEI)
    if trained is None or calculation.settings.train.steps:
        return
    for molecule in calculation.molecules:
        if not is_between(place := placed(molecule, trained), trained):
            raise InputError(
                f"the network of {source} was not trained near this geometry, which lies "
                f"{place.distance:.2f} bohr from its point {place.nearest}, and not between two of them. "
                "Make a scan that reaches further, or a single run with train.steps above 0."
            )


def _listed(molecule: Molecule) -> str:
    return " ".join(molecule.symbols[:12]) + (" ..." if len(molecule.symbols) > 12 else "")
