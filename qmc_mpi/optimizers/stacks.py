"""Dense layers of about one size, padded and stacked, so that their solves are compiled and called once."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi.ansatz.layers import DenseShape
from qmc_mpi.fusion import materialised
from qmc_mpi.optimizers.kronecker import Factors

# What a layer may waste on its padding: about 50 µs on one core.
_MOST_WASTED_FLOPS = 1.5e6


def sides(layer: DenseShape) -> tuple[int, int]:
    """Of A and of G."""
    return layer.inputs + layer.bias, layer.outputs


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

    def factors(self, by_layer: Mapping[str, Factors], *, padding_diagonal: bool = False) -> Factors:
        """Padded with zeros or, for Cholesky factors, with the identity."""
        stacked = []
        for index, sizes in enumerate(self.sizes):
            side = sizes.max()
            matrices = _stacked([by_layer[layer.name][index] for layer in self.layers], (side, side))
            if padding_diagonal:
                matrices += jnp.eye(side, dtype=bool) & (np.arange(side) >= sizes[:, None, None])
            stacked.append(matrices)
        return Factors(*stacked)

    def factors_by_layer(self, stacked: Factors) -> dict[str, Factors]:
        return {
            layer.name: Factors(*(both[index, :n, :n] for both, n in zip(stacked, sides(layer), strict=True)))
            for index, layer in enumerate(self.layers)
        }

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
    return solve_flops(*stack.sizes.max(1)) - least <= _MOST_WASTED_FLOPS


def _stacked(matrices: Sequence[jax.Array], shape: Iterable[int]) -> jax.Array:
    rows, columns = shape
    padded = [jnp.pad(each, [(0, rows - len(each)), (0, columns - each.shape[1])]) for each in matrices]
    return materialised(jnp.stack(padded))
