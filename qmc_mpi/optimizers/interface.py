"""What an optimizer is given, and what it must provide."""

from typing import Any, ClassVar, NamedTuple, Protocol

import jax

from qmc_mpi.ansatz.layers import Parameters
from qmc_mpi.ansatz.psi import Context
from qmc_mpi.parallel.collectives import Collectives


class WeightedWalkers(NamedTuple):
    """One shard's part of the gradient Σ_b weights[b] ∂log|ψ(b)|/∂θ / total."""

    context: Context
    positions: jax.Array  # (walker, N, 3); ψ is finite at every one, even those left out
    weights: jax.Array  # (walker,)
    included: jax.Array  # (walker,): False for padding and for invalid walkers
    total: jax.Array  # how many walkers are included, over all shards


class Optimizer(Protocol):
    calls_before_solve: ClassVar[int]  # collective ones; `bench` cuts an update in two there

    def for_checkpoint(self, state: Any) -> Any:
        """The state as a checkpoint holds it. Both are host arrays."""

    def init(self, parameters: Parameters) -> Any:
        """The state before the first step, as host arrays."""

    def update(
        self,
        collectives: Collectives,
        state: Any,
        parameters: Parameters,
        walkers: WeightedWalkers,
        learning_rate: jax.Array,
    ) -> tuple[Parameters, Any]:
        """New parameters and state, the same on all shards. The caller discards them if not finite.

        If the state has a count `damping_raises`, it is logged.
        """
