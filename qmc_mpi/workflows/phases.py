"""The parts of a training step, each compiled alone so that it can be timed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi.chunks import Tree
from qmc_mpi.optimizers.interface import WeightedWalkers
from qmc_mpi.parallel.collectives import Collectives
from qmc_mpi.stages.chain import Chain
from qmc_mpi.stages.job import Job
from qmc_mpi.stages.train import job_optimizer
from qmc_mpi.steps.system import Inputs, State, quadrature_keys
from qmc_mpi.steps.train import guarded_update
from qmc_mpi.workflows.tally import Message

T = TypeVar("T")
Phase = Callable[[], Any]  # starts the work, and returns arrays to wait for


@dataclass(frozen=True)
class _Cut(Collectives):
    """Sends nothing, and takes the other shards for copies of this one.

    It can swap in values from outside for the first calls. The compiler drops what a program's result does
    not need: so one that returns those calls' arguments is the part before them, and one that is given them
    is the part after.
    """

    given: Sequence[Tree] = ()
    sent: list[Tree] = field(default_factory=list)

    def sum(self, tree: T) -> T:
        self.sent.append(tree)
        return self.given[len(self.sent) - 1] if len(self.sent) <= len(self.given) else tree

    def gather(self, tree: T) -> T:
        return jax.tree.map(lambda rows: jnp.concatenate([rows] * self.count), self.sum(tree))


def compute_phases(
    job: Job, chain: Chain, shards: int | None = None, index: int | None = None
) -> dict[str, Phase]:
    """At the chain's present state. Another shard count and index change which solves fall to this shard."""
    system, optimizer = job.system(job.settings.sampler.walkers), job_optimizer(job)

    def energies(_: Collectives, state: State, positions: jax.Array, inputs: Inputs) -> Tree:
        keys = quadrature_keys(inputs, state.step, jnp.arange(len(positions)))
        return system.hamiltonian.local(system.psi(state, inputs), positions, keys)[0].energy

    def update(collectives: Collectives, state: State, own: Tree, inputs: Inputs) -> Tree:
        positions, found, given = own
        valid = jnp.isfinite(found)
        weights = jnp.where(valid, found, 0)
        walkers = WeightedWalkers(inputs.context, positions, weights - weights.mean(), valid, valid.sum())
        cut = _Cut(
            shards or collectives.count, collectives.index if index is None else jnp.int32(index), given=given
        )
        updated = guarded_update(
            optimizer, cut, state, walkers, jnp.float64(job.settings.optimizer.learning_rate)
        )
        return updated if given else cut.sent[: optimizer.calls_before_solve]

    def phase(function: Callable[..., Tree], own: Tree) -> Phase:
        compiled = job.backend.compile(lambda *arguments: (None, function(*arguments), None))
        return lambda: compiled(chain.state, own, chain.inputs)[1]

    positions = chain.moved().walkers.positions
    local_energy = phase(energies, positions)
    gradient = phase(update, (positions, local_energy(), []))
    solve = phase(update, (positions, local_energy(), gradient()))
    return {
        "sampling": chain.moved,
        "local_energy": local_energy,
        "gradient_and_curvature": gradient,
        "solve": solve,
    }


def communication_phase(job: Job, messages: Sequence[Message]) -> Phase:
    """The step's calls, with buffers of the same sizes and nothing between them."""

    def send(collectives: Collectives, _: None, buffers: list[jax.Array], __: None) -> Any:
        calls = (getattr(collectives, message.kind) for message in messages)
        return None, [call(buffer) for call, buffer in zip(calls, buffers, strict=True)], None

    buffers = [np.ones((job.backend.shards, message.size), message.dtype) for message in messages]
    return partial(job.backend.compile(send), None, job.backend.distribute(buffers), None)
