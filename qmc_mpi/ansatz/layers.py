"""How a network reads its parameters, and how its dense layers report to an optimizer."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from operator import add
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi import jets
from qmc_mpi.ansatz.cusp import rounded_distances
from qmc_mpi.ansatz.periodic import ones_like_rows, smooth_vectors
from qmc_mpi.errors import InputError
from qmc_mpi.jets import Value
from qmc_mpi.jets.partner_means import PartnerMeans
from qmc_mpi.molecule import Nuclei

# By name. A dense layer called NAME owns NAME/weight (inputs, outputs) and, with a bias, NAME/bias.
Parameters = dict[str, jax.Array]
Initializer = Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]


def ones(_: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return np.ones(shape)


def zeros(_: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return np.zeros(shape)


def unit_normal(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return rng.standard_normal(shape)


def fan_in_normal(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return rng.standard_normal(shape) / math.sqrt(shape[0])


def xavier_uniform(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return rng.uniform(-1, 1, shape) * math.sqrt(6 / sum(shape))


@dataclass(frozen=True)
class DenseShape:
    name: str
    rows: tuple[int, ...]  # what the layer is repeated over: (N,) for electrons, (N, N) for pairs
    inputs: int  # without the bias
    outputs: int
    bias: bool
    # Of each part of the input: its features, and whether all repeats share it.
    parts: tuple[tuple[int, bool], ...] = ()
    pace: float = 1.0  # KFAC multiplies the layer's step by it

    @property
    def repeats(self) -> int:
        return math.prod(self.rows)

    @property
    def parameter_names(self) -> list[str]:
        return [f"{self.name}/{part}" for part in (("weight", "bias") if self.bias else ("weight",))]


class Layers:
    """Hands a network its parameters by name, and its inputs."""

    skips_layers = True  # not if every layer must be seen

    def __init__(self, parameters: Mapping[str, jax.Array], *, cusp: bool = False, room: int = 0) -> None:
        """With `room`, a network of finite range lists each electron's partners in so many slots."""
        self._parameters, self._cusp, self.room = parameters, cusp, room

    def from_nuclei(self, electrons: Value, nuclei: Nuclei) -> tuple[Value, Value]:
        """Vectors r_i - R_I (N, M, 3) and distances (N, M, 1).

        With ansatz.cusp the distances are rounded off near zero, so that the network has no cusp of its own.
        In a cell the vectors are `smooth_vectors`. A gas has those from the origin, and 1 for the distance.
        """
        if (cell := nuclei.cell) and cell.rs:
            vectors = smooth_vectors(cell.primitive, jets.per_feature(lambda x: x[:, None], electrons))
            return vectors * (1 / cell.scale), ones_like_rows(vectors)
        vectors = jets.electron_nucleus(electrons, nuclei.positions)
        vectors = smooth_vectors(cell.primitive, vectors) if cell else vectors
        distances = jets.stored(jets.norm(vectors))
        return vectors, jets.stored(rounded_distances(distances, nuclei)) if self._cusp else distances

    def layer_norm(self, name: str, x: Value) -> Value:
        """Standardizes the features, then applies a learned scale and offset."""
        scale = self.parameter(f"{name}/scale", x.shape[-1:], ones)
        offset = self.parameter(f"{name}/offset", x.shape[-1:], zeros)
        return jets.stored(jets.standardize(x) * scale + offset)

    def parameter(self, name: str, shape: tuple[int, ...], initializer: Initializer) -> jax.Array:
        """A free array. KFAC treats it with the exact diagonal of the curvature."""
        return self._parameters[name]

    def dense(
        self,
        name: str,
        parts: Sequence[Value | PartnerMeans],
        outputs: int,
        *,
        bias: bool = True,
        initializers: tuple[Initializer, Initializer] = (fan_in_normal, unit_normal),
    ) -> Value:
        """concatenate(parts) @ weight + bias. The initializers are the weight's and the bias's.

        Each part meets its own rows of the weight. So it keeps its own sparsity, and a part that all
        electrons share, (1, features), is multiplied once.
        """
        ends = np.cumsum([part.shape[-1] for part in parts])
        weight = self.parameter(f"{name}/weight", (int(ends[-1]), outputs), initializers[0])
        offset = self.parameter(f"{name}/bias", (outputs,), initializers[1]) if bias else None
        blocks = [
            self._parameters[key]
            if (key := block_name(name, index)) in self._parameters
            else weight[start:end]
            for index, (start, end) in enumerate(pairwise([0, *ends]))
        ]
        result = reduce(add, map(_product, parts, blocks))
        return result if offset is None else result + offset

    def dense_after(self, earlier: str, source: Value, name: str, x: Value, outputs: int) -> Value:
        """A layer without bias on x, which the layer `earlier`, also without, made of `source`.

        If that is the narrower, it meets the product of the two weights instead.
        """
        if not self.skips_layers or source.shape[-1] >= x.shape[-1]:
            return self.dense(name, [x], outputs, bias=False)
        both = self._parameters[f"{earlier}/weight"] @ self._parameters[f"{name}/weight"]
        return _product(source, both)


def block_name(layer: str, part: int) -> str:
    """Of the rows of a weight that one part of the input meets, where they have been cut out beforehand."""
    return f"{layer}/weight/{part}"


def in_precision(x: Value, dtype: np.dtype) -> Value:
    """One NumPy constant in a network turns all that follows it into float64."""
    return x if jets.value_of(x).dtype == dtype else jets.per_feature(lambda array: array.astype(dtype), x)


def side_by_side(parts: Sequence[Value], bias: bool) -> jax.Array:
    """The parts' values side by side, (*rows, inputs), then a column of ones for a bias."""
    columns = [jets.value_of(part) for part in parts]
    if bias:
        columns.append(jnp.ones(1, columns[0].dtype))
    rows = np.broadcast_shapes(*(column.shape[:-1] for column in columns))
    return jnp.concatenate([jnp.broadcast_to(column, (*rows, column.shape[-1])) for column in columns], -1)


def _product(part: Value | PartnerMeans, weight: jax.Array) -> Value:
    if isinstance(part, PartnerMeans):
        return part.times(weight)
    return jets.per_feature(lambda array: array @ weight, in_precision(part, weight.dtype))


class Survey(Layers):
    """Notes the parameters and dense layers that a network asks for."""

    skips_layers = False

    def __init__(self) -> None:
        super().__init__({})
        self.takes_distances = False
        self.parameters: dict[str, tuple[tuple[int, ...], Initializer]] = {}
        self.dense_layers: list[DenseShape] = []

    def from_nuclei(self, electrons: Value, nuclei: Nuclei) -> tuple[Value, Value]:
        self.takes_distances = True
        return super().from_nuclei(electrons, nuclei)

    def parameter(self, name: str, shape: tuple[int, ...], initializer: Initializer) -> jax.Array:
        # In a checkpoint a name is a path, so one cannot be the folder of another.
        if not all(part.strip(".") for part in name.split("/")):
            raise InputError(f"the network cannot call a parameter {name!r}. Use letters, digits and '_'.")
        for other in self.parameters:
            if f"{name}/".startswith(f"{other}/") or other.startswith(f"{name}/"):
                shared = min(name, other, key=len)
                raise InputError(f"the network uses the name '{shared}' twice. Give each layer its own name.")
        self.parameters[name] = (shape, initializer)
        return jnp.zeros(shape, np.float32)

    def dense(
        self, name: str, parts: Sequence[Any], outputs: int, *, bias: bool = True, **options: Any
    ) -> Value:
        result = super().dense(name, parts, outputs, bias=bias, **options)
        inputs = sum(part.shape[-1] for part in parts)
        is_shared = [math.prod(part.shape[:-1]) == 1 for part in parts]
        kinds = tuple(
            (part.shape[-1], shared and not all(is_shared))
            for part, shared in zip(parts, is_shared, strict=True)
        )
        self.dense_layers.append(DenseShape(name, result.shape[:-1], inputs, outputs, bias, kinds))
        return result


class Probe(Layers):
    """Records each dense layer's input, and adds an offset to its output.

    The derivative by a zero offset is that output's cotangent.
    """

    skips_layers = False

    def __init__(
        self, parameters: Mapping[str, jax.Array], offsets: Mapping[str, jax.Array], **options: Any
    ) -> None:
        super().__init__(parameters, **options)
        self._offsets = offsets
        self.inputs: dict[str, jax.Array] = {}
        self.parts: dict[str, list[jax.Array]] = {}  # of the inputs, before they are broadcast and joined

    def dense(
        self, name: str, parts: Sequence[Any], outputs: int, *, bias: bool = True, **options: Any
    ) -> Value:
        offset = self._offsets[name]
        self.parts[name] = [jets.value_of(part).astype(offset.dtype) for part in parts]
        self.inputs[name] = side_by_side(self.parts[name], bias)
        # Stored, and with it the cotangent, which several matmuls read.
        return jets.stored(super().dense(name, parts, outputs, bias=bias, **options) + offset)
