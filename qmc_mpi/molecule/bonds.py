"""Changes the length of one bond."""

import math

import numpy as np

from qmc_mpi.molecule.elements import ATOMIC_NUMBERS, LONGEST_BOND, covalent_radius
from qmc_mpi.molecule.geometry import BOHR_IN_ANGSTROM
from qmc_mpi.molecule.molecule import Molecule


def moving_atoms(molecule: Molecule, fixed: int, moved: int) -> list[int]:
    """`moved` and all that hangs on it; in a ring, that atom alone. Atoms count from 0."""

    def are_bonded(i: int, j: int) -> bool:
        radii = _reach(molecule.symbols[i]) + _reach(molecule.symbols[j])
        distance = math.dist(molecule.coordinates[i], molecule.coordinates[j]) * BOHR_IN_ANGSTROM
        return {i, j} != {fixed, moved} and distance < LONGEST_BOND * radii

    fragment = [moved]
    for atom in fragment:
        fragment += [x for x in range(len(molecule.symbols)) if x not in fragment and are_bonded(atom, x)]
    return [moved] if fixed in fragment else sorted(fragment)


def _reach(symbol: str) -> float:
    """Angstrom. A stored scan's points are made anew from this, so it must not change.

    Past calcium it is one value: a heavy metal's covalent radius would reach its ligands' other atoms.
    """
    return covalent_radius(symbol) if ATOMIC_NUMBERS[symbol] <= ATOMIC_NUMBERS["Ca"] else 1.3


def with_bond_length(molecule: Molecule, fixed: int, moved: int, length: float) -> Molecule:
    """`length` is in bohr."""
    coordinates = np.array(molecule.coordinates)
    bond = coordinates[moved] - coordinates[fixed]
    coordinates[moving_atoms(molecule, fixed, moved)] += length * (bond / np.linalg.norm(bond)) - bond
    return molecule.at(coordinates)
