"""Atoms as an input gives them, with what it states about them; and atoms as inline text."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from qmc_mpi.errors import InputError
from qmc_mpi.molecule.atom_lines import Atom, fields_of, read_atom
from qmc_mpi.molecule.lattice import Vectors
from qmc_mpi.molecule.molecule import MOST_ELECTRONS, Position
from qmc_mpi.molecule.pseudopotential import Pseudopotential
from qmc_mpi.molecule.zmatrix import read_zmatrix

BOHR_IN_ANGSTROM = 0.529177210903  # CODATA 2018
MOST_ATOMS = MOST_ELECTRONS
WARNING = "WARNING: "  # starts a note that is one


class Stated(NamedTuple):
    what: str  # charge, multiplicity, unit, or spin: a number that may be 2S or 2S+1
    value: Any  # None if the text means nothing usable
    place: str
    text: str  # as it was written
    is_doubted: bool = False  # it may mean something else, so it is never used
    caution: str | None = None  # a warning, for when it is used


def doubted(what: str, value: int | None, place: str, text: str) -> Stated:
    """The user is asked for `what`, unless it is stated elsewhere or the default is this `value`."""
    return Stated(what, value, place, text, is_doubted=True)


@dataclass(frozen=True)
class Geometry:
    symbols: tuple[str, ...]
    coordinates: tuple[Position, ...]  # in the unit of the input
    unread_comment: str | None = None  # one that seems to state more than `stated` holds
    stated: tuple[Stated, ...] = field(default=(), compare=False)
    notes: tuple[str, ...] = field(default=(), compare=False)  # on how it was read, for the user
    pseudopotentials: tuple[Pseudopotential, ...] = ()  # that came with it
    lattice: Vectors | None = None  # of a crystal, in the unit of the input

    @classmethod
    def of(cls, atoms: Iterable[Atom], stated: Iterable[Stated] = (), notes: Iterable[str] = ()) -> Self:
        symbols, coordinates = zip(*atoms, strict=True)
        return cls(symbols, coordinates, None, tuple(stated), tuple(notes))

    def in_bohr(self, unit: str) -> tuple[Position, ...]:
        bohr = BOHR_IN_ANGSTROM if unit == "angstrom" else 1.0
        return tuple((x / bohr, y / bohr, z / bohr) for x, y, z in self.coordinates)


def check_atom_count(count: int, place: str) -> None:
    if count == 0:
        raise InputError(f"{place} has no atoms. Give one atom a line: a symbol and three coordinates.")
    if count > MOST_ATOMS:
        raise InputError(f"{place} has {count:,} atoms, past the limit of {MOST_ATOMS}. Give one molecule.")


def periodic(place: str) -> InputError:
    return InputError(
        f"{place}: there is a periodic cell, which is read only from CIF, POSCAR and extended XYZ files. "
        "Give one of those. If this is one molecule in a box, remove the cell."
    )


def check_periodic_in_all(directions: int, place: str) -> None:
    if directions < 3:
        raise InputError(
            f"{place}: this is a {'slab' if directions == 2 else 'wire'}, and a periodic cell must repeat "
            "along all three vectors. Make it so, or for one molecule in a box along none."
        )


def parse_atoms(text: str) -> Geometry:
    """Reads 'Li 0 0 0; H 0 0 1.6' or a Z-matrix, with semicolons or newlines between the atoms."""
    records = []
    for fields in map(fields_of, re.split(r"[;\n]", text)):
        # YAML folds the lines of an unquoted value into one, which leaves a symbol in every fourth place.
        folded = len(fields) % 4 == 0 and all(field[:1].isalpha() for field in fields[::4])
        records += [fields[i : i + 4] for i in range(0, len(fields), 4)] if folded else [fields]
    if not records:
        raise InputError("molecule.atoms is empty. Give atoms as 'Li 0 0 0; H 0 0 1.6'.")
    check_atom_count(len(records), "molecule.atoms")
    if len(records[0]) == 1:
        return Geometry.of(
            read_zmatrix([" ".join(x).replace(",", " ").split() or [""] for x in records], "molecule.atoms")
        )
    return Geometry.of(read_atom(fields, f"molecule.atoms, atom {n}") for n, fields in enumerate(records, 1))


def format_atoms(symbols: tuple[str, ...], coordinates: tuple[Position, ...]) -> str:
    """Text that `parse_atoms` reads back to the last bit."""
    atoms = zip(symbols, coordinates, strict=True)
    return "; ".join(" ".join([symbol, *(repr(float(x)) for x in position)]) for symbol, position in atoms)
