"""A molecule's bonds and angles, and the directions in which its shape can change."""

from itertools import combinations

import numpy as np
from scipy.linalg import null_space
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist

from qmc_mpi.molecule.elements import LONGEST_BOND, covalent_radius
from qmc_mpi.molecule.geometry import BOHR_IN_ANGSTROM
from qmc_mpi.molecule.molecule import Molecule

# Of the largest rigid motion. A molecule that is nearly straight bends where it would otherwise turn.
_STRAIGHT = 0.02


def bonds_and_angles(molecule: Molecule) -> list[tuple[int, ...]]:
    """Pairs and then triples of atoms, from 0. Fragments are joined by their closest contacts."""
    radii = np.array([covalent_radius(symbol) for symbol in molecule.symbols]) / BOHR_IN_ANGSTROM
    stretches = cdist(molecule.coordinates, molecule.coordinates) / (radii[:, None] + radii)
    joined = (stretches < LONGEST_BOND) | (minimum_spanning_tree(stretches).toarray() > 0)
    joined, atoms = joined | joined.T, range(len(radii))
    pairs = list(combinations(atoms, 2))
    angles = [
        (a, top, b) for top in atoms for a, b in pairs if top not in (a, b) and joined[top, [a, b]].all()
    ]
    return [*(pair for pair in pairs if joined[pair]), *angles]


def measured(internals: list[tuple[int, ...]], coordinates: np.ndarray) -> np.ndarray:
    """In bohr and degrees."""

    def of(atoms: tuple[int, ...]) -> float:
        points = coordinates.reshape(-1, 3)[list(atoms)]
        one, other = points[0] - points[1], points[-1] - points[1]
        angle = np.degrees(np.arctan2(np.linalg.norm(np.cross(one, other)), one @ other))
        return float(np.linalg.norm(one) if len(atoms) == 2 else angle)

    return np.array([*map(of, internals)])


def deformations(coordinates: np.ndarray) -> np.ndarray:
    """(3M, n): an orthonormal basis of the motions that neither shift nor turn it."""
    centred = coordinates.reshape(-1, 3) - coordinates.reshape(-1, 3).mean(0)
    shifts = np.tile(np.eye(3), len(centred)) / np.sqrt(len(centred))
    turns = np.cross(np.eye(3)[:, None], centred).reshape(3, -1) / np.linalg.norm(centred)
    return null_space(np.vstack([shifts, turns]), _STRAIGHT)
