"""Adam, LAMB and any other optimizer from optax."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax

from qmc_mpi.ansatz.layers import Parameters
from qmc_mpi.ansatz.plain import PlainWavefunction
from qmc_mpi.ansatz.wavefunction import Wavefunction
from qmc_mpi.chunks import sum_in_chunks
from qmc_mpi.errors import InputError
from qmc_mpi.optimizers.interface import Optimizer, WeightedWalkers
from qmc_mpi.parallel.collectives import Collectives

# With a learning rate of 1: the real one is applied outside, so that no schedule lives in the state.
DIRECTIONS: dict[str, Callable[[], optax.GradientTransformation]] = {
    "adam": lambda: optax.adam(1.0),
    "lamb": lambda: optax.lamb(1.0),
}


def initial_state(direction: optax.GradientTransformation, parameters: Parameters) -> Any:
    return jax.device_get(jax.jit(direction.init)(parameters))


def storable(given: optax.GradientTransformation) -> optax.GradientTransformation:
    """The same optimizer, with a state of plain arrays whose types no step changes."""

    def is_key(leaf: Any) -> bool:
        return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)

    def store(leaf: Any, like: Any) -> jax.Array:
        return jax.random.key_data(leaf) if is_key(like) else jnp.asarray(leaf, like.dtype)

    def revive(leaf: jax.Array, like: Any) -> jax.Array:
        return jax.random.wrap_key_data(leaf, impl=jax.random.key_impl(like)) if is_key(like) else leaf

    def blank(parameters: Any) -> Any:
        return jax.tree.map(jnp.asarray, given.init(parameters))

    def init(parameters: Any) -> Any:
        state = blank(parameters)
        return jax.tree.map(store, state, state)

    def update(gradient: Any, state: Any, parameters: Any = None) -> tuple[Any, Any]:
        like = blank(parameters)
        try:
            updates, state = given.update(gradient, jax.tree.map(revive, state, like), parameters)
        except TypeError as error:
            if "required keyword" not in str(error):
                raise
            raise InputError(
                f"the optax optimizer needs more than the gradient ({error}). Choose one with no line search "
                "and no use for the loss, which is too noisy for that."
            ) from None
        return updates, jax.tree.map(store, state, like)

    return optax.GradientTransformation(init, update)


def on_own_tree(
    given: optax.GradientTransformation, function: PlainWavefunction
) -> optax.GradientTransformation:
    """Shows the optimizer a plain function's pytree, to which its masks and labels refer."""

    def update(gradient: Any, state: Any, parameters: Any = None) -> tuple[Any, Any]:
        updates, state = given.update(function.as_tree(gradient), state, function.as_tree(parameters))
        return function.by_name(updates), state

    return optax.GradientTransformation(lambda parameters: given.init(function.as_tree(parameters)), update)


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


def weighted_gradient(
    wavefunction: Wavefunction, parameters: Parameters, walkers: WeightedWalkers, chunk_size: int
) -> Parameters:
    """Σ_b weights[b] ∂log|ψ(b)|/∂θ over this shard's included walkers."""
    log_abs = jax.vmap(wavefunction.log_abs, in_axes=(None, None, 0))

    def chunk_gradient(chunk: tuple[jax.Array, jax.Array], included: jax.Array) -> Parameters:
        positions, weights = chunk
        weights = jnp.where(included, weights, 0)
        return jax.grad(lambda trial: weights @ log_abs(trial, walkers.context, positions))(parameters)

    return sum_in_chunks(chunk_gradient, (walkers.positions, walkers.weights), walkers.included, chunk_size)


@dataclass(frozen=True)
class FirstOrder(Optimizer):
    wavefunction: Wavefunction
    direction: optax.GradientTransformation
    chunk_size: int

    def init(self, parameters: Parameters) -> Any:
        return initial_state(self.direction, parameters)

    def statistics(
        self, collectives: Collectives, state: Any, parameters: Parameters, walkers: WeightedWalkers
    ) -> Parameters:
        return collectives.sum(weighted_gradient(self.wavefunction, parameters, walkers, self.chunk_size))

    def solve(
        self,
        collectives: Collectives,
        state: Any,
        parameters: Parameters,
        walkers: WeightedWalkers,
        statistics: Parameters,
        learning_rate: jax.Array,
    ) -> tuple[Parameters, Any]:
        gradient = jax.tree.map(lambda summed: summed / walkers.total.astype(summed.dtype), statistics)
        return descend(self.direction, state, parameters, gradient, learning_rate)
