"""Turns a geometry to lie as a neighbour does, since a network knows its molecule in one orientation only.

`axes` is an orthogonal (3, 3) matrix, which takes the input's row vectors to the network's. It may reflect,
which changes no energy. None stands for the input's own axes.
"""

import numpy as np

from qmc_mpi.molecule.molecule import Molecule

# Bohr². It settles what the nuclei leave open, such as a turn about a straight molecule's axis.
_INERTIA = 1e-6


def aligning_axes(
    molecule: Molecule, target: np.ndarray, previous: np.ndarray | None = None
) -> np.ndarray | None:
    """Those that bring the nuclei closest to `target` (M, 3), heavy ones first (Kabsch's method)."""
    weights = np.array(molecule.atomic_numbers) / sum(molecule.atomic_numbers)
    here, there = (x - weights @ x for x in (molecule.centred_coordinates, target))
    overlap = (weights[:, None] * here).T @ there + _INERTIA * (np.eye(3) if previous is None else previous)
    left, _, right = np.linalg.svd(overlap)
    return None if np.allclose(left @ right, np.eye(3), rtol=0, atol=1e-7) else left @ right


def to_network(vectors: np.ndarray, axes: np.ndarray | None) -> np.ndarray:
    return vectors if axes is None else vectors @ axes


def to_input(vectors: np.ndarray, axes: np.ndarray | None) -> np.ndarray:
    return vectors if axes is None else vectors @ axes.T


def turned(molecule: Molecule, axes: np.ndarray | None) -> Molecule:
    return molecule if axes is None else molecule.at(molecule.centred_coordinates @ axes)


def share_of_reach(before: Molecule, after: Molecule, reach: float | None) -> float:
    """The farthest that a nucleus has moved as seen from another, once aligned, over `reach` in bohr."""
    if reach is None:
        return 0.0
    old = before.centred_coordinates
    shifts = to_network(after.centred_coordinates, aligning_axes(after, old)) - old
    return float(np.linalg.norm(shifts[:, None] - shifts, axis=-1).max() / reach)
