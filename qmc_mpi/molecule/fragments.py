"""The parts of a molecule that has come apart, and how its charge and spin are best shared among them."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.sparse.csgraph import connected_components

from qmc_mpi.molecule.elements import covalent_radius
from qmc_mpi.molecule.geometry import BOHR_IN_ANGSTROM
from qmc_mpi.molecule.molecule import Molecule

# Times the sum of the covalent radii.
_BROKEN_BOND = 1.4

# A fragment's charge, and its up electrons less its down ones.
Share = tuple[int, int]


def fragments(molecule: Molecule, longest_bond: float = _BROKEN_BOND) -> list[list[int]]:
    """The atoms of each, counted from 0."""
    positions = molecule.centred_coordinates * BOHR_IN_ANGSTROM
    radii = np.array([covalent_radius(symbol) for symbol in molecule.symbols])
    distances = np.linalg.norm(positions[:, None] - positions, axis=-1)
    count, labels = connected_components(distances < longest_bond * (radii[:, None] + radii))
    return [np.flatnonzero(labels == label).tolist() for label in range(count)]


def lowest_sharing(energies: Sequence[Mapping[Share, float]], total: Share) -> list[Share] | None:
    """One share of each fragment, which add up to `total`. Among equals, neighbours' spins alternate."""
    best: dict[Share, tuple[float, list[Share]]] = {(0, 0): (0.0, [])}
    for choices in energies:
        reached: dict[Share, tuple[float, list[Share]]] = {}
        for (charge, spin), (so_far, shares) in best.items():
            for share, energy in choices.items():
                is_parallel = bool(shares) and shares[-1][1] * share[1] > 0
                way = (so_far + energy + 1e-6 * is_parallel, [*shares, share])
                place = (charge + share[0], spin + share[1])
                reached[place] = min(way, reached.get(place, way))
        best = reached
    return best[total][1] if total in best else None
