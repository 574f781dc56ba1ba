"""From a geometry with a lattice, and the user's own word, to a crystal."""

import numpy as np

from qmc_mpi.errors import InputError
from qmc_mpi.molecule.cell import Cell, Matrix
from qmc_mpi.molecule.elements import covalent_radius
from qmc_mpi.molecule.geometry import BOHR_IN_ANGSTROM, WARNING, Stated
from qmc_mpi.molecule.interpretation import Interpretation
from qmc_mpi.molecule.lattice import Lattice, Vectors
from qmc_mpi.molecule.molecule import Molecule, electron_count

_SHORTEST_VECTOR = 0.5  # bohr
# Bohr. Layered crystals leave half as much between their sheets.
_WIDEST_GAP = 12.0
# Of the sum of two covalent radii. Only a pressure of terapascals, or the wrong unit, gives less.
_SHORTEST_BOND = 0.65


class CrystalInterpretation(Interpretation):
    def crystal(
        self,
        unit: str | None,
        charge: int | None,
        multiplicity: int | None,
        rows: Vectors | None,
        supercell: Matrix,
        twist: tuple[float, ...],
    ) -> Molecule:
        """`multiplicity` is the simulation cell's, and one that the input states is its own cell's."""
        geometry = self.geometry
        self.notes += geometry.notes
        if rows and geometry.lattice:
            self.notes.append("crystal.lattice overrides the input's cell. The atoms stay where they are.")
        unit = self._settled("unit", self._stated("unit"), unit) or "angstrom"
        if self._settled("charge", self._stated("charge"), charge):
            raise InputError("a crystal's cell must be neutral. Set molecule.charge=0.")
        lattice = Lattice.of(
            np.divide(rows or geometry.lattice or (), BOHR_IN_ANGSTROM if unit == "angstrom" else 1)
        )
        if not lattice.volume > _SHORTEST_VECTOR**3 or 2 * lattice.inner_radius < _SHORTEST_VECTOR:
            raise InputError("the lattice's three vectors enclose next to no volume. Correct them.")
        cell = Cell(lattice, supercell, twist)
        electrons = electron_count(geometry.symbols, 0, cell.copies)
        if multiplicity is None:
            stated = self._settled("multiplicity", self._stated("multiplicity") or self._stated_spins(), None)
            multiplicity = 1 + (cell.copies * (stated - 1) if stated else electrons % 2)
            self.notes.append(
                f"The simulation cell has multiplicity {multiplicity}; molecule.multiplicity sets it."
            )
        found = Molecule(
            geometry.symbols, geometry.in_bohr(unit), 0, multiplicity, input_unit=unit, cell=cell
        )
        self._check_distances(found, lattice, unit)
        if (gap := _widest_gap(found, lattice)) > _WIDEST_GAP:
            self.notes.append(
                f"{WARNING}The cell has {gap:.0f} bohr of vacuum, and is computed as a crystal that repeats "
                'across it. If this is one molecule in a box, remove the cell or set pbc="F F F".'
            )
        return found

    def _stated_spins(self) -> list[Stated]:
        """A bare 'spin' has several meanings, among which only a molecule's ground state can decide."""
        return [each._replace(value=None) for each in self._stated("spin")]

    def _check_distances(self, crystal: Molecule, lattice: Lattice, unit: str) -> None:
        distances = lattice.distances(crystal.centred_coordinates)
        np.fill_diagonal(distances, 2 * lattice.inner_radius)
        for first, second in np.argwhere(distances < _SHORTEST_VECTOR)[:1] + 1:
            raise InputError(
                f"atom {first} lies on atom {second}, or on an image of it. Remove one of them, or give "
                "a CIF's fractions to six digits."
            )
        closest = distances.min() * (BOHR_IN_ANGSTROM if unit == "angstrom" else 1)
        self.notes.append(
            f"The atoms and the lattice are taken to be in {unit}; the closest atoms are {closest:.4g} apart."
        )
        radii = np.array([*map(covalent_radius, crystal.symbols)]) / BOHR_IN_ANGSTROM
        if (tightest := (distances / (radii[:, None] + radii)).min()) < _SHORTEST_BOND:
            self.notes.append(
                f"{WARNING}The tightest bond is {tightest:.2g} times a usual single bond. Check "
                "molecule.unit, and that the coordinates are not fractions of the lattice vectors."
            )


def _widest_gap(crystal: Molecule, lattice: Lattice) -> float:
    """Bohr, between planes of atoms that lie along a face of the cell."""
    normals = np.linalg.inv(lattice.reduced)
    heights = np.sort(crystal.centred_coordinates @ normals % 1, axis=0)
    return float((np.diff(heights, axis=0, append=heights[:1] + 1) / np.linalg.norm(normals, axis=0)).max())
