"""What an optimizer is given, and what it must provide."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import jax

from qmc_mpi.ansatz.layers import Parameters
from qmc_mpi.ansatz.psi import Context
from qmc_mpi.chunks import Tree
from qmc_mpi.optimizers.large_inputs import Held
from qmc_mpi.parallel.collectives import Collectives


class WeightedWalkers(NamedTuple):
    """One shard's part of the gradient Σ_b weights[b] ∂log|ψ(b)|/∂θ / total."""

    context: Context
    positions: jax.Array  # (walker, N, 3); ψ is finite at every one, even those left out
    weights: jax.Array  # (walker,)
    included: jax.Array  # (walker,): False for padding and for invalid walkers
    total: jax.Array  # how many walkers are included, over all shards


class Optimizer(ABC):
    """An update has two halves, which `bench` times apart.

    If the state has a count `damping_raises`, it is logged. A `Held` in its field `held` differs by
    shard: no caller compares it between shards, or undoes it after a failed update.
    """

    # If the second half cannot be timed without the other shards' real answers.
    solves_together: ClassVar[bool] = False

    @abstractmethod
    def init(self, parameters: Parameters) -> Any:
        """The state before the first step, as a checkpoint holds it: in host arrays."""

    @abstractmethod
    def statistics(
        self, collectives: Collectives, state: Any, parameters: Parameters, walkers: WeightedWalkers
    ) -> Tree:
        """What the update learns from the walkers."""

    @abstractmethod
    def solve(
        self,
        collectives: Collectives,
        state: Any,
        parameters: Parameters,
        walkers: WeightedWalkers,
        statistics: Tree,
        learning_rate: jax.Array,
    ) -> tuple[Parameters, Any]:
        """New parameters and state, the same on all shards. The caller discards them if not finite."""

    def update(
        self,
        collectives: Collectives,
        state: Any,
        parameters: Parameters,
        walkers: WeightedWalkers,
        learning_rate: jax.Array,
    ) -> tuple[Parameters, Any]:
        statistics = self.statistics(collectives, state, parameters, walkers)
        return self.solve(collectives, state, parameters, walkers, statistics, learning_rate)

    def from_checkpoint(self, state: Any) -> Any:
        """The state as steps take it. Both are host arrays."""
        return state

    def for_checkpoint(self, state: Any) -> Any:
        """The reverse."""
        return state

    @property
    def holds(self) -> bool:
        """Whether steps need a state that `deal` has been through."""
        return False

    def deal(self, collectives: Collectives, state: Any) -> Any:
        """Moves this shard's part of the state into `held`, and drops the other shards' parts."""
        return state

    def collect(self, collectives: Collectives, state: Any) -> Any:
        """The reverse."""
        return state


def set_apart(state: Any) -> tuple[Any, Tree]:
    """What all shards have in common of an optimizer's state, and what this one holds."""
    held = getattr(state, "held", None)
    return (state._replace(held=None), held) if isinstance(held, Held) else (state, None)


def together(common: Any, held: Tree) -> Any:
    return common if held is None else common._replace(held=held)
