"""Determinants and inverses of many small matrices, eliminated side by side.

LAPACK takes one matrix a call, and on a small one the call costs more than the arithmetic. Here every
matrix of every walker is one lane of the same vector operations. That is for a CPU: on other devices each
of those operations would be a launch, and their libraries factorise a whole stack in one.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from qmc_mpi.fusion import across_walkers, materialised, short_dot, short_sum
from qmc_mpi.lapack import in_small_batches

# Measured on a CPU: beyond this size LAPACK is the quicker.
_LARGEST_SIDE_BY_SIDE = 16


@jax.custom_jvp
def slogdet(matrices: jax.Array) -> tuple[jax.Array, jax.Array]:
    """(..., N, N) -> sign and log|det|, as `jnp.linalg.slogdet`."""
    if matrices.shape[-1] > _LARGEST_SIDE_BY_SIDE:
        return _by_lapack(partial(_factorised, inverts=False), matrices)
    return _side_by_side(matrices, inverts=False)


@jax.custom_jvp
def slogdet_and_inverse(matrices: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The inverse of a singular matrix is not finite."""
    if matrices.shape[-1] > _LARGEST_SIDE_BY_SIDE:
        return _by_lapack(partial(_factorised, inverts=True), matrices)
    return _side_by_side(matrices, inverts=True)


def complex_logarithms(matrices: jax.Array, inverts: bool) -> tuple[jax.Array, ...]:
    """Of the determinants of complex matrices, and if it `inverts` their inverses. It has no derivative."""
    if matrices.shape[-1] == 1:
        return (jnp.log(matrices[..., 0, 0]), *[1 / matrices] * inverts)
    signs, logs, *inverses = _by_lapack(partial(_factorised, inverts=inverts), matrices)
    return (logs + 1j * jnp.angle(signs), *inverses)


def eliminated_in_order(matrices: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """As `slogdet_and_inverse`, but with no derivative, and on a CPU with no pivoting and far quicker.

    It is for the block of a low-rank update. Each leading minor of that is itself a ratio of two
    determinants, and is no likelier to be tiny than the whole one.
    """
    return _on_lanes(_eliminate_in_order, matrices, inverts=True)


@slogdet.defjvp
def _slogdet_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> Any:
    found, slopes = _slogdet_and_inverse_jvp(primals, tangents)
    return found[:2], slopes[:2]


@slogdet_and_inverse.defjvp
def _slogdet_and_inverse_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> Any:
    (change,), (signs, logs, inverses) = tangents, slogdet_and_inverse(*primals)
    log_slopes = (materialised(inverses.mT) * change).sum((-2, -1))
    return (signs, logs, inverses), (jnp.zeros_like(signs), log_slopes, -inverses @ change @ inverses)


def _by_lapack(function: Callable[[jax.Array], Any], matrices: jax.Array) -> Any:
    found = in_small_batches(function, matrices.reshape(-1, *matrices.shape[-2:]))
    return tuple(array.reshape(matrices.shape[:-2] + array.shape[1:]) for array in found)


def _factorised(matrices: jax.Array, *, inverts: bool) -> tuple[jax.Array, ...]:
    return (*jnp.linalg.slogdet(matrices), *([jnp.linalg.inv(matrices)] if inverts else []))


def _factorised_lanes(matrices: jax.Array, *, inverts: bool) -> tuple[jax.Array, ...]:
    """Of the transposes, whose pivots are those of `_eliminate`."""
    return tuple(array.T for array in _factorised(matrices.T, inverts=inverts))


def _side_by_side(matrices: jax.Array, *, inverts: bool) -> Any:
    return _on_lanes(partial(_eliminate, inverts=inverts), matrices, inverts=inverts)


def _on_lanes(on_cpu: Callable[[jax.Array], Any], matrices: jax.Array, *, inverts: bool) -> Any:
    stack, side = matrices.shape[:-2], matrices.shape[-1]
    lanes = jnp.moveaxis(matrices.reshape(-1, side, side), 0, -1)
    elsewhere = partial(_factorised_lanes, inverts=inverts)
    found = across_walkers(partial(jax.lax.platform_dependent, cpu=on_cpu, default=elsewhere))(lanes)
    return tuple(jnp.moveaxis(array, -1, 0).reshape(stack + array.shape[:-1]) for array in found)


def _eliminate(matrices: jax.Array, *, inverts: bool) -> tuple[jax.Array, ...]:
    """Gauss-Jordan by column operations on (N, N, lane). No column is moved: a pivot's is only marked.

    Each row's largest entry is its pivot, so the tiny row of a far electron loses no accuracy.
    """
    side, _, lanes = matrices.shape
    dtype, columns = matrices.dtype, jnp.arange(side, dtype=matrices.dtype)[:, None]
    if inverts:
        identity = jnp.broadcast_to(jnp.eye(side, dtype=dtype)[..., None], matrices.shape)
        matrices = jnp.concatenate([matrices, identity])

    def clear_row(index: jax.Array, last: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        # By column and lane: the row whose pivot lies there, or -1, and that pivot.
        flat, owners, pivots = last
        work = flat.reshape(matrices.shape)
        row = materialised(work[index])
        is_pivot = columns == materialised(_largest(jnp.where(owners < 0, jnp.abs(row), -1)))
        column = materialised(short_sum(jnp.where(is_pivot, work, 0), 1))
        pivot = column[index]
        # A singular matrix must end with the logarithm -inf, not NaN: its fellows may still be regular.
        ratios = materialised(jnp.where(is_pivot | (pivot == 0), 0, row / pivot))
        owners, pivots = (
            jnp.where(is_pivot, jnp.asarray(index, dtype), owners),
            jnp.where(is_pivot, row, pivots),
        )
        return materialised(work - column[:, None] * ratios).ravel(), owners, pivots

    # Flat, and two rows a turn, so that two buffers alternate: XLA does not vectorise an update in place.
    start = (matrices.ravel(), jnp.full((side, lanes), -1, dtype), jnp.zeros((side, lanes), dtype))
    flat, owners, pivots = jax.lax.fori_loop(0, side, clear_row, start, unroll=2 - side % 2)
    is_inversion = (columns[:, None] < columns) & (owners[:, None] > owners)
    flips = materialised(short_sum(is_inversion.astype(jnp.int32), 0) + (pivots < 0))
    logs = short_sum(materialised(jnp.log(jnp.abs(pivots))), 0)
    signs = jnp.where(logs == -jnp.inf, 0, 1 - 2 * (short_sum(flips, 0) & 1)).astype(dtype)
    if not inverts:
        return materialised(signs), materialised(logs)
    # Only the pivots are left of the matrix, and the same operations on the identity have given its inverse.
    unscrambling = materialised(jnp.where(owners == columns[:, None], 1 / pivots, 0))
    inverses = short_dot(flat.reshape(matrices.shape)[side:, None], unscrambling, -2)
    return materialised(signs), materialised(logs), materialised(inverses)


def _eliminate_in_order(matrices: jax.Array) -> tuple[jax.Array, ...]:
    """Gauss-Jordan on (N, N, lane), in which each cleared column makes room for one of the inverse."""
    side = len(matrices)

    def clear_column(index: jax.Array, last: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        work, is_own = last[0].reshape(matrices.shape), (jnp.arange(side, dtype=jnp.int32) == index)[:, None]
        row, pivot = work[index], work[index, index]
        # The pivot's own row and column are first zeroed, so that one product fills all.
        row = materialised(jnp.where(is_own, 1, row) / pivot)
        column = materialised(jnp.where(is_own, -1, work[:, index]))
        others = materialised((~is_own & ~is_own.T).astype(work.dtype))[..., None]
        return materialised(others * work - column[:, None] * row).ravel(), jnp.where(is_own, pivot, last[1])

    start = (matrices.ravel(), matrices[0])
    flat, pivots = jax.lax.fori_loop(0, side, clear_column, start, unroll=2)
    signs = 1 - 2 * (short_sum((pivots < 0).astype(jnp.int32), 0) & 1)
    logs = short_sum(materialised(jnp.log(jnp.abs(pivots))), 0)
    return materialised(signs.astype(logs.dtype)), materialised(logs), flat.reshape(matrices.shape)


def _largest(sizes: jax.Array) -> jax.Array:
    """`sizes.argmax(0)` as a float, in operations that vectorise. A NaN counts as the largest."""
    best, place = sizes[0], jnp.zeros_like(sizes[0])
    for index in range(1, len(sizes)):
        is_larger = (sizes[index] > best) | jnp.isnan(sizes[index])
        best, place = jnp.where(is_larger, sizes[index], best), jnp.where(is_larger, index, place)
    return place
