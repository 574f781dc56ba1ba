"""One dense layer's curvature, F ≈ T · A ⊗ G, and its damped inverse. T counts the layer's repeats."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve


class Factors(NamedTuple):
    inputs: jax.Array  # A, (inputs + bias, inputs + bias)
    outputs: jax.Array  # G, (outputs, outputs)


def damped_cholesky(factors: Factors, repeats: int, damping: jax.Array | float) -> Factors:
    """Lower Cholesky factors of two matrices whose Kronecker product stands for F + damping.

    In float64: one walker near a node gives G a condition number beyond float32's reach.
    """
    a, g = (factor.astype(jnp.float64) for factor in factors)
    a_identity, g_identity = jnp.eye(len(a), dtype=a.dtype), jnp.eye(len(g), dtype=g.dtype)
    if len(g) == 1:
        a, g = repeats * g * a + damping * a_identity, g_identity
    elif len(a) == 1:
        a, g = a_identity, repeats * a * g + damping * g_identity
    else:
        a_scale, g_scale = jnp.trace(a) / len(a), jnp.trace(g) / len(g)
        vanishes = (a_scale == 0) | (g_scale == 0)
        # The damping is split between the factors in proportion to their sizes.
        balance = jnp.sqrt(jnp.where(vanishes, 1, a_scale) / jnp.where(vanishes, 1, g_scale))
        root = (damping / repeats) ** 0.5
        a = jnp.where(vanishes, damping * a_identity, repeats * (a + root * balance * a_identity))
        g = jnp.where(vanishes, g_identity, g + root / balance * g_identity)
    return Factors(*(jax.lax.linalg.cholesky(matrix, symmetrize_input=False) for matrix in (a, g)))


def solve(cholesky: Factors, gradient: jax.Array) -> jax.Array:
    """(F + damping)⁻¹ applied to a layer's gradient (inputs + bias, outputs), in float64."""
    half = cho_solve((cholesky.inputs, True), gradient.astype(jnp.float64))
    return cho_solve((cholesky.outputs, True), half.T).T
