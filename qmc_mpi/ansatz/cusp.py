"""The electron-nucleus cusp: the network sees distances with no slope at 0, and a factor has all of it."""

import numpy as np

from qmc_mpi import jets
from qmc_mpi.ansatz.periodic import fading, shortest
from qmc_mpi.jets import Value
from qmc_mpi.molecule import Nuclei
from qmc_mpi.molecule.molecule import Molecule


def rounded_distances(distances: Value, nuclei: Nuclei) -> Value:
    """r + exp(-Zr)/Z, (N, M, 1). With the factor below, exp(-Z × this) is hydrogen's orbital again."""
    return distances + _peaks(distances, nuclei) / nuclei.charges[:, None]


def cusp_shares(molecule: Molecule) -> np.ndarray | None:
    """(M, 1): the part of each -Z/r that a pseudopotential leaves. None if there is no pseudopotential."""
    shares = np.divide(molecule.cusp_charges, molecule.valence_charges)[:, None]
    return shares if molecule.pseudopotentials else None


def log_cusp_factors(electrons: Value, nuclei: Nuclei, shares: np.ndarray | None = None) -> Value:
    """Each electron's Σ_I exp(-Z_I r_iI), (N, 1). Its slope at a nucleus is Kato's -Z."""
    vectors, cell = jets.electron_nucleus(electrons, nuclei.positions), nuclei.cell
    distances = jets.norm(shortest(cell.primitive, vectors) if cell else vectors)
    peaks = _peaks(distances, nuclei) * fading(cell, distances) if cell else _peaks(distances, nuclei)
    if shares is not None:
        peaks = peaks * shares.astype(jets.value_of(peaks).dtype)
    return jets.per_feature(lambda array: array.sum(1), peaks)


def _peaks(distances: Value, nuclei: Nuclei) -> Value:
    return jets.exp(distances * -nuclei.charges[:, None])
