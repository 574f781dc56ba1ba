"""One step of an evaluation, with the parameters and the move width frozen."""

from typing import Any

import jax.numpy as jnp

from qmc_mpi.parallel.collectives import Collectives
from qmc_mpi.sampling.metropolis import Sweep
from qmc_mpi.sampling.walkers import Walkers
from qmc_mpi.steps.measurement import ABSENT, measure
from qmc_mpi.steps.observing import observe
from qmc_mpi.steps.system import Inputs, State, System


def evaluate_step(
    system: System, collectives: Collectives, state: State, walkers: Walkers | Sweep, inputs: Inputs
) -> tuple[State, Walkers, dict[str, Any]]:
    found = measure(system, collectives, state, walkers, inputs, with_spin=True)
    observed = observe(system, collectives, state, inputs, found)
    energies = jnp.where(found.everyone.valid, found.everyone.energies, ABSENT)[: system.n_walkers]
    return (
        state._replace(step=state.step + 1),
        found.walkers,
        found.columns | observed | {"walkers/energies": energies, "checkpoint_due": found.checkpoint_due},
    )
