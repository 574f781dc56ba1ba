"""A determinant with broken spin symmetry, as a few full determinants whose sum has one total spin.

Löwdin's projector is an integral over turns of all spins about one axis. Each turned determinant is a
full N × N one, with orbitals for both spins, as the networks' are. K points of Gauss-Jacobi quadrature
remove the next 2K - 1 multiplicities exactly.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy.special import roots_jacobi

from qmc_mpi.molecule.gaussians import GaussianOrbitals
from qmc_mpi.molecule.hartree_fock import HartreeFock

# Of S². Less than this is the polarisation of a core, which training settles at once.
_NOTABLE_CONTAMINATION = 0.02


def determinants_to_project(solution: HartreeFock) -> int:
    """How many make its spin pure, or 0 if it is so already."""
    spin = (solution.orbitals.up.shape[1] - solution.orbitals.down.shape[1]) / 2
    # About one for each broken pair, and each pair can add one to S.
    excess = solution.spin_squared - spin * (spin + 1)
    return 0 if excess < _NOTABLE_CONTAMINATION else math.ceil((math.ceil(excess) + 1) / 2)


class StartingState(NamedTuple):
    """What pretraining fits and samples: the sum of some determinants."""

    orbitals: GaussianOrbitals
    shares: np.ndarray  # (electron, determinant, orbital): how much of the orbital has that electron's spin
    picks: np.ndarray | None = None  # (determinant, orbital): which of `orbitals`, if not all in their order

    @classmethod
    def of(cls, solution: HartreeFock, most: int, *, projects: bool) -> Self:
        """With at most so many determinants."""
        n_up, n_down = (each.shape[1] for each in (solution.orbitals.up, solution.orbitals.down))
        spin, is_up = (n_up - n_down) / 2, np.arange(n_up + n_down) < n_up
        is_own_spin = is_up[:, None] == is_up
        if not projects or not (needed := determinants_to_project(solution)):
            return cls(solution.orbitals, is_own_spin[:, None].astype(np.float64))
        cosines, weights = roots_jacobi(min(most, needed), 0, 2 * spin)
        kept, turned = np.sqrt((1 + cosines) / 2)[:, None], np.sqrt((1 - cosines) / 2)[:, None]
        shares = np.where(is_own_spin[:, None], kept, turned * np.where(is_up, -1, 1)[:, None, None])
        weights = weights / kept[:, 0] ** (2 * spin)
        return cls(solution.orbitals, shares * (weights / weights.max())[:, None] ** (1 / len(is_up)))

    @classmethod
    def of_determinants(
        cls, orbitals: GaussianOrbitals, coefficients: np.ndarray, picks: np.ndarray, n_up: int
    ) -> Self:
        """Each is one of the up spins' orbitals times one of the down spins'."""
        is_up = np.arange(picks.shape[1]) < n_up
        sizes = np.abs(coefficients / coefficients[0])[:, None] ** (1 / len(is_up))
        shares = (is_up[:, None] == is_up)[:, None] * sizes
        shares[:, :, 0] *= np.sign(coefficients)
        return cls(orbitals, shares, picks)

    def for_network(self, determinants: int) -> np.ndarray:
        """`shares` for each of a network's determinants. They take turns, and copies split their weight."""
        n_electrons, count, _ = self.shares.shape
        chosen = np.arange(determinants) % count
        copies = np.bincount(chosen)
        return self.shares[:, chosen] * (copies.min() / copies[chosen])[:, None] ** (1 / n_electrons)
