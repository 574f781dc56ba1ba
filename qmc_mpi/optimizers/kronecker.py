"""One dense layer's curvature, F ≈ T · A ⊗ G, and its damped inverse. T counts the layer's repeats."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve
from numpy.typing import ArrayLike

from qmc_mpi.chunks import Tree
from qmc_mpi.fusion import materialised
from qmc_mpi.lapack import in_small_batches


class Factors(NamedTuple):
    """Either is None where it is kept elsewhere."""

    inputs: Any  # A, (inputs + bias, inputs + bias)
    outputs: Any  # G, (outputs, outputs)


def damped_cholesky(
    factors: Factors,
    repeats: ArrayLike,
    damping: jax.Array | float,
    sizes: ArrayLike | None = None,
    scales: Factors | None = None,
) -> Factors:
    """Lower Cholesky factors of two matrices whose Kronecker product stands for F + damping.

    In float64: one walker near a node gives G a condition number beyond float32's reach. The factors may be
    stacks of layers, padded with zeros; `sizes` (2, layer) then has the sides without the padding. If one
    factor is absent, `scales` must give the mean diagonals of both.
    """
    a_size, g_size = np.asarray([factor.shape[-1] for factor in factors] if sizes is None else sizes)
    repeats = np.asarray(repeats, np.float64)
    a_scale, g_scale = scales or map(mean_diagonal, factors, (a_size, g_size))
    # Each factor is scaled, and shifted along its diagonal. The damping is split between the two in
    # proportion to their sizes, unless one is a number or zero: then the other can take it all, exactly.
    ratio = jnp.where(a_scale == 0, 1, a_scale) / jnp.where(g_scale == 0, 1, g_scale)
    shift = jnp.sqrt(damping / repeats * ratio)
    split = (repeats, repeats * shift, 1, damping / repeats / shift)
    all_in_a, all_in_g = (repeats * g_scale, damping, 0, 1), (0, 1, repeats * a_scale, damping)
    is_all_in_a, is_all_in_g = (g_size == 1) | (g_scale == 0), (a_size == 1) | (a_scale == 0)
    coefficients = jnp.stack(
        [
            jnp.where(is_all_in_a, in_a, jnp.where(is_all_in_g, in_g, in_both))
            for in_a, in_g, in_both in zip(all_in_a, all_in_g, split, strict=True)
        ]
    )
    coefficients = materialised(coefficients)[..., None, None]

    def damped(factor: jax.Array | None, scale: jax.Array, shift: jax.Array) -> jax.Array | None:
        if factor is None:
            return None
        identity = jnp.eye(factor.shape[-1], dtype=bool)
        return scale * factor.astype(jnp.float64) + jnp.where(identity, shift, 0)

    def cholesky(matrices: Factors) -> Factors:
        # The transpose changes nothing, but is what LAPACK's column order asks for.
        return jax.tree.map(lambda each: jax.lax.linalg.cholesky(each.mT, symmetrize_input=False), matrices)

    both = Factors(damped(factors.inputs, *coefficients[:2]), damped(factors.outputs, *coefficients[2:]))
    return in_small_batches(cholesky, both) if a_size.ndim else cholesky(both)


def solve(cholesky: Factors, gradient: jax.Array) -> jax.Array:
    """(F + damping)⁻¹ applied to a layer's gradient (inputs + bias, outputs), or a stack's, in float64."""
    given = cholesky, jnp.asarray(gradient, jnp.float64)
    return in_small_batches(_solve, given) if gradient.ndim == 3 else _solve(given)


def solve_columns(cholesky: Factors, gradient: jax.Array, columns: jax.Array) -> jax.Array:
    """Some columns of `solve`'s result for a stack, at their share of its cost. Any past the end are zero."""

    def solved(given: tuple[Factors, jax.Array, jax.Array]) -> jax.Array:
        (inputs, outputs), gradient, chosen = given
        return cho_solve((inputs, True), gradient @ cho_solve((outputs, True), chosen))

    chosen = (jnp.arange(gradient.shape[-1])[:, None] == columns).astype(jnp.float64)
    return in_small_batches(
        solved, (cholesky, gradient.astype(jnp.float64), jax.lax.broadcast(chosen, [len(gradient)]))
    )


def _solve(given: tuple[Factors, jax.Array]) -> jax.Array:
    cholesky, found = given
    for factor, on_left in zip(cholesky, (True, False), strict=True):
        for transposed in (not on_left, on_left):
            found = jax.lax.linalg.triangular_solve(
                factor, found, left_side=on_left, lower=True, transpose_a=transposed
            )
    return found


def mean_diagonal(matrices: jax.Array, sizes: ArrayLike) -> jax.Array:
    return materialised(diagonals(matrices).astype(jnp.float64).sum(-1) / np.asarray(sizes))


def has_finite_diagonals(matrices: Tree) -> jax.Array:
    """A failed Cholesky factor is all NaN, and a NaN in a sum of outer products reaches its diagonal."""
    found = [diagonals(each).ravel() for each in jax.tree.leaves(matrices)]
    return jnp.isfinite(jnp.concatenate([jnp.zeros(0), *found])).all()


def each_has_finite_diagonals(parts: Sequence[Tree]) -> jax.Array:
    return jnp.stack([has_finite_diagonals(part) for part in parts])


def diagonals(matrices: jax.Array) -> jax.Array:
    """As a strided slice, which fuses with its neighbours; `jnp.diagonal` is a gather."""
    side = matrices.shape[-1]
    flat = jnp.reshape(matrices, (*matrices.shape[:-2], side * side))
    return jax.lax.slice_in_dim(flat, 0, None, side + 1, axis=-1)
