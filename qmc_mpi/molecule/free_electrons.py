"""Hartree-Fock for the electron gas, whose orbitals are plane waves."""

import numpy as np
from scipy.spatial.distance import pdist

from qmc_mpi.molecule.bloch_orbitals import BlochOrbitals
from qmc_mpi.molecule.cell import Cell
from qmc_mpi.molecule.ewald import Ewald
from qmc_mpi.molecule.gaussians import GaussianOrbitals


def plane_waves(cell: Cell, n_up: int, n_down: int) -> tuple[float, BlochOrbitals]:
    """The energy in hartree, and the orbitals."""
    waves = [cell.lowest_waves(n_up)[:count] for count in (n_up, n_down)]
    by_spin = [*map(cell.wavevectors, waves)]
    energy = (n_up + n_down) * Ewald(cell.simulation).madelung
    for own in by_spin:
        energy += (own**2).sum() / 2 - 4 * np.pi / cell.simulation.volume * (1 / pdist(own) ** 2).sum()

    def coefficients(own: np.ndarray) -> np.ndarray:
        """At a real twist, the second of two opposite waves gives the sine."""
        is_second = np.tril(np.isclose(own[:, None], -own).all(-1), -1).any(1)
        return np.where(is_second & cell.is_real, -1j, 1)[None]

    none = np.zeros(0, np.int32)
    blank = none, np.zeros(0), np.zeros((0, 0)), none, np.zeros((0, 3), np.int32)
    gaussians = GaussianOrbitals(*blank, *map(coefficients, by_spin))
    return float(energy), BlochOrbitals.of(gaussians, cell, np.vstack(waves), np.zeros((0, 3)))
