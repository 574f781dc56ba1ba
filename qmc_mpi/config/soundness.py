"""What no new run may ask for, since its result would mean nothing. A run that was begun so carries on."""

from qmc_mpi.config.resolution import Calculation
from qmc_mpi.config.settings import Settings
from qmc_mpi.errors import InputError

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
    tables_in_use = (stored and stored.molecule.ecp_tables) or {}
    for table in calculation.molecule.pseudopotentials:
        if table.caution and table.symbol not in tables_in_use:
            raise InputError(f"molecule.ecp: {table.caution}")
