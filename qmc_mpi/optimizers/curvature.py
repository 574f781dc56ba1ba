"""KFAC's gradient and curvature: sums over walkers from one backward pass, and the means that they give."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi.ansatz.layers import DenseShape, Parameters
from qmc_mpi.ansatz.psi import Context
from qmc_mpi.ansatz.wavefunction import Wavefunction
from qmc_mpi.fusion import materialised, short_sum
from qmc_mpi.optimizers.kronecker import Factors


class Curvature(NamedTuple):
    dense: dict[str, Factors]  # by layer
    diagonal: Parameters  # by free parameter


class Statistics(NamedTuple):
    gradient: dict[str, jax.Array]  # by layer, with the bias as the last row, and by free parameter
    curvature: Curvature


class LayerSums(NamedTuple):
    """Of outer products. A layer's input is (own, shared): a walker's repeats all see the same shared part.

    That part is most of FermiNet's input, and its products are taken once a walker, not once an electron.
    """

    own: jax.Array  # own × own
    shared: jax.Array | None  # shared × (own, shared)
    cotangents: jax.Array  # δ × δ
    gradient: jax.Array  # (own, shared) × weighted δ


class Sums(NamedTuple):
    dense: dict[str, LayerSums]
    free: jax.Array  # (2, all free parameters): the weighted gradient, and its square unweighted


def chunk_sums(
    wavefunction: Wavefunction,
    parameters: Parameters,
    context: Context,
    chunk: tuple[jax.Array, jax.Array],
    included: jax.Array,
) -> Sums:
    """`chunk` holds positions and weights. Every walker's derivatives must be finite."""
    positions, weights = chunk
    mask = included.astype(positions.dtype)
    parts, cotangents, free = jax.vmap(partial(wavefunction.backward_pass, parameters, context))(
        positions, mask
    )
    dense = {
        layer.name: _layer_sums(layer, parts[layer.name], cotangents[layer.name], weights, mask)
        for layer in wavefunction.dense_layers
    }
    rows = [materialised(free[name]).reshape(len(mask), -1) for name in wavefunction.free_parameters]
    flat = materialised(jnp.hstack([jnp.zeros((len(mask), 0), mask.dtype), *rows]))
    return Sums(dense, jnp.stack([weights @ flat, mask @ flat**2]))


def means(wavefunction: Wavefunction, sums: Sums, count: jax.Array) -> Statistics:
    """From the sums over `count` walkers."""
    share = materialised(1 / count.astype(sums.free.dtype))
    gradient, dense, diagonal, start = {}, {}, {}, 0
    for layer in wavefunction.dense_layers:
        inputs, shared, cotangents, weighted = sums.dense[layer.name]
        if shared is not None:
            inputs = jnp.vstack([jnp.hstack([inputs, shared[:, : len(inputs)].T]), shared])
            inputs = materialised(_in_layers_order(layer, materialised(inputs), 0))
            inputs = materialised(_in_layers_order(layer, inputs, 1))
            weighted = _in_layers_order(layer, weighted, 0)
        gradient[layer.name] = weighted * share
        dense[layer.name] = Factors(
            inputs * (share / layer.repeats), cotangents * (2 * share / layer.repeats)
        )
    for name in wavefunction.free_parameters:
        shape = wavefunction.parameter_shapes[name]
        end = start + int(np.prod(shape))
        gradient[name], diagonal[name] = (
            sums.free[row, start:end].reshape(shape) * (factor * share) for row, factor in ((0, 1), (1, 2))
        )
        start = end
    return Statistics(gradient, Curvature(dense, diagonal))


def _layer_sums(
    layer: DenseShape, parts: list[jax.Array], cotangents: jax.Array, weights: jax.Array, mask: jax.Array
) -> LayerSums:
    """Parts are (walker, ..., features), and cotangents (walker, *rows, outputs) and masked already."""
    count = len(mask)

    def masked(part: jax.Array, rows: tuple[int, ...]) -> jax.Array:
        part = part.reshape(count, *(1,) * (len(rows) + 2 - part.ndim), *part.shape[1:])
        whole = jnp.broadcast_to(part, (count, *rows, part.shape[-1]))
        return whole * mask.reshape(-1, *(1,) * (whole.ndim - 1))

    columns = [*parts, jnp.ones((count, 1), mask.dtype)] if layer.bias else [*parts]
    kinds = list(zip(columns, _segments(layer), strict=True))
    own = jnp.concatenate([masked(part, layer.rows) for part, (_, is_shared) in kinds if not is_shared], -1)
    own = materialised(own).reshape(count, layer.repeats, -1)
    cotangents = materialised(cotangents).reshape(count, layer.repeats, -1)
    weighted = materialised(weights[:, None, None] * cotangents)
    sums = LayerSums(_outer(own, own), None, _outer(cotangents, cotangents), _outer(own, weighted))
    if shared_parts := [masked(part.reshape(count, -1), ()) for part, (_, is_shared) in kinds if is_shared]:
        shared = materialised(jnp.hstack(shared_parts))
        totals = jnp.hstack([materialised(short_sum(own, 1)), layer.repeats * shared])
        gradient = jnp.vstack([sums.gradient, _outer(shared, short_sum(weighted, 1))])
        sums = sums._replace(shared=_outer(shared, totals), gradient=gradient)
    return sums


def _segments(layer: DenseShape) -> list[tuple[int, bool]]:
    """The width of each part of the input, then of the bias, and whether it is shared."""
    return [*(layer.parts or [(layer.inputs, False)]), *([(1, False)] if layer.bias else [])]


def _in_layers_order(layer: DenseShape, array: jax.Array, axis: int) -> jax.Array:
    """From (own, shared) along an axis."""
    segments = _segments(layer)
    starts = {False: 0, True: sum(width for width, is_shared in segments if not is_shared)}
    pieces = []
    for width, is_shared in segments:
        pieces.append(jax.lax.slice_in_dim(array, starts[is_shared], starts[is_shared] + width, axis=axis))
        starts[is_shared] += width
    return jnp.concatenate(pieces, axis)


def _outer(left: jax.Array, right: jax.Array) -> jax.Array:
    """(..., m) and (..., n) -> (m, n), summed over the rest."""
    return left.reshape(-1, left.shape[-1]).T @ right.reshape(-1, right.shape[-1])
