"""An array with its gradient and Laplacian in the electrons' coordinates, and its arithmetic."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi.fusion import short_dot, short_sum  # noqa: F401 (short_sum is imported from here too)


class Sparsity(Enum):
    """Which coordinates an entry depends on, and so which gradient slots are stored."""

    ELECTRON = auto()  # entry [i, ...] depends on r_i alone: 3 slots, d/dr_i
    PAIR = auto()  # entry [i, j, ...] depends on r_i - r_j alone: 3 slots, d/dr_i = -d/dr_j
    DENSE = auto()  # 3N slots, electron by electron


@dataclass(frozen=True)
class Jet:
    value: jax.Array
    gradient: jax.Array  # (slot, *value.shape)
    laplacian: jax.Array  # value.shape; summed over all 3N coordinates
    sparsity: Sparsity
    n_electrons: int
    first_electron: int = 0  # whose row comes first; read only when the sparsity is ELECTRON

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
        if self._same_slots(other):
            electrons_per_slot = 2 if self.sparsity is Sparsity.PAIR else 1
            return electrons_per_slot * _over_slots(self.gradient, other.gradient)
        for sparse, dense in ((self, other), (other, self)):
            if (sparse.sparsity, dense.sparsity) == (Sparsity.ELECTRON, Sparsity.DENSE):
                return _over_slots(sparse.gradient, dense._own_slots(sparse))
        return self.dense().gradient_dot(other.dense())

    def dense(self) -> "Jet":
        """The same jet with all 3N slots written out."""
        if self.sparsity is Sparsity.DENSE:
            return self
        identity = np.eye(self.n_electrons, dtype=self.value.dtype)
        if self.sparsity is Sparsity.ELECTRON:
            signs = identity[:, self.first_electron : self.first_electron + self.shape[0]]
        else:
            signs = identity[:, :, None] - identity[:, None, :]
        signs = signs.reshape(signs.shape + (1,) * (self.gradient.ndim - signs.ndim))
        gradient = (signs[:, None] * self.gradient).reshape(-1, *self.shape)
        return replace(self, gradient=gradient, sparsity=Sparsity.DENSE, first_electron=0)

    def _same_slots(self, other: "Jet") -> bool:
        if self.sparsity is other.sparsity is Sparsity.ELECTRON:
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
    """The jets as they are if their gradient slots mean the same, else all dense."""
    if all(jets[0]._same_slots(jet) for jet in jets):
        return jets
    return [jet.dense() for jet in jets]
