"""What no new run may ask for, since its result would mean nothing. A run that was begun so carries on."""

from importlib.util import find_spec

from qmc_mpi.config.identity import LENGTHS
from qmc_mpi.config.resolution import Calculation
from qmc_mpi.config.scanning import Scan
from qmc_mpi.config.settings import Settings
from qmc_mpi.errors import InputError
from qmc_mpi.molecule.geometry import parse_atoms

# The gradient is a covariance over the walkers, which is zero for one.
FEWEST_TRAINING_WALKERS = 2


def check_sound(calculation: Calculation, stored: Settings | None) -> None:
    """`stored` are the settings of the run, or of the series of runs, that this one carries on."""
    asked = calculation.settings
    is_begun_so = stored and stored.train.steps and stored.sampler.walkers == asked.sampler.walkers
    if asked.train.steps and asked.sampler.walkers < FEWEST_TRAINING_WALKERS and not is_begun_so:
        raise InputError(
            f"sampler.walkers is {asked.sampler.walkers}, which trains nothing: the gradient comes from the "
            "differences between the walkers' energies. Set sampler.walkers=256, or more."
        )
    if asked.trains_one_network and len(calculation.molecules) == 1:
        raise InputError(
            "these are the settings of a network that a scan's points share. Give 'scan' or 'resume' that "
            "scan, or for one geometry add run.start_from=SCAN_DIR train.steps=0."
        )
    if asked.crystal.twists and not isinstance(calculation, Scan):
        raise InputError("crystal.twists makes one run for each twist. Give this input to 'qmc-mpi scan'.")
    if asked.evaluate.neighbours:
        check_neighbours(calculation)
    tables_in_use = (stored and stored.molecule.ecp_tables) or {}
    for table in calculation.molecule.pseudopotentials:
        if table.caution and table.symbol not in tables_in_use:
            raise InputError(f"molecule.ecp: {table.caution}")


def check_neighbours(calculation: Calculation) -> None:
    settings = calculation.settings
    if not settings.ansatz.geometries or settings.train.steps:
        raise InputError(
            "evaluate.neighbours needs a network that has learnt all those geometries alike, as that of "
            "scan.shared=true has. Set 'evaluate.neighbours=[]'."
        )
    if any(
        parse_atoms(text).symbols != calculation.molecule.symbols for text in settings.evaluate.neighbours
    ):
        raise InputError("evaluate.neighbours has other atoms than the molecule. Leave it to a shared scan.")


def check_installed(settings: Settings) -> None:
    if settings.run.tensorboard and not find_spec("tensorboardX"):
        raise InputError("run.tensorboard needs the package tensorboardX. Install it, or set this to false.")


def open_lengths(settings: Settings) -> frozenset[str]:
    """The keys that the budget is to choose, in a run that has not begun."""
    keys = LENGTHS - settings.stated_keys() if settings.run.budget else frozenset()
    if keys and settings.evaluate.target_error:
        raise InputError(
            "run.budget and evaluate.target_error would both decide when the job ends. Leave the target out, "
            "and give it to 'qmc-mpi evaluate' afterwards."
        )
    return keys


def walker_counts(settings: Settings, *, trains: bool) -> dict[str, int]:
    counts = {"sampler.walkers": settings.sampler.walkers} if trains or not settings.evaluate.walkers else {}
    return counts | ({"evaluate.walkers": settings.evaluate.walkers} if settings.evaluate.walkers else {})


def check_walkers(counts: dict[str, int], shards: int, what: str) -> None:
    for key, count in counts.items():
        if count < shards:
            raise InputError(
                f"{key} is {count}, fewer than the {shards} {what}. It is the total over all of them: "
                f"raise it, or use fewer {what}."
            )


def check_reads_no_run(command: str, settings: Settings) -> None:
    """For the commands that time a job."""
    if settings.states.below:
        raise InputError(
            f"{command} reads no other run, so it cannot take states.below. Set states.count instead."
        )
