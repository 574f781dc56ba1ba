"""Changes the length of one bond."""

import math
from dataclasses import replace

import numpy as np

from qmc_mpi.molecule.elements import covalent_radius
from qmc_mpi.molecule.geometry import BOHR_IN_ANGSTROM
from qmc_mpi.molecule.molecule import Molecule

# Times the sum of the covalent radii.
_LONGEST_BOND = 1.25


def moving_atoms(molecule: Molecule, fixed: int, moved: int) -> list[int]:
    """`moved` and all that hangs on it; in a ring, that atom alone. Atoms count from 0."""

    def are_bonded(i: int, j: int) -> bool:
        radii = covalent_radius(molecule.symbols[i]) + covalent_radius(molecule.symbols[j])
        distance = math.dist(molecule.coordinates[i], molecule.coordinates[j]) * BOHR_IN_ANGSTROM
        return {i, j} != {fixed, moved} and distance < _LONGEST_BOND * radii

    fragment = [moved]
    for atom in fragment:
        fragment += [x for x in range(len(molecule.symbols)) if x not in fragment and are_bonded(atom, x)]
    return [moved] if fixed in fragment else sorted(fragment)


def with_bond_length(molecule: Molecule, fixed: int, moved: int, length: float) -> Molecule:
    """`length` is in bohr."""
    coordinates = np.array(molecule.coordinates)
    bond = coordinates[moved] - coordinates[fixed]
    coordinates[moving_atoms(molecule, fixed, moved)] += length * (bond / np.linalg.norm(bond)) - bond
    return replace(molecule, coordinates=tuple((x, y, z) for x, y, z in coordinates.tolist()))
