"""One step of an evaluation, with the parameters and the move width frozen."""

from functools import partial
from typing import Any

import jax.numpy as jnp

from qmc_mpi.parallel.collectives import Collectives
from qmc_mpi.sampling.metropolis import Sweep
from qmc_mpi.sampling.walkers import Walkers
from qmc_mpi.steps.measurement import measure
from qmc_mpi.steps.objective import ABSENT
from qmc_mpi.steps.observing import observe
from qmc_mpi.steps.spin_penalty import mean_spin_squared, spins_squared
from qmc_mpi.steps.system import Inputs, State, System


def evaluate_step(
    system: System, collectives: Collectives, state: State, moved: Sweep, inputs: Inputs
) -> tuple[State, Walkers, dict[str, Any]]:
    found = measure(system, collectives, state, moved, inputs, [partial(spins_squared, system)])
    ((_, spins),) = found.riders
    report = {
        "spin_squared": mean_spin_squared(spins),
        "walkers/energies": jnp.where(found.everyone.valid, found.everyone.values, ABSENT),
        "checkpoint_due": found.census.checkpoint_due,
    }
    observed = observe(system, collectives, found)
    return state._replace(step=state.step + 1), moved.walkers, found.columns | observed | report
