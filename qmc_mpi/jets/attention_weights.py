"""softmax_j(q_i·k_j/√size) for each head, and its derivatives.

Queries and keys come as (..., electron, head, feature), and results as (..., i, j, head). In between, the
heads are the last axis: the lanes, to which the walkers are added if the matrices are small.
"""

import math
from collections.abc import Callable
from functools import partial, reduce

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi.fusion import across_walkers, materialised, short_dot, short_sum
from qmc_mpi.jets.jet import Jet

# Up to these sizes a head's matmul takes longer to call than to write out.
_MOST_ELECTRONS, _MOST_FEATURES = 16, 32

# (..., i, feature, lane) and (..., j, feature, lane) -> (..., i, j, lane)
Scores = Callable[[jax.Array, jax.Array], jax.Array]


def is_small(shape: tuple[int, ...]) -> bool:
    """Of (..., electron, head, feature)."""
    return shape[-3] <= _MOST_ELECTRONS and shape[-1] <= _MOST_FEATURES


def plain_weights(queries: jax.Array, keys: jax.Array) -> jax.Array:
    return _by_head(lambda scores, q, k: (_softmax(scores(q, k)),), queries, keys)[0]


def dense_weights(queries: Jet, keys: Jet) -> tuple[jax.Array, ...]:
    """The weights, their gradient (3N, i, j, head), and their Laplacian."""
    return _by_head(_dense, *_arrays(queries.dense()), *_arrays(keys.dense()))


def sparse_weights(queries: Jet, keys: Jet) -> tuple[jax.Array, ...]:
    """For queries and keys that depend on their own electron alone.

    The weights, then three derivatives of the softmax's numerators, scaled so that the denominator is 1:
    by r_i and by r_j, each (3, i, j, head), and the Laplacian.
    """
    return _by_head(_sparse, *_arrays(queries), *_arrays(keys))


def _arrays(jet: Jet) -> tuple[jax.Array, ...]:
    return jet.value, jet.gradient, jet.laplacian


def _dense(scores: Scores, *arrays: jax.Array) -> tuple[jax.Array, ...]:
    q, q_gradient, q_laplacian, k, k_gradient, k_laplacian = arrays
    weights = _softmax(scores(q, k))

    def centred(array: jax.Array) -> jax.Array:
        array = materialised(array)
        return array - materialised(short_dot(weights, array, -2))[..., None, :]

    log_slopes = centred(scores(q_gradient, k) + scores(q, k_gradient))
    by_slot = materialised(log_slopes**2 + 2 * scores(q_gradient, k_gradient))
    curvatures = centred(scores(q_laplacian, k) + scores(q, k_laplacian) + short_sum(by_slot, 0))
    return weights, materialised(weights * log_slopes), materialised(weights * curvatures)


def _sparse(scores: Scores, *arrays: jax.Array) -> tuple[jax.Array, ...]:
    q, q_gradient, q_laplacian, k, k_gradient, k_laplacian = arrays
    weights = _softmax(scores(q, k))
    by_query, by_key = materialised(scores(q_gradient, k)), materialised(scores(q, k_gradient))
    # Only where i = j do a query and a key move together.
    own = np.eye(len(weights), dtype=weights.dtype)[..., None]
    together = materialised(short_sum(scores(q_gradient[:, :, None], k_gradient[:, :, None]), 0))[:, 0]
    both = 2 * own * (short_sum(by_query * by_key, 0) + together)
    curvatures = (
        scores(q_laplacian, k) + scores(q, k_laplacian) + short_sum(by_query**2 + by_key**2, 0) + both
    )
    return weights, *(materialised(weights * array) for array in (by_query, by_key, curvatures))


def _softmax(scores: jax.Array) -> jax.Array:
    scores = materialised(scores)
    highest = reduce(jnp.maximum, jnp.unstack(jax.lax.stop_gradient(scores), axis=1))
    powers = materialised(jnp.exp(scores - materialised(highest)[:, None]))
    return materialised(powers * materialised(1 / short_sum(powers, 1))[:, None])


def _by_head(function: Callable[..., tuple[jax.Array, ...]], *arrays: jax.Array) -> tuple[jax.Array, ...]:
    scale = 1 / math.sqrt(arrays[0].shape[-1])

    def using(products: Scores) -> Callable[..., tuple[jax.Array, ...]]:
        return partial(function, lambda queries, keys: scale * products(queries, keys))

    def in_lanes(evaluate: Callable[..., tuple[jax.Array, ...]], *arrays: jax.Array) -> tuple[jax.Array, ...]:
        return evaluate(*(materialised(array).mT for array in arrays))

    if not is_small(arrays[0].shape):
        return in_lanes(using(partial(jnp.einsum, "...idh,...jdh->...ijh")), *arrays)
    written_out = jax.custom_jvp(partial(in_lanes, across_walkers(using(_scores_in_lanes))))
    written_out.defjvp(partial(jax.jvp, partial(in_lanes, using(_scores_by_feature))))
    return written_out(*arrays)


def _scores_in_lanes(queries: jax.Array, keys: jax.Array) -> jax.Array:
    return short_dot(queries[..., :, None, :, :], keys[..., None, :, :, :], -2)


def _scores_by_feature(queries: jax.Array, keys: jax.Array) -> jax.Array:
    """The same with the features last again, along which a backward pass vectorises."""
    return short_dot(queries.mT[..., :, None, :, :], keys.mT[..., None, :, :, :], -1)
