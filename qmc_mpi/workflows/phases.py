"""The parts of a training step, each compiled alone so that it can be timed."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi.chunks import Tree
from qmc_mpi.fusion import materialised
from qmc_mpi.optimizers.interface import WeightedWalkers, together
from qmc_mpi.parallel.collectives import Collectives
from qmc_mpi.stages.chain import Chain
from qmc_mpi.stages.job import Job
from qmc_mpi.stages.train import job_optimizer
from qmc_mpi.steps.holding import deal_step
from qmc_mpi.steps.system import Inputs, State, System, quadrature_keys
from qmc_mpi.steps.train import guarded, with_phase
from qmc_mpi.workflows.tally import Message

Phase = Callable[[], Any]  # starts the work, and returns arrays to wait for


def silent(collectives: Collectives) -> Collectives:
    """Sends nothing, and takes the other shards for copies of this one."""
    if collectives.sum_buffer is None:
        return collectives
    copies = partial(jax.lax.broadcast, sizes=[collectives.count])
    return replace(collectives, sum_buffer=materialised, gather_buffer=lambda x: materialised(copies(x)))


def local_energies(system: System, state: State, positions: jax.Array, inputs: Inputs) -> jax.Array:
    keys = quadrature_keys(inputs, state.step, jnp.arange(len(positions)))
    return system.hamiltonian.listed_local(system.psi(state, inputs), positions, keys)[0].energy


def compute_phases(job: Job, chain: Chain) -> dict[str, Phase]:
    """At the chain's present state."""
    system, optimizer = job.system(job.settings.sampler.walkers), job_optimizer(job)

    def seen(collectives: Collectives) -> Collectives:
        return collectives if optimizer.solves_together else silent(collectives)

    def weighted(positions: jax.Array, found: jax.Array, inputs: Inputs) -> WeightedWalkers:
        valid = jnp.isfinite(found)
        weights = jnp.where(valid, found, 0)
        walkers = WeightedWalkers(inputs.context, positions, weights - weights.mean(), valid, valid.sum())
        return with_phase(walkers, walkers.weights) if system.is_complex else walkers

    def statistics(collectives: Collectives, state: State, own: Tree, inputs: Inputs) -> Tree:
        return optimizer.statistics(
            seen(collectives), state.optimizer, state.parameters, weighted(own[0], own[1], inputs)
        )

    def solve(collectives: Collectives, state: State, own: Tree, inputs: Inputs) -> Tree:
        positions, found, given, held = own
        walkers, rate = weighted(positions, found, inputs), jnp.float64(job.settings.optimizer.learning_rate)
        proposed = optimizer.solve(
            seen(collectives), together(state.optimizer, held), state.parameters, walkers, given, rate
        )
        return guarded(state, proposed, walkers.total)

    def phase(function: Callable[..., Tree], own: Tree) -> Phase:
        compiled = job.backend.compile(lambda *arguments: (None, function(*arguments), None))
        return lambda: compiled(state, own, chain.inputs)[1]

    positions, state, held = chain.moved().walkers.positions, chain.whole_state(), None
    if optimizer.holds:
        deal = job.backend.compile(lambda collectives, *rest: deal_step(optimizer, seen(collectives), *rest))
        state, held, _ = deal(state, positions, chain.inputs)
    local_energy = phase(lambda _, *rest: local_energies(system, *rest), positions)
    gradient = phase(statistics, (positions, local_energy()))
    return {
        "sampling": chain.moved,
        "local_energy": local_energy,
        "gradient_and_curvature": gradient,
        "solve": phase(solve, (positions, local_energy(), gradient(), held)),
    }


def communication_phase(job: Job, messages: Sequence[Message]) -> Phase:
    """The step's calls, with buffers of the same sizes and nothing between them."""

    def send(collectives: Collectives, _: None, buffers: list[jax.Array], __: None) -> Any:
        calls = (getattr(collectives, message.kind) for message in messages)
        return None, [call(buffer) for call, buffer in zip(calls, buffers, strict=True)], None

    buffers = [np.ones((job.backend.shards, message.size), message.dtype) for message in messages]
    return partial(job.backend.compile(send), None, job.backend.distribute(buffers), None)
