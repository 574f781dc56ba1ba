"""How a network reads its parameters, and how its dense layers report to an optimizer."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import add

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi import jets
from qmc_mpi.jets import Jet, Value

# By name. A dense layer called NAME owns NAME/weight (inputs, outputs) and, with a bias, NAME/bias.
Parameters = dict[str, jax.Array]
Initializer = Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]

# Up to this width the bias goes inside the matmul. Added afterwards, it keeps XLA from vectorising the
# activation on a CPU, which then takes a third of the sampling time.
_NARROW = 16


def ones(_: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return np.ones(shape)


def unit_normal(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return rng.standard_normal(shape)


def fan_in_normal(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return rng.standard_normal(shape) / math.sqrt(shape[0])


@dataclass(frozen=True)
class DenseShape:
    name: str
    rows: tuple[int, ...]  # what the layer is repeated over: (N,) for electrons, (N, N) for pairs
    inputs: int  # without the bias
    outputs: int
    bias: bool

    @property
    def repeats(self) -> int:
        return math.prod(self.rows)

    @property
    def parameter_names(self) -> list[str]:
        return [f"{self.name}/weight"] + [f"{self.name}/bias"] * self.bias


class Layers:
    """Hands a network its parameters by name."""

    def __init__(self, parameters: Mapping[str, jax.Array]) -> None:
        self._parameters = parameters

    def parameter(self, name: str, shape: tuple[int, ...], initializer: Initializer) -> jax.Array:
        """A free array. KFAC treats it with the exact diagonal of the curvature."""
        return self._parameters[name]

    def dense(self, name: str, parts: Sequence[Value], outputs: int, *, bias: bool = True) -> Value:
        """concatenate(parts) @ weight + bias.

        Each part meets its own rows of the weight. So it keeps its own sparsity, and a part that all
        electrons share, (1, features), is multiplied once.
        """
        ends = np.cumsum([part.shape[-1] for part in parts])
        weight = self.parameter(f"{name}/weight", (int(ends[-1]), outputs), fan_in_normal)
        offset = self.parameter(f"{name}/bias", (outputs,), unit_normal) if bias else None
        if offset is not None and outputs <= _NARROW and not any(isinstance(part, Jet) for part in parts):
            return _columns(parts, bias) @ jnp.vstack([weight, offset])
        products = [
            jets.per_feature(partial(_times, weight[end - part.shape[-1] : end]), part)
            for part, end in zip(parts, ends, strict=True)
        ]
        result = reduce(add, products)
        return result if offset is None else result + offset


def _columns(parts: Sequence[Value], bias: bool) -> jax.Array:
    """The parts' values side by side, (*rows, inputs), then a column of ones for a bias."""
    columns = [jets.value_of(part) for part in parts]
    columns += [jnp.ones(1, columns[0].dtype)] * bias
    rows = np.broadcast_shapes(*(column.shape[:-1] for column in columns))
    return jnp.concatenate([jnp.broadcast_to(column, (*rows, column.shape[-1])) for column in columns], -1)


def _times(weight: jax.Array, array: jax.Array) -> jax.Array:
    return array @ weight


class Survey(Layers):
    """Notes the parameters and dense layers that a network asks for."""

    def __init__(self) -> None:
        self.parameters: dict[str, tuple[tuple[int, ...], Initializer]] = {}
        self.dense_layers: list[DenseShape] = []

    def parameter(self, name: str, shape: tuple[int, ...], initializer: Initializer) -> jax.Array:
        if name in self.parameters:
            raise ValueError(f"The network uses the name '{name}' twice. Give each layer its own name.")
        self.parameters[name] = (shape, initializer)
        return jnp.zeros(shape, np.float32)

    def dense(self, name: str, parts: Sequence[Value], outputs: int, *, bias: bool = True) -> Value:
        result = super().dense(name, parts, outputs, bias=bias)
        inputs = sum(part.shape[-1] for part in parts)
        self.dense_layers.append(DenseShape(name, result.shape[:-1], inputs, outputs, bias))
        return result


class Probe(Layers):
    """Records each dense layer's input, and adds an offset to its output.

    The derivative by a zero offset is that output's cotangent.
    """

    def __init__(self, parameters: Mapping[str, jax.Array], offsets: Mapping[str, jax.Array]) -> None:
        super().__init__(parameters)
        self._offsets = offsets
        self.inputs: dict[str, jax.Array] = {}

    def dense(self, name: str, parts: Sequence[Value], outputs: int, *, bias: bool = True) -> Value:
        self.inputs[name] = _columns(parts, bias)
        return super().dense(name, parts, outputs, bias=bias) + self._offsets[name]
