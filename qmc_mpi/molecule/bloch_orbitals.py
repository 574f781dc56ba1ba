"""Hartree-Fock's orbitals in a cell, evaluated in JAX: Bloch sums of Gaussians, or a gas's plane waves."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi.molecule.cell import Cell
from qmc_mpi.molecule.gaussians import GaussianOrbitals
from qmc_mpi.molecule.lattice import Lattice

# A Gaussian is left out where it has fallen below exp(-this).
_LAST_EXPONENT = 12.0


class BlochOrbitals(NamedTuple):
    """At a real twist, each orbital is the real part of its Bloch function."""

    primitive_atoms: np.ndarray
    exponents: np.ndarray
    contraction: np.ndarray
    function_atoms: np.ndarray
    powers: np.ndarray
    # As the five above, those of `GaussianOrbitals`; but the imaginary parts lie below the real ones.
    # A gas has no Gaussians, and one function: the plane wave itself.
    up: np.ndarray
    down: np.ndarray
    lattice: np.ndarray  # (3, 3), the primitive one
    images: np.ndarray  # (image, 3): the lattice vectors of the sum
    waves: np.ndarray  # (orbital, 3), as `Cell.wavevectors` takes them
    wavevectors: np.ndarray
    is_real: np.ndarray

    @classmethod
    def of(cls, gaussians: GaussianOrbitals, cell: Cell, waves: np.ndarray, nuclei: np.ndarray) -> Self:
        """`gaussians` have complex coefficients."""
        lattice, images = cell.primitive, np.zeros((1, 3))
        if len(nuclei):
            reach = np.sqrt(_LAST_EXPONENT / gaussians.exponents.min()) + lattice.outer_radius
            images = np.unique(np.vstack([lattice.points(reach, -x) for x in nuclei]).round(12), axis=0)
        up, down = (np.vstack([x.real, x.imag]) for x in (gaussians.up, gaussians.down))
        rest = np.array(lattice.vectors), images, waves, cell.wavevectors(waves), np.array(cell.is_real)
        return cls(*gaussians[:5], up, down, *rest)

    def periodic_parts(self, nuclei: jax.Array, electrons: jax.Array) -> jax.Array:
        """(n, 3) -> (n, orbital): each Bloch function over its exp(ik·r), the up ones first."""
        dtype = electrons.dtype
        real, imaginary = jnp.split(jnp.hstack([self.up, self.down]).astype(dtype), 2)
        if not len(self.function_atoms):
            return jnp.broadcast_to(real + 1j * imaginary, (len(electrons), real.shape[1]))
        inside = electrons - Lattice.of(self.lattice).nearest_points(electrons, jnp)
        places = (inside[:, None] - self.images.astype(dtype)).reshape(-1, 3)
        gaussians: Any = GaussianOrbitals(*self[:7])
        basis = gaussians.basis_values(nuclei, places).reshape(len(electrons), len(self.images), -1)
        angles = self.images @ self.wavevectors.T
        cosines, sines = (jnp.einsum("ntf,tj->nfj", basis, x(angles).astype(dtype)) for x in (np.cos, np.sin))
        sums = ((cosines + 1j * sines) * (real + 1j * imaginary)).sum(1)
        return sums * jnp.exp(-1j * (inside @ self.wavevectors.T.astype(dtype)))

    def values(self, nuclei: jax.Array, electrons: jax.Array) -> jax.Array:
        phases = jnp.exp(1j * (electrons @ self.wavevectors.T.astype(electrons.dtype)))
        found = self.periodic_parts(nuclei, electrons) * phases
        return found.real if self.is_real else found
