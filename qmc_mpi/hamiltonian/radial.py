"""The radial functions of a molecule's pseudopotentials, in hartree."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi import jets
from qmc_mpi.molecule import Nuclei
from qmc_mpi.molecule.lattice import Lattice
from qmc_mpi.molecule.molecule import Molecule

_NEGLIGIBLE = 1e-7


class Radial:
    """Sums of terms r^(n - 2) exp(-αr²), for some atoms and channels."""

    def __init__(self, molecule: Molecule, is_wanted: Callable[[int], bool]) -> None:
        tables = [*map(molecule.pseudopotential_of, molecule.symbols)]
        # The terms of a fit to a table cancel beyond float32's reach.
        self._is_fit = any(table.fit_of for table in tables if table)
        by_atom = [[x for x in table.terms if is_wanted(x.channel)] if table else [] for table in tables]
        self.atoms = np.flatnonzero([*map(len, by_atom)])
        if molecule.cell:
            # Each image of an atom is a row of its own. They count from the one nearest to the electron.
            images = [_images(molecule.cell.primitive, by_atom[atom]) for atom in self.atoms]
            self.atoms = np.repeat(self.atoms, np.array([*map(len, images)], int))
            self._shifts = np.vstack([np.zeros((0, 3)), *images])
        # (atom, term, field), filled up with terms whose coefficient is 0.
        table = np.tile([0.0, 2.0, 1.0, 0.0], (len(self.atoms), max(map(len, by_atom)), 1))
        for row, atom in enumerate(self.atoms):
            table[row, : len(by_atom[atom])] = by_atom[atom]
        channels, self._powers, self._exponents, coefficients = np.moveaxis(table, -1, 0)
        channels = np.maximum(channels, 0)
        self.channels = int(channels.max(initial=0)) + 1
        self._coefficients = coefficients[..., None] * (channels[..., None] == np.arange(self.channels))

    def __call__(self, distances: jax.Array, row: Any = slice(None)) -> jax.Array:
        """(..., atom) -> (..., atom, channel). With a `row` of the atoms, without that axis."""
        dtype = jax.dtypes.canonicalize_dtype(np.float64) if self._is_fit else distances.dtype
        powers, exponents, coefficients = (
            jnp.asarray(array, dtype)[row] for array in (self._powers, self._exponents, self._coefficients)
        )
        r = distances[..., None].astype(dtype)
        terms = jnp.exp((powers - 2) * jnp.log(r) - exponents * r**2)[..., None] * coefficients
        return terms.sum(-2).astype(distances.dtype)

    def distances(self, nuclei: Nuclei, electrons: jax.Array) -> jax.Array:
        """(N, 3) -> (N, atom)."""
        vectors = jets.value_of(jets.electron_nucleus(electrons, nuclei.positions[self.atoms]))
        if nuclei.cell:
            vectors -= nuclei.cell.primitive.nearest_points(vectors, jnp) + self._shifts.astype(vectors.dtype)
        return jnp.linalg.norm(vectors, axis=-1)

    def centre(self, nuclei: Nuclei, place: jax.Array, row: Any) -> jax.Array:
        """Of that row's atom, as an electron at `place` sees it."""
        own = jnp.asarray(nuclei.positions)[jnp.asarray(self.atoms)[row]]
        if nuclei.cell is None:
            return own
        return (
            own
            + nuclei.cell.primitive.nearest_points(place - own, jnp)
            + jnp.asarray(self._shifts, own.dtype)[row]
        )


def _images(lattice: Lattice, terms: list[Any]) -> np.ndarray:
    """The lattice vectors that can bring an atom within these terms' range."""
    radii = np.linspace(0.05, 30, 600)
    sizes = sum(abs(c) * radii ** (n - 2) * np.exp(-a * radii**2) for _, n, a, c in terms)
    reach = radii[sizes > _NEGLIGIBLE].max(initial=0)
    return lattice.points(0 if reach <= lattice.inner_radius else reach + min(reach, lattice.outer_radius))
