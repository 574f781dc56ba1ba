"""A lattice, its points and its waves. Lengths are in bohr."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

Vectors = tuple[tuple[float, ...], ...]
_GRID = 12  # points along each vector, in the search for the place that is farthest from the lattice


@dataclass(frozen=True)
class Lattice:
    vectors: Vectors  # three rows

    @classmethod
    def of(cls, rows: ArrayLike) -> Self:
        return cls(tuple(map(tuple, np.asarray(rows, float).tolist())))

    @cached_property
    def reduced(self) -> np.ndarray:
        """The three shortest vectors that span it, so that nothing depends on how it was written."""
        from ase.geometry import minkowski_reduce

        return np.array(minkowski_reduce(self.vectors)[0])

    @cached_property
    def volume(self) -> float:
        return abs(float(np.linalg.det(self.vectors)))

    @cached_property
    def reciprocal(self) -> "Lattice":
        return Lattice.of(2 * np.pi * np.linalg.inv(self.vectors).T)

    @cached_property
    def inner_radius(self) -> float:
        """Of the largest spheres round its points that do not overlap."""
        return float(np.linalg.norm(self.reduced, axis=1).min() / 2)

    @cached_property
    def outer_radius(self) -> float:
        """No place is farther than this from the nearest point."""
        places = np.array([*product(range(_GRID), repeat=3)]) / _GRID @ self.reduced
        between = np.linalg.norm(self.reduced) / _GRID / 2
        return float(np.linalg.norm(places - self.nearest_points(places), axis=1).max() + between)

    def points(self, radius: float, centre: ArrayLike = (0, 0, 0)) -> np.ndarray:
        """(point, 3): those within `radius` of the centre, nearest first."""
        inverse, middle = np.linalg.inv(self.reduced), np.asarray(centre, float)
        spans, fractions = radius * np.linalg.norm(inverse, axis=0), middle @ inverse
        axes = map(np.arange, np.floor(fractions - spans), np.ceil(fractions + spans) + 1)
        found = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, 3) @ self.reduced
        # Rounded, so that the last bits do not decide the order within a shell.
        distances = np.linalg.norm(found - middle, axis=1).round(9)
        order = np.argsort(distances, kind="stable")
        return found[order[distances[order] <= radius]]

    def radius_for(self, count: int) -> float:
        """Of a sphere that holds at least so many points, wherever its centre is."""
        return (3 * count * self.volume / (4 * np.pi)) ** (1 / 3) + self.outer_radius

    def waves(self, cutoff: float) -> np.ndarray:
        """(wave, 3): one of each pair ±G of reciprocal vectors up to this length, shortest first."""
        found = self.reciprocal.points(cutoff)
        whole = np.rint(found @ self.reduced.T / (2 * np.pi))
        return found[np.sign(whole) @ [4, 2, 1] > 0]

    def shells(self, least: int) -> tuple[np.ndarray, np.ndarray]:
        """The shortest `waves`, at least so many and in whole shells; and (wave, shell) weights for means."""
        waves = self.waves(self.reciprocal.radius_for(2 * least + 1))
        lengths = np.linalg.norm(waves, axis=1)
        numbers = np.cumsum(np.diff(lengths, prepend=lengths[0]) > 1e-5 * lengths)
        members = numbers[numbers <= numbers[least - 1], None] == np.arange(numbers[least - 1] + 1)
        return waves[: len(members)], members / members.sum(0)

    def distances(self, places: np.ndarray) -> np.ndarray:
        """(n, 3) -> (n, n): from each place to the nearest image of each."""
        vectors = places[:, None] - places
        return np.linalg.norm(vectors - self.nearest_points(vectors), axis=-1)

    def nearest_points(self, places: Any, xp: Any = np) -> Any:
        """(..., 3) -> the point that is nearest to each, in their precision. `xp` is NumPy or JAX's."""
        rows = self.reduced.astype(places.dtype)
        rough = xp.round(places @ np.linalg.inv(self.reduced).astype(places.dtype)) @ rows
        if np.count_nonzero((self.reduced @ self.reduced.T).round(9)) == 3:
            return rough
        # In a skewed cell, a corner may lie nearer to a neighbour.
        others = np.array([*product((0, 1, -1), repeat=3)], places.dtype) @ rows
        gains = (places - rough) @ others.T - (others**2).sum(1) / 2
        return rough + xp.asarray(others)[gains.argmax(-1)]
