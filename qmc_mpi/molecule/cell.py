"""The periodic cell of a crystal or an electron gas, and the wavevectors that its twist allows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from qmc_mpi.molecule.lattice import Lattice

Matrix = tuple[tuple[int, ...], ...]
IDENTITY: Matrix = ((1, 0, 0), (0, 1, 0), (0, 0, 1))
# Bohr. Plane waves describe what lies farther from an atom.
_LONGEST_REACH = 3.0


@dataclass(frozen=True)
class Cell:
    """The atoms repeat with the primitive lattice, and the electrons with the simulation's."""

    primitive: Lattice
    supercell: Matrix = IDENTITY  # each of the simulation's vectors, in terms of the primitive ones
    twist: tuple[float, ...] = (0.0, 0.0, 0.0)  # fractions of the simulation's reciprocal vectors
    rs: float | None = None  # bohr, of an electron gas

    @classmethod
    def of_gas(cls, rs: float, electrons: int, twist: tuple[float, ...]) -> Self:
        return cls(Lattice.of(rs * (4 * np.pi * electrons / 3) ** (1 / 3) * np.eye(3)), IDENTITY, twist, rs)

    @cached_property
    def simulation(self) -> Lattice:
        return Lattice.of(np.array(self.supercell) @ self.primitive.vectors)

    @property
    def copies(self) -> int:
        """Of the primitive cell in the simulation's."""
        return abs(round(np.linalg.det(self.supercell)))

    @property
    def is_real(self) -> bool:
        """Whether ψ can be: it then keeps or flips its sign when an electron moves by a lattice vector."""
        return not any(2 * each % 1 for each in self.twist)

    @property
    def has_phases(self) -> bool:
        """Whether any orbital has a wavevector."""
        return bool(self.rs or self.copies > 1 or any(each % 1 for each in self.twist))

    @property
    def scale(self) -> float:
        """Bohr: the length in which a network sees distances."""
        return self.rs or 1.0

    @property
    def atomic_reach(self) -> float:
        """Bohr. An atom's functions end here, so that no electron is within reach of two of its images."""
        return min(self.primitive.inner_radius, _LONGEST_REACH)

    def wavevectors(self, waves: np.ndarray) -> np.ndarray:
        """From whole multiples (..., 3) of the simulation's reciprocal vectors, with the twist added."""
        return (waves + np.array(self.twist)) @ self.simulation.reciprocal.vectors

    def lowest_waves(self, count: int) -> np.ndarray:
        """(count, 3), for `wavevectors`: shortest first, and opposite ones side by side."""
        reciprocal, twist = self.simulation.reciprocal, self.wavevectors(np.zeros(3))
        points = reciprocal.points(reciprocal.radius_for(count), -twist)
        waves = np.rint(points @ np.linalg.inv(reciprocal.vectors))
        fractions = waves + self.twist
        one_way = fractions * np.where(np.sign(fractions) @ [4, 2, 1] < 0, -1, 1)[:, None]
        lengths = np.linalg.norm(points + twist, axis=1).round(9)
        return waves[np.lexsort([*one_way.T, lengths])[:count]]

    def zone_waves(self) -> np.ndarray:
        """(copy, 3): the shortest of those that no primitive reciprocal vector turns into one another."""
        count = self.copies
        while True:
            waves = self.lowest_waves(count)
            classes = np.rint(waves @ np.linalg.inv(self.supercell).T * self.copies) % self.copies
            firsts = np.unique(classes, axis=0, return_index=True)[1]
            if len(firsts) == self.copies:
                return waves[np.sort(firsts)]
            count *= 2

    def free_waves(self, count: int) -> np.ndarray:
        """Those of so many electrons of one spin: the lowest in a gas, and whole bands in a crystal."""
        return self.lowest_waves(count) if self.rs else np.resize(self.zone_waves(), (count, 3))

    def translations(self) -> np.ndarray:
        """(copy, 3): where the primitive cells lie in the simulation's."""
        points = self.primitive.points(self.simulation.outer_radius)
        classes = np.rint(points @ np.linalg.inv(self.simulation.vectors) * self.copies) % self.copies
        return points[np.sort(np.unique(classes, axis=0, return_index=True)[1])]
