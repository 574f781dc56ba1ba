"""A strip of the kernel O Oᵀ, with O = ∂log|ψ|/∂θ, computed tile by tile so that O is never whole."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp

from qmc_mpi.ansatz.layers import DenseShape, Parameters
from qmc_mpi.ansatz.psi import Context
from qmc_mpi.ansatz.wavefunction import Sensitivities, Wavefunction
from qmc_mpi.chunks import apply_in_chunks


def kernel_strip(
    wavefunction: Wavefunction,
    parameters: Parameters,
    context: Context,
    own: jax.Array,
    everyone: jax.Array,
    chunk_size: int,
) -> jax.Array:
    """O_a·O_b for the positions `own` (a, N, 3) and `everyone` (b, N, 3), as (a, b) in float64.

    Another shard's rows of O are computed again, not sent: a position is 3N numbers, and a row is all θ.
    """
    differentiate: Callable[[jax.Array], Sensitivities] = jax.jit(
        jax.vmap(partial(wavefunction.sensitivities, parameters, context))
    )

    def rows(positions: jax.Array) -> jax.Array:
        left = differentiate(positions)

        def columns(others: jax.Array) -> jax.Array:
            return _products(wavefunction.dense_layers, differentiate(others), left)

        return apply_in_chunks(columns, everyone, min(chunk_size, -(-len(everyone) // 4))).T

    # So the two sides of a tile hold at most three quarters of the walkers, even on a lone shard.
    return apply_in_chunks(rows, own, min(chunk_size, -(-len(everyone) // 2)))


def _products(layers: list[DenseShape], left: Sensitivities, right: Sensitivities) -> jax.Array:
    terms = [_layer_products(layer, left, right) for layer in layers]
    terms += [_flat(rows) @ _flat(right.free[name]).T for name, rows in left.free.items()]
    return sum((term.astype(jnp.float64) for term in terms), jnp.zeros(()))


def _layer_products(layer: DenseShape, left: Sensitivities, right: Sensitivities) -> jax.Array:
    """A walker's gradient is Σ_t a_t δ_tᵀ. With few repeats t, Σ_tt' (a_t·a_t')(δ_t·δ_t') is the cheaper."""
    (a, delta), (b, epsilon) = (
        (side.inputs[layer.name], side.cotangents[layer.name]) for side in (left, right)
    )
    if layer.repeats**2 * (layer.inputs + layer.outputs) < layer.inputs * layer.outputs:
        pairs = partial(jnp.einsum, "atf,bsf->atbs")
        return (pairs(a, b) * pairs(delta, epsilon)).sum((1, 3))
    return _flat(a.swapaxes(1, 2) @ delta) @ _flat(b.swapaxes(1, 2) @ epsilon).T


def _flat(rows: jax.Array) -> jax.Array:
    return rows.reshape(len(rows), -1)
