"""Dense layers of about one size, padded and stacked, so that their solves are compiled and called once."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi.ansatz.layers import DenseShape
from qmc_mpi.fusion import materialised
from qmc_mpi.optimizers.kronecker import Factors

# What a layer may waste on its padding: about 50 µs on one core.
_MOST_WASTED_FLOPS = 1.5e6
# From this side on, measuring, sending and factorising an A takes about a millisecond of one core.
_LARGE_SIDE = 256


def sides(layer: DenseShape) -> tuple[int, int]:
    """Of A and of G."""
    return layer.inputs + layer.bias, layer.outputs


def is_large(layer: DenseShape) -> bool:
    """Whether its A is one of `large_inputs`. A lone output's G is a number, which is folded into A."""
    return sides(layer)[0] >= _LARGE_SIDE and layer.outputs > 1


def solve_flops(a: int, g: int) -> float:
    """Of two Cholesky factorisations with these sides, and four triangular solves."""
    return (a**3 + g**3) / 3 + 2 * a * g * (a + g)


@dataclass(frozen=True)
class Stack:
    layers: tuple[DenseShape, ...]

    @property
    def sizes(self) -> np.ndarray:
        """(2, layer): the sides without the padding."""
        return np.array([sides(layer) for layer in self.layers]).T

    @property
    def repeats(self) -> list[int]:
        return [layer.repeats for layer in self.layers]

    @property
    def is_large(self) -> bool:
        return is_large(self.layers[0])

    def matrices(
        self, by_layer: Mapping[str, jax.Array], index: int, *, padding_diagonal: bool = False
    ) -> jax.Array:
        """The A for index 0, or the G. Padded with zeros or, for Cholesky factors, with the identity."""
        sizes, side = self.sizes[index], self.sizes[index].max()
        found = _stacked([by_layer[layer.name] for layer in self.layers], (side, side))
        if padding_diagonal:
            found += jnp.eye(side, dtype=bool) & (np.arange(side) >= sizes[:, None, None])
        return found

    def matrices_by_layer(self, stacked: jax.Array | None, index: int) -> dict[str, Any]:
        return {
            layer.name: None if stacked is None else stacked[place, :side, :side]
            for place, (layer, side) in enumerate(zip(self.layers, self.sizes[index], strict=True))
        }

    def factors(self, by_layer: Mapping[str, Factors], *, padding_diagonal: bool = False) -> Factors:
        """Without the A, if they are large."""

        def stacked(index: int) -> jax.Array:
            matrices = {name: both[index] for name, both in by_layer.items()}
            return self.matrices(matrices, index, padding_diagonal=padding_diagonal)

        return Factors(None if self.is_large else stacked(0), stacked(1))

    def factors_by_layer(self, stacked: Factors) -> dict[str, Factors]:
        inputs, outputs = map(self.matrices_by_layer, stacked, (0, 1))
        return {name: Factors(inputs[name], outputs[name]) for name in inputs}

    def gradients(self, by_layer: Mapping[str, jax.Array]) -> jax.Array:
        return _stacked([by_layer[layer.name] for layer in self.layers], self.sizes.max(1))

    def gradients_by_layer(self, stacked: jax.Array) -> dict[str, jax.Array]:
        return {
            layer.name: stacked[index, :a, :g]
            for index, (layer, (a, g)) in enumerate(zip(self.layers, self.sizes.T, strict=True))
        }


def stacks(layers: Iterable[DenseShape]) -> list[Stack]:
    found: list[Stack] = []
    for layer in sorted(layers, key=lambda layer: -solve_flops(*sides(layer))):
        joined = (Stack((*stack.layers, layer)) for stack in found)
        if fitting := next(((index, stack) for index, stack in enumerate(joined) if _is_snug(stack)), None):
            found[fitting[0]] = fitting[1]
        else:
            found.append(Stack((layer,)))
    return found


def _is_snug(stack: Stack) -> bool:
    least = min(solve_flops(*sides(layer)) for layer in stack.layers)
    is_of_a_kind = len(set(map(is_large, stack.layers))) == 1
    return is_of_a_kind and solve_flops(*stack.sizes.max(1)) - least <= _MOST_WASTED_FLOPS


def _stacked(matrices: Sequence[jax.Array], shape: Iterable[int]) -> jax.Array:
    rows, columns = shape
    padded = [jnp.pad(each, [(0, rows - len(each)), (0, columns - each.shape[1])]) for each in matrices]
    return materialised(jnp.stack(padded))
