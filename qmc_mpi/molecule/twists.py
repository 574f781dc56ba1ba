"""A grid of twists, without those that symmetry makes equal to an earlier one."""

from itertools import product

import numpy as np

from qmc_mpi.molecule.molecule import Molecule

_SYMMETRY_TOLERANCE = 1e-4  # bohr

Twist = tuple[float, ...]


def distinct_twists(molecule: Molecule, grid: tuple[int, ...]) -> dict[Twist, float]:
    """With their weights. The grid passes through the cell's own twist."""
    assert molecule.cell is not None
    rotations, weights, owners = _rotations(molecule), dict[Twist, float](), dict[bytes, Twist]()
    for place in product(*map(range, grid)):
        fractions = np.divide(place, grid) + molecule.cell.twist
        twist = tuple((fractions - np.ceil(fractions - 0.5)).round(12).tolist())
        if _key(fractions) not in owners:
            # Time reversal gives the opposite twist the same energy.
            owners |= {_key(sign * fractions @ each): twist for each in rotations for sign in (1, -1)}
        owner = owners[_key(fractions)]
        weights[owner] = weights.get(owner, 0) + 1 / int(np.prod(grid))
    return weights


def _key(twist: np.ndarray) -> bytes:
    return (np.rint(twist * 1e7).astype(np.int64) % 10**7).tobytes()


def _rotations(molecule: Molecule) -> np.ndarray:
    """Of the whole simulation cell, in fractions of its vectors."""
    import spglib

    assert molecule.cell is not None
    rows, tiled = np.array(molecule.cell.simulation.vectors), molecule.tiled_coordinates
    fractions = tiled @ np.linalg.inv(rows) if len(tiled) else np.zeros((1, 3))
    numbers = molecule.atomic_numbers * molecule.copies or (1,)
    found = spglib.get_symmetry((rows.tolist(), fractions.tolist(), [*numbers]), _SYMMETRY_TOLERANCE)
    return np.unique(found["rotations"], axis=0) if found else np.eye(3)[None]
