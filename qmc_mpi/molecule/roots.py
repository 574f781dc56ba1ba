"""The lowest states of a small configuration interaction, from which a run of several states starts."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from qmc_mpi.molecule.gaussians import GaussianOrbitals
from qmc_mpi.molecule.spin_projection import StartingState

# Hartree. Roots as close as this are one level.
_DEGENERATE = 2e-5


def levels(energies: np.ndarray) -> np.ndarray:
    """The number of each one's level, for ascending energies."""
    return np.cumsum(np.diff(energies, prepend=energies[:1]) > _DEGENERATE)


def with_whole_levels(energies: np.ndarray, count: int) -> int:
    """The fewest, from `count` on, that split no level."""
    numbers = levels(energies)
    return int((numbers <= numbers[:count].max(initial=-1)).sum())


class Expansion(NamedTuple):
    """One root's leading determinants, the largest first."""

    orbitals: np.ndarray  # (PySCF's function, orbital)
    coefficients: np.ndarray  # (determinant,)
    picks: np.ndarray  # (determinant, N): each electron's orbital, the up spins first

    def halved(self) -> Self:
        """Of a singlet: what gives it when the same is added with all spins flipped."""
        ups, downs = (map(tuple, each) for each in np.hsplit(self.picks, 2))
        shares = np.array([(up < down) + (up == down) / 2 for up, down in zip(ups, downs, strict=True)])
        return self._replace(
            coefficients=(self.coefficients * shares)[shares > 0], picks=self.picks[shares > 0]
        )

    def compact(self) -> Self:
        """Without the orbitals that no determinant has."""
        used, picks = np.unique(self.picks, return_inverse=True)
        return self._replace(orbitals=self.orbitals[:, used], picks=picks.reshape(self.picks.shape))


class Roots(NamedTuple):
    """Lowest first, and to the end of the last level that the run needs."""

    orbitals: GaussianOrbitals  # those of all roots, as `up`
    coefficients: np.ndarray  # (root, determinant), filled up with zeros
    picks: np.ndarray  # (root, determinant, N)
    excitations: np.ndarray  # (root,), hartree
    ionization: float  # hartree
    rivals: int = 0  # further roots, so close above the last that their states may lie below its state

    @classmethod
    def of(
        cls,
        orbitals: GaussianOrbitals,
        found: Sequence[Expansion],
        energies: np.ndarray,
        ionization: float,
        margin: float,
    ) -> Self:
        """`orbitals` are those of all the expansions, side by side. `energies` go on past those."""
        most = max(len(each.picks) for each in found)
        firsts = np.cumsum([0, *(each.orbitals.shape[1] for each in found)])
        coefficients = [np.pad(each.coefficients, (0, most - len(each.picks))) for each in found]
        picks = [
            each.picks[np.arange(most) % len(each.picks)] + x for each, x in zip(found, firsts, strict=False)
        ]
        own, further = np.split(energies - energies[0], [len(found)])
        rivals = int((further < own[-1] + margin).sum())
        return cls(orbitals, np.array(coefficients), np.array(picks), own, ionization, rivals)

    def start(self, root: int, n_up: int, *, halved: bool = False) -> StartingState:
        count = np.count_nonzero(self.coefficients[root])
        own = Expansion(self.orbitals.up, self.coefficients[root, :count], self.picks[root, :count]).compact()
        own = own.halved() if halved else own
        orbitals = self.orbitals._replace(up=own.orbitals)
        return StartingState.of_determinants(orbitals, own.coefficients, own.picks, n_up)
