"""softmax_j(q_i·k_j/√size) for each head, and its derivatives.

Queries and keys come as (..., electron, head, feature), and results as (..., i, j, head). The heads are then
the lanes, to which the walkers are added if the matrices are small.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from operator import add
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi.fusion import across_walkers, materialised, short_dot, short_sum
from qmc_mpi.jets.jet import Jet

# Up to these sizes a head's matmul takes longer to call than to write out.
_MOST_ELECTRONS, _MOST_FEATURES = 16, 32


def is_small(shape: tuple[int, ...]) -> bool:
    """Of (..., electron, head, feature)."""
    return shape[-3] <= _MOST_ELECTRONS and shape[-1] <= _MOST_FEATURES


def plain_weights(queries: jax.Array, keys: jax.Array) -> jax.Array:
    return _in_lanes(lambda scores: (_softmax(scores),), queries.shape, _scores((queries, keys)))[0]


def dense_weights(queries: Jet, keys: Jet) -> tuple[jax.Array, ...]:
    """The weights, their gradient (3N, i, j, head), and their Laplacian."""
    q, k = queries.dense(), keys.dense()
    return _in_lanes(
        _dense,
        q.shape,
        _scores((q.value, k.value)),
        _scores((q.gradient, k.value), (q.value, k.gradient)),
        _scores((q.laplacian, k.value), (q.value, k.laplacian))
        + 2 * _scores_of_all_slots(q.gradient, k.gradient),
    )


def sparse_weights(queries: Jet, keys: Jet) -> tuple[jax.Array, ...]:
    """For queries and keys that depend on their own electron alone.

    The weights, then three derivatives of the softmax's numerators, scaled so that the denominator is 1:
    by r_i and by r_j, each (3, i, j, head), and the Laplacian.
    """
    q, k = queries, keys
    return _in_lanes(
        _sparse,
        q.shape,
        _scores((q.value, k.value)),
        _scores((q.gradient, k.value)),
        _scores((q.value, k.gradient)),
        _scores((q.laplacian, k.value), (q.value, k.laplacian)),
        short_dot(q.gradient, k.gradient, 0).sum(-1) / math.sqrt(q.shape[-1]),
    )


def _scores(*pairs: tuple[jax.Array, jax.Array]) -> jax.Array:
    """Summed over pairs of queries and keys."""
    shape = pairs[0][0].shape
    if is_small(shape):
        summed = _dots(
            [(materialised(q)[..., None, :, :], materialised(k)[..., None, :, :, :]) for q, k in pairs]
        )
    else:
        summed = reduce(add, (jnp.einsum("...ihd,...jhd->...ijh", q, k) for q, k in pairs))
    return summed / math.sqrt(shape[-1])


@jax.custom_jvp
def _dots(pairs: list[tuple[jax.Array, jax.Array]]) -> jax.Array:
    return materialised(reduce(add, (q * k for q, k in pairs)).sum(-1))


@_dots.defjvp
def _dots_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """Written out, since a backward pass would reduce over electrons, which does not vectorise."""
    written_out = jax.jvp(
        lambda pairs: reduce(add, (short_dot(q, k, -1) for q, k in pairs)), primals, tangents
    )
    return _dots(*primals), written_out[1]


def _scores_of_all_slots(queries: jax.Array, keys: jax.Array) -> jax.Array:
    if is_small(queries.shape):
        summed = materialised(
            short_dot(materialised(queries)[:, :, None], materialised(keys)[:, None], 0)
        ).sum(-1)
    else:
        summed = jnp.einsum("cihd,cjhd->ijh", queries, keys)
    return summed / math.sqrt(queries.shape[-1])


def _dense(scores: jax.Array, slopes: jax.Array, laplacians: jax.Array) -> tuple[jax.Array, ...]:
    weights = _softmax(scores)

    def centred(array: jax.Array) -> jax.Array:
        array = materialised(array)
        return array - materialised(short_dot(weights, array, -2))[..., None, :]

    log_slopes = materialised(centred(slopes))
    curvatures = centred(laplacians + short_dot(log_slopes, log_slopes, 0))
    return weights, materialised(weights * log_slopes), materialised(weights * curvatures)


def _sparse(
    scores: jax.Array, by_query: jax.Array, by_key: jax.Array, laplacians: jax.Array, together: jax.Array
) -> tuple[jax.Array, ...]:
    weights = _softmax(scores)
    # Only where i = j do a query and a key move together.
    own = np.eye(len(weights), dtype=weights.dtype)[..., None]
    both = 2 * own * (short_sum(by_query * by_key, 0) + together)
    curvatures = laplacians + short_sum(by_query**2 + by_key**2, 0) + both
    return weights, *(materialised(weights * array) for array in (by_query, by_key, curvatures))


def _softmax(scores: jax.Array) -> jax.Array:
    scores = materialised(scores)
    highest = reduce(jnp.maximum, jnp.unstack(jax.lax.stop_gradient(scores), axis=1))
    powers = materialised(jnp.exp(scores - materialised(highest)[:, None]))
    return materialised(powers * materialised(1 / short_sum(powers, 1))[:, None])


def _in_lanes(
    function: Callable[..., tuple[jax.Array, ...]], shape: tuple[int, ...], *arrays: jax.Array
) -> tuple[jax.Array, ...]:
    if not is_small(shape):
        return function(*arrays)
    folded = jax.custom_jvp(across_walkers(function))
    folded.defjvp(partial(jax.jvp, function))
    return folded(*arrays)
