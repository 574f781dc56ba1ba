"""An array with its gradient and Laplacian in the electrons' coordinates, and its arithmetic."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import reduce
from operator import add
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi.fusion import short_dot, short_sum  # noqa: F401 (short_sum is imported from here too)
from qmc_mpi.jets.neighbours import Neighbours


class Sparsity(Enum):
    """Which coordinates an entry depends on, and so which gradient slots are stored."""

    ELECTRON = auto()  # entry [i, ...] depends on r_i alone: 3 slots, d/dr_i
    PAIR = auto()  # entry [i, j, ...] depends on r_i - r_j alone: 3 slots, d/dr_i = -d/dr_j
    NEIGHBOURS = auto()  # entry [i, ...] depends on r_i and its listed partners: 3 slots for each, i's first
    DENSE = auto()  # 3N slots, electron by electron


# The slots of these mean something else in each row.
BY_ROW = (Sparsity.ELECTRON, Sparsity.NEIGHBOURS)


@dataclass(frozen=True)
class Jet:
    value: jax.Array
    gradient: jax.Array  # (slot, *value.shape)
    laplacian: jax.Array  # value.shape; summed over all 3N coordinates
    sparsity: Sparsity
    n_electrons: int
    first_electron: int = 0  # whose row comes first; read only when the sparsity is ELECTRON or NEIGHBOURS
    neighbours: Neighbours | None = None  # read only when the sparsity is NEIGHBOURS
    # If `track` was given directions: (slot, axis, i, j) for a pair's first electron and for its second. A
    # PAIR jet's slots stay along the axes, while those of all other jets are along the directions.
    stretches: tuple[jax.Array, jax.Array] | None = None

    # Makes NumPy leave `array * jet` to the methods below.
    __array_ufunc__ = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    def linear(self, function: Callable[[jax.Array], jax.Array]) -> "Jet":
        """Applies a linear map. On a sparse jet it must leave the electron axes as they are."""
        return replace(
            self,
            value=function(self.value),
            gradient=jax.vmap(function)(self.gradient),
            laplacian=function(self.laplacian),
        )

    def chain(self, value: jax.Array, slope: jax.Array, curvature: jax.Array) -> "Jet":
        """Applies an elementwise function, given its value and first two derivatives here."""
        return replace(
            self,
            value=value,
            gradient=slope * self.gradient,
            laplacian=slope * self.laplacian + curvature * self.gradient_dot(self),
        )

    def gradient_dot(self, other: "Jet") -> jax.Array:
        """∇self · ∇other over all 3N coordinates, entry by entry."""
        if self.sparsity is other.sparsity is Sparsity.PAIR and self.stretches is not None:
            return reduce(
                add, (_over_slots(self.by_member(which), other.by_member(which)) for which in (0, 1))
            )
        if self.sparsity is other.sparsity is Sparsity.NEIGHBOURS:
            # Axis by axis, which keeps each sum short enough to be written out.
            return reduce(
                add, (_over_slots(self.gradient[axis::3], other.gradient[axis::3]) for axis in range(3))
            )
        if self._same_slots(other):
            electrons_per_slot = 2 if self.sparsity is Sparsity.PAIR else 1
            return electrons_per_slot * _over_slots(self.gradient, other.gradient)
        for sparse, dense in ((self, other), (other, self)):
            if (sparse.sparsity, dense.sparsity) == (Sparsity.ELECTRON, Sparsity.DENSE):
                return _over_slots(sparse.gradient, dense._own_slots(sparse))
            if (sparse.sparsity, dense.sparsity) == (Sparsity.ELECTRON, Sparsity.NEIGHBOURS):
                return _over_slots(sparse.gradient, dense.gradient[:3])
        return self.dense().gradient_dot(other.dense())

    def by_member(self, which: int) -> jax.Array:
        """Of a PAIR jet: its gradient in the slots of r_i for 0, and minus that in the slots of r_j for 1."""
        if self.stretches is None:
            return self.gradient
        stretch = self.stretches[which]
        return short_dot(stretch.reshape(stretch.shape + (1,) * (len(self.shape) - 2)), self.gradient, 1)

    def dense(self) -> "Jet":
        """The same jet with all 3N slots written out."""
        if self.sparsity is Sparsity.DENSE:
            return self
        assert self.sparsity is not Sparsity.NEIGHBOURS
        identity = np.eye(self.n_electrons, dtype=self.value.dtype)

        def written_out(signs: np.ndarray, slots: jax.Array) -> jax.Array:
            signs = signs.reshape(signs.shape + (1,) * (slots.ndim - signs.ndim))
            return (signs[:, None] * slots).reshape(-1, *self.shape)

        if self.sparsity is Sparsity.ELECTRON:
            gradient = written_out(identity[:, self.first_electron :][:, : self.shape[0]], self.gradient)
        elif self.stretches is None:
            gradient = written_out(identity[:, :, None] - identity[:, None], self.gradient)
        else:
            gradient = written_out(identity[..., None], self.by_member(0))
            gradient -= written_out(identity[:, None], self.by_member(1))
        return replace(self, gradient=gradient, sparsity=Sparsity.DENSE, first_electron=0)

    def _same_slots(self, other: "Jet") -> bool:
        if self.sparsity is other.sparsity and self.sparsity in BY_ROW:
            return (self.first_electron, self.shape[0]) == (other.first_electron, other.shape[0])
        return self.sparsity is other.sparsity

    def _own_slots(self, sparse: "Jet") -> jax.Array:
        """Of a dense gradient, each row's derivative by the electron that owns that row of `sparse`."""
        rows = np.arange(sparse.shape[0])
        by_electron = self.gradient.reshape(self.n_electrons, 3, *self.shape)
        # The remainder lets a single row stand for every electron, as in broadcasting.
        return by_electron[sparse.first_electron + rows, :, rows % self.shape[0]].swapaxes(0, 1)

    def _with_shape_for(self, other: Any) -> "Jet":
        """Broadcasts against another operand; a sparse jet whose electron axes would change turns dense."""
        shape = np.broadcast_shapes(self.shape, np.shape(value_of(other)))
        if shape == self.shape:
            return self
        axes = 2 if self.sparsity is Sparsity.PAIR else 1
        keeps_axes = len(shape) == len(self.shape) and shape[:axes] == self.shape[:axes]
        return (self if keeps_axes else self.dense()).linear(lambda array: jnp.broadcast_to(array, shape))

    def __add__(self, other: Any) -> "Jet":
        left = self._with_shape_for(other)
        if not isinstance(other, Jet):
            return replace(left, value=left.value + other)
        left, right = common_slots([left, other._with_shape_for(self)])
        return replace(
            left,
            value=left.value + right.value,
            gradient=left.gradient + right.gradient,
            laplacian=left.laplacian + right.laplacian,
        )

    def __mul__(self, other: Any) -> "Jet":
        left = self._with_shape_for(other)
        if not isinstance(other, Jet):
            return left.linear(lambda array: array * other)
        right = other._with_shape_for(self)
        terms = left * right.value + right * left.value
        return replace(
            terms,
            value=left.value * right.value,
            laplacian=terms.laplacian + 2 * left.gradient_dot(right),
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> "Jet":
        return self * (1 / other)

    def __rtruediv__(self, other: Any) -> "Jet":
        inverse = 1 / self.value
        return self.chain(inverse, -(inverse**2), 2 * inverse**3) * other

    def __neg__(self) -> "Jet":
        return self.linear(jnp.negative)

    def __sub__(self, other: Any) -> "Jet":
        return self + -other

    def __rsub__(self, other: Any) -> "Jet":
        return -self + other


Value = jax.Array | Jet


def _over_slots(left: jax.Array, right: jax.Array) -> jax.Array:
    return short_dot(left, right, -left.ndim)


def value_of(x: Value) -> jax.Array:
    return x.value if isinstance(x, Jet) else x


def common_slots(jets: list[Jet]) -> list[Jet]:
    """The jets as they are if their gradient slots mean the same, else all with the widest one's."""
    if all(jets[0]._same_slots(jet) for jet in jets):
        return jets
    if listed := next((jet for jet in jets if jet.sparsity is Sparsity.NEIGHBOURS), None):
        assert all(jet.sparsity in BY_ROW and jet.first_electron == listed.first_electron for jet in jets)

        def widened(jet: Jet) -> Jet:
            slots = [(0, len(listed.gradient) - len(jet.gradient))] + [(0, 0)] * len(jet.shape)
            return replace(
                listed, value=jet.value, gradient=jnp.pad(jet.gradient, slots), laplacian=jet.laplacian
            )

        return [*map(widened, jets)]
    return [jet.dense() for jet in jets]
