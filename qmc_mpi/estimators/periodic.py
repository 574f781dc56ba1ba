"""The structure factor, the pair correlation function and the finite-size correction, as series by step."""

import math

import numpy as np

from qmc_mpi.molecule.molecule import Molecule

STRUCTURE_WAVES, PAIR_BINS = 60, 20


def structure_factors(molecule: Molecule, waves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From `density_waves` by step: each shell's |G| in 1/bohr, and S(G) as (step, shell)."""
    assert molecule.cell is not None
    vectors, means = molecule.cell.simulation.shells(STRUCTURE_WAVES)
    parts, whole = waves[:, :2], waves[:, :2].mean(0)
    # The Bragg peaks are the square of the whole run's mean, taken to first order in each step's.
    fluctuations = waves[:, 2] - (whole * (2 * parts - whole)).sum(1)
    return np.linalg.norm(vectors, axis=1) @ means, fluctuations @ means / molecule.n_electrons


def potential_corrections(molecule: Molecule, wavenumber: float, factors: np.ndarray) -> np.ndarray | None:
    """Hartree by step: the term at G = 0 that the Coulomb sum lacks (Chiesa and others, 2006).

    It takes S = 1 - exp(-cG²) through the lowest shell, whose `factors` these are.
    """
    assert molecule.cell is not None
    if (mean := factors.mean()) >= 1:
        return None
    curvatures = ((factors - mean) / (1 - mean) - math.log1p(-mean)) / wavenumber**2
    return 2 * np.pi * molecule.n_electrons / molecule.cell.simulation.volume * curvatures


def pair_correlations(molecule: Molecule, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From `pair_counts` by step: the bins' middles in bohr, and g(r) as (step, like or unlike, bin)."""
    assert molecule.cell is not None
    lattice, up, down = molecule.cell.simulation, molecule.n_up, molecule.n_down
    edges = np.linspace(0, lattice.inner_radius, PAIR_BINS + 1)
    shares = 4 * np.pi / 3 * np.diff(edges**3) / lattice.volume
    pairs = np.array([[(up**2 + down**2) / 2], [max(up * down, 1)]])
    return (edges[1:] + edges[:-1]) / 2, counts / (pairs * shares)
