"""Moves walkers into equilibrium, measuring nothing."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from qmc_mpi.parallel.collectives import Collectives
from qmc_mpi.sampling.metropolis import QUICK_ADAPTATION, adapted_width
from qmc_mpi.sampling.streams import Stream
from qmc_mpi.sampling.walkers import Walkers
from qmc_mpi.stages.job import Chain, Job, Snapshot
from qmc_mpi.stages.progress import Progress
from qmc_mpi.stages.system import Inputs, State, System

# Gives log|ψ| of the distribution to sample.
Target = Callable[[State, Inputs], Callable[[jax.Array], jax.Array]]


def burn_in_step(
    system: System,
    target: Target,
    adaptation: float,
    collectives: Collectives,
    state: State,
    walkers: Walkers,
    inputs: Inputs,
) -> tuple[State, Walkers, dict[str, Any]]:
    moved = system.move(collectives, target(state, inputs), state, walkers, inputs)
    is_real = system.walker_ids(collectives) < system.n_walkers
    acceptance = system.acceptance(collectives.sum(jnp.where(is_real, moved.accepted, 0).sum()))
    state = state._replace(
        move_width=adapted_width(state.move_width, acceptance, adaptation), step=state.step + 1
    )
    return state, moved.walkers, {"acceptance": acceptance, "move_width": state.move_width}


def burn_in(
    job: Job,
    start: Snapshot,
    stream: Stream,
    *,
    target: Target | None = None,
    adaptation: float = QUICK_ADAPTATION,
    repeat: int = 0,
) -> Snapshot:
    """Samples the network, unless another target is given."""
    system = job.system(len(start.walkers.ages))
    step = partial(burn_in_step, system, target or system.network_log_abs, adaptation)
    chain = Chain(job, step, start.for_next_stage(), stream, repeat)
    steps = job.settings.sampler.burn_in
    with Progress(job.journal, "burn-in", steps, lines=1) as progress:
        for number in range(1, steps + 1):
            status = "acceptance {acceptance:.2f}  move width {move_width:.3f} bohr".format(**chain.advance())
            progress.update(number, status)
    return chain.snapshot()
