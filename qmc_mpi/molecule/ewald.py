"""Ewald's sum, in hartree, for NumPy's arrays or JAX's. Every charge comes with a neutralising background."""

import math
from typing import Any

import numpy as np
from scipy import special

from qmc_mpi.molecule.lattice import Lattice

# Times the cube root of the volume. The two sums then cost about the same.
_SPLITTING = 3.2
USUAL_DEPTH, FULL_DEPTH = 4.2, 6.0


class Ewald:
    def __init__(
        self,
        lattice: Lattice,
        depth: float = FULL_DEPTH,
        splitting: float | None = None,
        xp: Any = np,
        erfc: Any = special.erfc,
    ) -> None:
        """Both sums end where their terms have fallen to exp(-depth²)."""
        self._lattice, self._xp, self._erfc = lattice, xp, erfc
        self._splitting = kappa = splitting or _SPLITTING / lattice.volume ** (1 / 3)
        self._images = lattice.points(depth / kappa + lattice.outer_radius)
        self._waves = lattice.waves(2 * depth * kappa)
        squares = (self._waves**2).sum(1)
        self._weights = 8 * np.pi / lattice.volume * np.exp(-squares / (4 * kappa**2)) / squares
        self._background = -math.pi / (kappa**2 * lattice.volume)
        distances = np.linalg.norm(self._images[1:], axis=1)
        self._own = float((special.erfc(kappa * distances) / distances).sum()) - 2 * kappa / math.pi**0.5

    @property
    def madelung(self) -> float:
        """The energy of one unit charge with its own images."""
        return float(self.energy(np.zeros((1, 3)), np.ones(1)))

    def energy(self, positions: Any, charges: Any) -> Any:
        """Of charges (n,) at (n, 3), with one another and with their own images."""
        first, second = np.triu_indices(len(positions), 1)
        pairs = charges[first] * charges[second] @ self._near(positions[first] - positions[second])
        far = self._far(*[self._density(positions, charges)] * 2)
        return pairs + (far + self._own * (charges @ charges) + self._background * charges.sum() ** 2) / 2

    def between(self, positions: Any, charges: Any, others: Any, their_charges: Any) -> Any:
        """Of one set of charges with another."""
        far = self._far(self._density(positions, charges), self._density(others, their_charges))
        near = charges @ self._near(positions[:, None] - others) @ their_charges
        return near + far + self._background * charges.sum() * their_charges.sum()

    def _near(self, vectors: Any) -> Any:
        vectors = vectors - self._lattice.nearest_points(vectors, self._xp)
        images = self._images.astype(vectors.dtype)
        distances = self._xp.sqrt(sum((vectors[..., x, None] - images[:, x]) ** 2 for x in range(3)))
        return (self._erfc(self._splitting * distances) / distances).sum(-1)

    def _density(self, positions: Any, charges: Any) -> tuple[Any, Any]:
        angles = positions @ self._waves.T.astype(positions.dtype)
        return charges @ self._xp.cos(angles), charges @ self._xp.sin(angles)

    def _far(self, one: tuple[Any, Any], other: tuple[Any, Any]) -> Any:
        return (one[0] * other[0] + one[1] * other[1]) @ self._weights.astype(one[0].dtype)
