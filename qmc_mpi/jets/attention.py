"""Multi-head attention among the electrons, for arrays and jets.

Indices: h head, i and j electrons, d feature within a head, c gradient slot, m the electron of a slot.
"""

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi.fusion import materialised, short_dot, short_sum
from qmc_mpi.jets.attention_weights import dense_weights, is_small, plain_weights, sparse_weights
from qmc_mpi.jets.functions import per_feature, stored
from qmc_mpi.jets.jet import Jet, Sparsity, Value, value_of


def attention(queries: Value, keys: Value, values: Value, heads: int) -> Value:
    """Σ_j softmax_j(q_i·k_j/√size) v_j for each head, side by side. All are (N, heads × size)."""
    q, k, v = (
        per_feature(lambda array: array.reshape(len(array), heads, -1), x) for x in (queries, keys, values)
    )
    mixed: Value
    if not any(isinstance(x, Jet) for x in (q, k, v)):
        mixed = _mix(plain_weights(value_of(q), value_of(k)), value_of(v))
    elif not (isinstance(q, Jet) and isinstance(k, Jet) and isinstance(v, Jet)):
        raise TypeError("attention takes all arrays or all jets; add a constant to `0 * jet` first")
    elif _by_electron(q) and _by_electron(k):
        mixed = _with_sparse_scores(q, k, v)
    else:
        mixed = _with_dense_scores(q, k, v.dense())
    return per_feature(lambda array: array.reshape(len(array), -1), stored(mixed))


def _by_electron(x: Jet) -> bool:
    return x.sparsity is Sparsity.ELECTRON and x.shape[0] == x.n_electrons


def _mix(weights: jax.Array, values: jax.Array) -> jax.Array:
    """(..., i, j, h) and (..., j, h, d) -> (..., i, h, d)."""
    if is_small(values.shape):
        return short_dot(weights[..., None], values[..., None, :, :, :], -3)
    return jnp.einsum("...ijh,...jhd->...ihd", weights, values)


def _mix_all_slots(weights: jax.Array, values: jax.Array) -> jax.Array:
    """(c, i, j, h) and (c, j, h, d) -> (i, h, d)."""
    if is_small(values.shape):
        return short_sum(materialised(_mix(weights, values)), 0)
    return jnp.einsum("cijh,cjhd->ihd", weights, values)


def _with_dense_scores(q: Jet, k: Jet, v: Jet) -> Jet:
    weights, slopes, curvatures = dense_weights(q, k)
    return Jet(
        _mix(weights, v.value),
        _mix(slopes, v.value) + _mix(weights, v.gradient),
        _mix(curvatures, v.value) + _mix(weights, v.laplacian) + 2 * _mix_all_slots(slopes, v.gradient),
        Sparsity.DENSE,
        v.n_electrons,
    )


def _with_sparse_scores(q: Jet, k: Jet, v: Jet) -> Jet:
    """A score moves with its own two electrons alone, so only weights × ∇v can cost N³ × width.

    Numerator and denominator of the softmax are differentiated apart, scaled so that the latter is 1.
    """
    n = v.n_electrons
    weights, by_query, by_key, curvatures = sparse_weights(q, k)
    own = np.eye(n, dtype=weights.dtype)
    mixed = materialised(_mix(weights, v.value))

    def total(array: jax.Array) -> jax.Array:
        """(..., i, j, h) -> (..., i, h, 1)."""
        return materialised(short_sum(array, -2))[..., None]

    # Gradients are (m, c, i, h, d).
    on_diagonal = own[:, None, :, None, None]
    through_key = by_key.transpose(2, 0, 1, 3)[..., None]
    denominator = materialised(on_diagonal * total(by_query) + through_key)
    numerator = on_diagonal * materialised(_mix(by_query, v.value)) + through_key * v.value[:, None, None]
    if _by_electron(v):
        numerator += weights.swapaxes(0, 1)[:, None, ..., None] * v.gradient.swapaxes(0, 1)[:, :, None]
        crossed = _mix_all_slots(materialised(by_key + own[..., None] * by_query), v.gradient)
    else:
        slopes = v.dense().gradient.reshape(n, 3, *v.shape)
        numerator += _mix(weights, slopes)
        # Each electron i is one more slot, with the single row i.
        by_own = _mix(by_query.swapaxes(0, 1)[:, :, None], slopes)[:, :, 0]
        crossed = short_sum(materialised(by_own), 1)
        crossed += _mix_all_slots(by_key, slopes[np.arange(n), :, np.arange(n)].swapaxes(0, 1))

    gradient = materialised(numerator - mixed * denominator).reshape(3 * n, *v.shape)
    laplacian = _mix(curvatures, v.value) + _mix(weights, v.laplacian) + 2 * crossed
    laplacian -= mixed * total(curvatures) + 2 * short_dot(gradient, denominator.reshape(3 * n, n, -1, 1), -4)
    return Jet(mixed, gradient, laplacian, Sparsity.DENSE, n)
