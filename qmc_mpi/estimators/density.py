"""The electron density, as counts in the cubes of a grid."""

from typing import NamedTuple, Self

import numpy as np

from qmc_mpi.config.settings import EvaluateSettings
from qmc_mpi.errors import InputError
from qmc_mpi.molecule.molecule import Molecule

MOST_VOXELS = 20_000_000


class Grid(NamedTuple):
    first: np.ndarray  # (3,), bohr from the centroid: the first voxel's centre
    spacing: float  # bohr
    shape: tuple[int, ...]

    @classmethod
    def around(cls, molecule: Molecule, settings: EvaluateSettings) -> Self:
        low, high = molecule.centred_coordinates.min(0), molecule.centred_coordinates.max(0)
        spacing = settings.density_spacing
        # An odd count puts a lone nucleus, or a plane of symmetry, at the voxels' centres.
        half = np.ceil(((high - low) / 2 + settings.density_margin) / spacing)
        if (voxels := np.prod(2 * half + 1)) > MOST_VOXELS:
            raise InputError(
                f"the density's grid would have {voxels:.3g} points, past the limit of {MOST_VOXELS:,}. "
                "Raise evaluate.density_spacing, or lower evaluate.density_margin."
            )
        return cls((low + high) / 2 - half * spacing, spacing, tuple(int(x) for x in 2 * half + 1))

    def tally(self, counts: np.ndarray, positions: np.ndarray) -> int:
        """Adds positions (..., 3) to `counts`, and returns how many were inside. Non-finite ones are not."""
        places = np.rint((positions.reshape(-1, 3) - self.first) / self.spacing)
        inside = places[((places >= 0) & (places < self.shape)).all(1)]
        np.add.at(counts, tuple(inside.astype(int).T), 1)
        return len(inside)


class Density(NamedTuple):
    origin: np.ndarray  # (3,), bohr in the input's frame: the first voxel's centre
    spacing: float
    values: np.ndarray  # (x, y, z): each voxel's mean, in electrons per bohr³

    @classmethod
    def of(cls, grid: Grid, counts: np.ndarray, samples: float, molecule: Molecule) -> Self:
        origin = grid.first + np.mean(molecule.coordinates, 0)
        return cls(origin, grid.spacing, counts / (samples * grid.spacing**3))
