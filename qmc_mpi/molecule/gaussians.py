"""Molecular orbitals in a Gaussian basis, evaluated in JAX."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class GaussianOrbitals(NamedTuple):
    """Occupied orbitals over Cartesian functions x^a y^b z^c Σ_p contraction[p] exp(-exponents[p] r²)."""

    primitive_atoms: np.ndarray  # (primitive,), the nucleus that each sits on
    exponents: np.ndarray  # (primitive,), 1/bohr²
    contraction: np.ndarray  # (primitive, function)
    function_atoms: np.ndarray  # (function,)
    powers: np.ndarray  # (function, 3): a, b, c
    up: np.ndarray  # (function, n_up)
    down: np.ndarray  # (function, n_down)

    def basis_values(self, nuclei: jax.Array, electrons: jax.Array) -> jax.Array:
        """Nuclear positions (M, 3) and electrons (n, 3) -> (n, function)."""
        dtype = electrons.dtype
        vectors = electrons[:, None] - nuclei
        squares = (vectors**2).sum(-1)[:, self.primitive_atoms]
        values = jnp.exp(-self.exponents.astype(dtype) * squares) @ self.contraction.astype(dtype)
        for axis in range(3):
            coordinate = vectors[:, self.function_atoms, axis]
            for power in range(self.powers.max()):
                values *= jnp.where(self.powers[:, axis] > power, coordinate, 1)
        return values

    def values(self, nuclei: jax.Array, electrons: jax.Array) -> jax.Array:
        """(n, 3) -> (n, orbital): the up orbitals and then the down ones, whatever the electron's spin."""
        basis = self.basis_values(nuclei, electrons)
        return basis @ jnp.hstack([self.up, self.down]).astype(basis.dtype)

    def matrix(self, nuclei: jax.Array, electrons: jax.Array) -> jax.Array:
        """(N, 3), up spins first -> the block-diagonal Slater matrix (electron, orbital)."""
        is_up = np.arange(len(electrons)) < self.up.shape[1]
        return jnp.where(is_up[:, None] == is_up, self.values(nuclei, electrons), 0)
