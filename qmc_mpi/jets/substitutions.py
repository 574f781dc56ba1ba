"""A determinant, and its ratios to those that have one column replaced, for arrays and jets."""

from dataclasses import replace

import jax
import jax.numpy as jnp

from qmc_mpi.fusion import materialised, short_dot, short_sum
from qmc_mpi.jets.elimination import slogdet_and_inverse
from qmc_mpi.jets.jet import Jet, Value, value_of


def substitutions(matrices: Value, columns: Value) -> tuple[jax.Array, Value, Value]:
    """Of A (k, n, n) and B (k, n, m): the sign and log of Π_k det A, and X = A⁻¹B (k, n, m).

    By Cramer's rule, X_ia is det A with column i replaced by B's column a, over det A. Jets must be dense.
    """
    signs, logs, inverses = slogdet_and_inverse(value_of(matrices))
    ratios = _product(inverses[..., None], value_of(columns)[..., None])
    if not (isinstance(matrices, Jet) and isinstance(columns, Jet)):
        return signs.prod(), logs.sum(), ratios[..., 0]

    def solved(jet: Jet) -> jax.Array:
        """A⁻¹ times each derivative. They come last, with the Laplacian, so that the sums vectorise."""
        derivatives = jnp.moveaxis(jnp.concatenate([jet.gradient, jet.laplacian[None]]), 0, -1)
        return _product(inverses[..., None], materialised(derivatives))

    # AX = B gives ∇X = A⁻¹∇B - A⁻¹∇A X. The Laplacian has the same form, less 2 A⁻¹∇A · ∇X.
    relative = solved(matrices)
    changes = materialised(solved(columns) - _product(relative, ratios))
    slopes, ratio_slopes = relative[..., :-1], changes[..., :-1]
    traces = short_sum(jnp.diagonal(relative, axis1=1, axis2=2), -1).sum(0)
    log_abs = replace(
        matrices,
        value=logs.sum(),
        gradient=traces[:-1],
        laplacian=traces[-1] - materialised(slopes * slopes.swapaxes(1, 2)).sum(),
    )
    return (
        signs.prod(),
        log_abs,
        replace(
            columns,
            value=ratios[..., 0],
            gradient=jnp.moveaxis(ratio_slopes, -1, 0),
            laplacian=changes[..., -1] - 2 * _product(slopes, ratio_slopes).sum(-1),
        ),
    )


def _product(left: jax.Array, right: jax.Array) -> jax.Array:
    """(k, i, j, lane) and (k, j, a, lane) -> (k, i, a, lane)."""
    return materialised(short_dot(left[:, :, :, None], right[:, None], 2))
