"""A checked, frozen molecule in atomic units."""

import math
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from qmc_mpi.errors import InputError
from qmc_mpi.molecule.cell import Cell
from qmc_mpi.molecule.elements import ATOMIC_NUMBERS
from qmc_mpi.molecule.formula import formula_of
from qmc_mpi.molecule.pseudopotential import Pseudopotential

Position = tuple[float, float, float]

# Bohr. Far below any bond, so only a repeated or mistyped line comes closer.
CLOSEST_NUCLEI = 0.01
# Far above what any device can train, so that a slip of the keyboard is refused at once.
MOST_ELECTRONS = 2000


class Nuclei(NamedTuple):
    """The nuclei as a traced argument of the network and the Hamiltonian."""

    positions: Any  # (M, 3), bohr, from the molecule's centroid
    charges: Any  # (M,), less the cores that pseudopotentials replace
    cell: Cell | None = None  # if they repeat; they are then those of the primitive cell


@dataclass(frozen=True)
class Molecule:
    """In a `cell`, the atoms are those of the primitive cell, and the electrons those of the simulation's."""

    symbols: tuple[str, ...]
    coordinates: tuple[Position, ...]  # bohr
    charge: int
    multiplicity: int  # 2S + 1
    notes: tuple[str, ...] = field(default=(), compare=False, repr=False)  # what was read from where
    pseudopotentials: tuple[Pseudopotential, ...] = ()  # of the elements that have one
    input_unit: str = field(default="bohr", compare=False, repr=False)  # what the coordinates were given in
    multiplicity_assumed: bool = field(default=False, compare=False, repr=False)  # nobody stated it
    cell: Cell | None = None

    def __post_init__(self) -> None:
        if (count := self.n_electrons) < 1:
            raise InputError(
                f"charge {self.charge} leaves no electrons outside the pseudopotentials' cores. Lower "
                "molecule.charge, or leave out molecule.ecp."
            )
        for (i, here), (j, there) in combinations(enumerate(self.coordinates), 2):
            if math.dist(here, there) < CLOSEST_NUCLEI:
                raise InputError(
                    f"atoms {i + 1} ({self.symbols[i]}) and {j + 1} ({self.symbols[j]}) coincide: they are "
                    f"{math.dist(here, there):.2g} bohr apart. Remove one, or correct its coordinates."
                )
        possible = range(1 + count % 2, count + 2, 2)
        if self.multiplicity not in possible:
            listed = ", ".join(map(str, possible[:3])) + (", ..." if len(possible) > 3 else "")
            raise InputError(
                f"multiplicity {self.multiplicity} is impossible with charge {self.charge}, which leaves "
                f"{count} electron{'s' if count > 1 else ''}. Set molecule.multiplicity (2S+1) to {listed} "
                "or change molecule.charge."
            )

    @property
    def atomic_numbers(self) -> tuple[int, ...]:
        return tuple(ATOMIC_NUMBERS[symbol] for symbol in self.symbols)

    def pseudopotential_of(self, symbol: str) -> Pseudopotential | None:
        return next((table for table in self.pseudopotentials if table.symbol == symbol), None)

    @property
    def cores(self) -> tuple[int, ...]:
        """By atom, the electrons that a pseudopotential replaces."""
        return tuple(table.core if table else 0 for table in map(self.pseudopotential_of, self.symbols))

    @property
    def valence_charges(self) -> tuple[int, ...]:
        return tuple(number - core for number, core in zip(self.atomic_numbers, self.cores, strict=True))

    @property
    def cusp_charges(self) -> tuple[float, ...]:
        """By atom, the strength of the -1/r that an electron meets at the nucleus."""
        tables = zip(map(self.pseudopotential_of, self.symbols), self.atomic_numbers, strict=True)
        return tuple(table.cusp_charge if table else number for table, number in tables)

    @property
    def n_electrons(self) -> int:
        """Without the cores that pseudopotentials replace."""
        return electron_count(self.symbols, self.charge, self.copies) - self.copies * sum(self.cores)

    @property
    def copies(self) -> int:
        """Of its atoms in the simulation."""
        return self.cell.copies if self.cell else 1

    @property
    def is_gas(self) -> bool:
        return not self.symbols

    @property
    def is_complex(self) -> bool:
        return self.cell is not None and not self.cell.is_real

    @property
    def diffuse_atoms(self) -> list[int]:
        """Those whose functions serve Rydberg orbitals: all past helium, or else all."""
        heavy = [atom for atom, number in enumerate(self.atomic_numbers) if number > 2]
        return heavy or list(range(len(self.symbols)))

    @property
    def n_up(self) -> int:
        return (self.n_electrons + self.multiplicity - 1) // 2

    @property
    def n_down(self) -> int:
        return self.n_electrons - self.n_up

    @property
    def formula(self) -> str:
        return "electron gas" if self.is_gas else formula_of(self.symbols)

    @property
    def description(self) -> str:
        cores = f", outside cores of {self.copies * sum(self.cores)}" if any(self.cores) else ""
        state = self.periodicity or f"charge {self.charge}"
        return (
            f"{self.formula}: {state}, multiplicity {self.multiplicity}, "
            f"{self.n_up} up and {self.n_down} down electrons{cores}"
        )

    @property
    def periodicity(self) -> str:
        if (cell := self.cell) is None:
            return ""
        size = f"rs {cell.rs:g}" if cell.rs else f"{cell.copies} x {cell.primitive.volume:.5g} bohr^3"
        return f"{size}, twist {' '.join(f'{each:.4g}' for each in cell.twist)}"

    @property
    def nuclear_repulsion(self) -> float:
        """Hartree. In a cell, with a neutralising background."""
        if self.cell:
            from qmc_mpi.molecule.ewald import Ewald

            return self.copies * float(Ewald(self.cell.primitive).energy(*self.nuclei(np.float64)[:2]))
        atoms = zip(self.valence_charges, self.coordinates, strict=True)
        return math.fsum(a * b / math.dist(here, there) for (a, here), (b, there) in combinations(atoms, 2))

    @property
    def centred_coordinates(self) -> np.ndarray:
        """(M, 3), bohr. Calculations use this frame, since float32 loses the cusps far from the origin."""
        return np.array(self.coordinates, np.float64).reshape(-1, 3) - self.centre

    @property
    def centre(self) -> np.ndarray:
        return np.zeros(3) if self.is_gas else np.mean(np.array(self.coordinates, np.float64), 0)

    @property
    def tiled_coordinates(self) -> np.ndarray:
        """(copy × M, 3): the centred ones of the whole simulation."""
        shifts = self.cell.translations() if self.cell else np.zeros((1, 3))
        return (shifts[:, None] + self.centred_coordinates).reshape(-1, 3)

    def at(self, coordinates: np.ndarray) -> "Molecule":
        """The same atoms elsewhere: (M, 3) or (3M,), in bohr."""
        return replace(self, coordinates=tuple(map(tuple, coordinates.reshape(-1, 3).tolist())))

    def nuclei(self, dtype: DTypeLike, axes: np.ndarray | None = None) -> Nuclei:
        """Along a network's own `axes`, if it has any: see `alignment`."""
        positions = self.centred_coordinates if axes is None else self.centred_coordinates @ axes
        return Nuclei(positions.astype(dtype), np.array(self.valence_charges, dtype), self.cell)


def electron_count(symbols: tuple[str, ...], charge: int, copies: int = 1) -> int:
    protons = copies * sum(ATOMIC_NUMBERS[symbol] for symbol in symbols)
    if charge >= protons:
        raise InputError(f"charge {charge} leaves no electrons. Set molecule.charge below {protons}.")
    if max(protons, protons - charge) > MOST_ELECTRONS:
        raise InputError(
            f"{protons} protons and {protons - charge} electrons are past the limit of {MOST_ELECTRONS}. "
            f"Check the atoms and {'crystal.supercell' if copies > 1 else 'molecule.charge'}."
        )
    return protons - charge
