"""Adam and LAMB, from optax."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from qmc_mpi.ansatz import Wavefunction
from qmc_mpi.ansatz.layers import Parameters
from qmc_mpi.chunks import sum_in_chunks
from qmc_mpi.optimizers.interface import WeightedWalkers
from qmc_mpi.parallel.collectives import Collectives

# With a learning rate of 1: the real one is applied outside, so that no schedule lives in the state.
DIRECTIONS: dict[str, Callable[[], optax.GradientTransformation]] = {
    "adam": lambda: optax.adam(1.0),
    "lamb": lambda: optax.lamb(1.0),
}


def initial_state(direction: optax.GradientTransformation, parameters: Parameters) -> Any:
    """Adam and LAMB start from zeros, which need no compilation."""
    return jax.tree.map(
        lambda leaf: np.zeros(leaf.shape, leaf.dtype), jax.eval_shape(direction.init, parameters)
    )


def descend(
    direction: optax.GradientTransformation,
    state: Any,
    parameters: Parameters,
    gradient: Parameters,
    learning_rate: jax.Array | float,
) -> tuple[Parameters, Any]:
    updates, state = direction.update(gradient, state, parameters)
    scaled = jax.tree.map(lambda update: jnp.asarray(learning_rate, update.dtype) * update, updates)
    return optax.apply_updates(parameters, scaled), state


@dataclass(frozen=True)
class FirstOrder:
    wavefunction: Wavefunction
    direction: optax.GradientTransformation
    chunk_size: int

    def init(self, parameters: Parameters) -> Any:
        return initial_state(self.direction, parameters)

    def update(
        self,
        collectives: Collectives,
        state: Any,
        parameters: Parameters,
        walkers: WeightedWalkers,
        learning_rate: jax.Array,
    ) -> tuple[Parameters, Any]:
        log_abs = jax.vmap(self.wavefunction.log_abs, in_axes=(None, None, 0))

        def chunk_gradient(chunk: tuple[jax.Array, jax.Array], included: jax.Array) -> Parameters:
            positions, weights = chunk
            weights = jnp.where(included, weights, 0)
            return jax.grad(lambda trial: weights @ log_abs(trial, walkers.nuclei, positions))(parameters)

        own = sum_in_chunks(
            chunk_gradient, (walkers.positions, walkers.weights), walkers.included, self.chunk_size
        )
        gradient = jax.tree.map(
            lambda summed: summed / walkers.total.astype(summed.dtype), collectives.sum(own)
        )
        return descend(self.direction, state, parameters, gradient, learning_rate)
