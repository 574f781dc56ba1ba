"""KFAC's gradient and curvature: sums over walkers from one backward pass, and the means that they give."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi.ansatz.layers import DenseShape, Parameters
from qmc_mpi.ansatz.psi import Context
from qmc_mpi.ansatz.wavefunction import Wavefunction
from qmc_mpi.fusion import materialised, short_sum
from qmc_mpi.optimizers.kronecker import Factors
from qmc_mpi.optimizers.stacks import is_large
from qmc_mpi.optimizers.triangles import folded, unfolded
from qmc_mpi.parallel.collectives import Collectives

T = TypeVar("T")
# A smaller matrix is sent whole in less time than it takes to fold.
_LEAST_FOLDED_SIDE = 128


class Curvature(NamedTuple):
    dense: dict[str, Factors]  # by layer
    diagonal: Parameters  # by free parameter

    def with_inputs(self, inputs: Mapping[str, Any]) -> "Curvature":
        """With these layers' A replaced."""
        return self._replace(
            dense=self.dense | {name: Factors(x, self.dense[name].outputs) for name, x in inputs.items()}
        )


class Statistics(NamedTuple):
    gradient: dict[str, jax.Array]  # by layer, with the bias as the last row, and by free parameter
    curvature: Curvature


class Symmetric(NamedTuple):
    array: jax.Array  # square, or else folded

    @property
    def whole(self) -> jax.Array:
        return self.array if len(self.array) == self.array.shape[1] else materialised(unfolded(self.array))


class InputSums(NamedTuple):
    """Of outer products. A layer's input is (own, shared): a walker's repeats all see the same shared part.

    That part is most of FermiNet's input, and its products are taken once a walker, not once an electron.
    """

    own: Symmetric
    across: jax.Array | None = None  # shared × own
    shared: Symmetric | None = None


class LayerSums(NamedTuple):
    inputs: InputSums | None  # None for a large A
    cotangents: Symmetric  # δ × δ
    gradient: jax.Array  # the input, in the layer's order, × weighted δ


class Sums(NamedTuple):
    dense: dict[str, LayerSums]
    free: jax.Array  # (2, all free parameters): the weighted gradient, and its square unweighted
    large: dict[str, InputSums]


def chunk_sums(
    wavefunction: Wavefunction,
    parameters: Parameters,
    context: Context,
    chunk: tuple[jax.Array, jax.Array],
    included: jax.Array,
) -> Sums:
    """`chunk` holds positions, and weights over the count. Every walker's derivatives must be finite."""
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
    large = {layer.name: dense[layer.name].inputs for layer in wavefunction.dense_layers if is_large(layer)}
    dense |= {name: dense[name]._replace(inputs=None) for name in large}
    return Sums(dense, jnp.stack([weights @ flat, mask @ flat**2]), cast(dict[str, InputSums], large))


def over_shards(collectives: Collectives, sums: T) -> T:
    """Any part of the sums, in one call. The wider symmetric matrices travel as triangles, and stay so."""

    def for_sending(part: Any) -> Any:
        is_folded = isinstance(part, Symmetric) and len(part.array) >= _LEAST_FOLDED_SIDE
        return Symmetric(folded(part.array)) if is_folded and collectives.count > 1 else part

    return collectives.sum(jax.tree.map(for_sending, sums, is_leaf=lambda x: isinstance(x, Symmetric)))


def input_factor(layer: DenseShape, sums: InputSums, count: jax.Array) -> jax.Array:
    """A, from the sums over `count` walkers."""
    inputs = sums.own.whole
    if sums.across is not None and sums.shared is not None:
        inputs = jnp.block([[inputs, sums.across.T], [sums.across, sums.shared.whole]])
        inputs = materialised(_in_layers_order(layer, materialised(inputs), 0))
        inputs = materialised(_in_layers_order(layer, inputs, 1))
    return inputs * (materialised(1 / count.astype(inputs.dtype)) / layer.repeats)


def means(wavefunction: Wavefunction, sums: Sums, count: jax.Array) -> Statistics:
    """From the sums over `count` walkers, without the large A."""
    share = materialised(1 / count.astype(sums.free.dtype))
    gradient, dense, diagonal, start = {}, {}, {}, 0
    for layer in wavefunction.dense_layers:
        inputs, cotangents, gradient[layer.name] = sums.dense[layer.name]
        dense[layer.name] = Factors(
            inputs and input_factor(layer, inputs, count), cotangents.whole * (2 * share / layer.repeats)
        )
    for name in wavefunction.free_parameters:
        shape = wavefunction.parameter_shapes[name]
        end = start + int(np.prod(shape))
        gradient[name], squares = sums.free[:, start:end].reshape(2, *shape)
        diagonal[name] = squares * (2 * share)
        start = end
    return Statistics(gradient, Curvature(dense, diagonal))


def _layer_sums(
    layer: DenseShape, parts: list[jax.Array], cotangents: jax.Array, weights: jax.Array, mask: jax.Array
) -> LayerSums:
    """Parts are (walker, ..., features), and cotangents (walker, *rows, outputs) and masked already."""
    # A list of partners has more slots than the layer is counted with.
    count, *slots, _ = cotangents.shape

    def masked(part: jax.Array, rows: tuple[int, ...]) -> jax.Array:
        part = part.reshape(count, *(1,) * (len(rows) + 2 - part.ndim), *part.shape[1:])
        whole = jnp.broadcast_to(part, (count, *rows, part.shape[-1]))
        return whole * mask.reshape(-1, *(1,) * (whole.ndim - 1))

    columns = [*parts, jnp.ones((count, 1), mask.dtype)] if layer.bias else [*parts]
    kinds = list(zip(columns, _segments(layer), strict=True))
    own = jnp.concatenate([masked(part, tuple(slots)) for part, (_, is_shared) in kinds if not is_shared], -1)
    own = materialised(own).reshape(count, -1, own.shape[-1])
    cotangents = materialised(cotangents).reshape(count, -1, layer.outputs)
    weighted = materialised(weights[:, None, None] * cotangents)
    inputs, gradient = InputSums(Symmetric(_outer(own, own))), _outer(own, weighted)
    if shared_parts := [masked(part.reshape(count, -1), ()) for part, (_, is_shared) in kinds if is_shared]:
        shared = materialised(jnp.hstack(shared_parts))
        across = _outer(shared, materialised(short_sum(own, 1)))
        inputs = InputSums(inputs.own, across, Symmetric(_outer(shared, layer.repeats * shared)))
        gradient = _in_layers_order(layer, jnp.vstack([gradient, _outer(shared, short_sum(weighted, 1))]), 0)
    return LayerSums(inputs, Symmetric(_outer(cotangents, cotangents)), gradient)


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
