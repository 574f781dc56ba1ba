"""Multi-head attention among the electrons, for arrays and jets.

Indices: h head, i and j electrons, d feature within a head, c gradient slot, m the electron of a slot.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi.jets.functions import per_feature
from qmc_mpi.jets.jet import Jet, Sparsity, Value, short_sum, value_of


def attention(queries: Value, keys: Value, values: Value, heads: int) -> Value:
    """Σ_j softmax_j(q_i·k_j/√size) v_j for each head, side by side. All are (N, heads × size)."""
    q, k, v = (
        per_feature(lambda array: array.reshape(len(array), heads, -1), x) for x in (queries, keys, values)
    )
    q = q * (1 / math.sqrt(q.shape[-1]))
    weights = jax.nn.softmax(_scores(value_of(q), value_of(k)))
    mixed: Value
    if not any(isinstance(x, Jet) for x in (q, k, v)):
        mixed = _mix(weights, value_of(v))
    elif not (isinstance(q, Jet) and isinstance(k, Jet) and isinstance(v, Jet)):
        raise TypeError("attention takes all arrays or all jets; add a constant to `0 * jet` first")
    elif _by_electron(q) and _by_electron(k):
        mixed = _with_sparse_scores(weights, q, k, v)
    else:
        mixed = _with_dense_scores(weights, q.dense(), k.dense(), v.dense())
    return per_feature(lambda array: array.reshape(len(array), -1), mixed)


def _by_electron(x: Jet) -> bool:
    return x.sparsity is Sparsity.ELECTRON and x.shape[0] == x.n_electrons


def _scores(queries: jax.Array, keys: jax.Array) -> jax.Array:
    return jnp.einsum("...ihd,...jhd->...hij", queries, keys)


def _mix(weights: jax.Array, values: jax.Array) -> jax.Array:
    return jnp.einsum("...hij,...jhd->...ihd", weights, values)


def _with_dense_scores(weights: jax.Array, q: Jet, k: Jet, v: Jet) -> Jet:
    def centred(array: jax.Array) -> jax.Array:
        return array - short_sum(weights * array, -1)[..., None]

    log_slopes = centred(_scores(q.gradient, k.value) + _scores(q.value, k.gradient))  # ∇ log weights
    score_laplacian = _scores(q.laplacian, k.value) + _scores(q.value, k.laplacian)
    score_laplacian += 2 * jnp.einsum("cihd,cjhd->hij", q.gradient, k.gradient)
    slopes = weights * log_slopes
    curvatures = weights * centred(score_laplacian + short_sum(log_slopes**2, 0))
    crossed = jnp.einsum("chij,cjhd->ihd", slopes, v.gradient)
    return Jet(
        _mix(weights, v.value),
        _mix(slopes, v.value) + _mix(weights, v.gradient),
        _mix(curvatures, v.value) + _mix(weights, v.laplacian) + 2 * crossed,
        Sparsity.DENSE,
        v.n_electrons,
    )


def _with_sparse_scores(weights: jax.Array, q: Jet, k: Jet, v: Jet) -> Jet:
    """A score moves with its own two electrons alone, so only weights × ∇v can cost N³ × width.

    Numerator and denominator of the softmax are differentiated apart, scaled so that the latter is 1.
    """
    n = v.n_electrons
    own = np.eye(n, dtype=weights.dtype)
    by_query, by_key = _scores(q.gradient, k.value), _scores(q.value, k.gradient)  # d/dr_i and d/dr_j
    both = 2 * own * (short_sum(by_query * by_key, 0) + short_sum(_scores(q.gradient, k.gradient), 0))
    curvatures = _scores(q.laplacian, k.value) + _scores(q.value, k.laplacian)
    curvatures = weights * (curvatures + short_sum(by_query**2 + by_key**2, 0) + both)
    by_query, by_key = weights * by_query, weights * by_key

    mixed = _mix(weights, v.value)

    def total(array: jax.Array) -> jax.Array:
        """(..., h, i, j) -> (..., i, h, 1)."""
        return short_sum(array, -1).swapaxes(-1, -2)[..., None]

    # Gradients are (m, c, i, h, d).
    on_diagonal = own[:, None, :, None, None]
    through_key = by_key.transpose(3, 0, 2, 1)[..., None]
    denominator = on_diagonal * total(by_query) + through_key
    numerator = on_diagonal * _mix(by_query, v.value) + through_key * v.value[:, None, None]
    if _by_electron(v):
        numerator += weights.transpose(2, 1, 0)[:, None, ..., None] * v.gradient.swapaxes(0, 1)[:, :, None]
        crossed = jnp.einsum("chij,cjhd->ihd", by_key + own * by_query, v.gradient)
    else:
        slopes = v.dense().gradient.reshape(n, 3, *v.shape)
        numerator += _mix(weights, slopes)
        crossed = jnp.einsum("chij,icjhd->ihd", by_query, slopes)
        crossed += jnp.einsum("chij,jchd->ihd", by_key, slopes[np.arange(n), :, np.arange(n)])

    gradient = (numerator - mixed * denominator).reshape(3 * n, *v.shape)
    laplacian = _mix(curvatures, v.value) + _mix(weights, v.laplacian) + 2 * crossed
    laplacian -= mixed * total(curvatures) + 2 * short_sum(gradient * denominator.reshape(3 * n, n, -1, 1), 0)
    return Jet(mixed, gradient, laplacian, Sparsity.DENSE, n)
