"""Reads atoms from inline text and from plain XYZ files."""

import re
from dataclasses import dataclass
from pathlib import Path

from qmc_mpi.errors import InputError
from qmc_mpi.molecule.elements import element_symbol
from qmc_mpi.molecule.molecule import Position
from qmc_mpi.text_files import read_text

BOHR_IN_ANGSTROM = 0.529177210903  # CODATA 2018
FARTHEST = 1e6  # the largest size of a coordinate, in the input's unit

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.ASCII)
_STATES_SOMETHING = re.compile(
    r"charge|chrg|mult|spin|uhf|bohr|a\.u\.|^\s*[-+]?\d+[\s,]+\d+\s*$", re.IGNORECASE
)


@dataclass(frozen=True)
class Geometry:
    symbols: tuple[str, ...]
    coordinates: tuple[Position, ...]  # in the unit of the input
    unread_comment: str | None = None  # one that seems to state a charge, multiplicity or unit

    def in_bohr(self, unit: str) -> tuple[Position, ...]:
        bohr = BOHR_IN_ANGSTROM if unit == "angstrom" else 1.0
        return tuple((x / bohr, y / bohr, z / bohr) for x, y, z in self.coordinates)


def parse_atoms(text: str) -> Geometry:
    """Reads 'Li 0 0 0; H 0 0 1.6', with semicolons or newlines between the atoms."""
    records = []
    for fields in map(_fields, re.split(r"[;\n]", text)):
        # YAML folds the lines of an unquoted value into one, which leaves a symbol in every fourth place.
        folded = len(fields) % 4 == 0 and all(field.isalpha() for field in fields[::4])
        records += [fields[i : i + 4] for i in range(0, len(fields), 4)] if folded else [fields]
    if not records:
        raise InputError("molecule.atoms is empty. Give atoms as 'Li 0 0 0; H 0 0 1.6'.")
    atoms = [_atom(fields, f"molecule.atoms, atom {index + 1}") for index, fields in enumerate(records)]
    return Geometry(tuple(symbol for symbol, _ in atoms), tuple(position for _, position in atoms))


def format_atoms(symbols: tuple[str, ...], coordinates: tuple[Position, ...]) -> str:
    """Text that `parse_atoms` reads back to the last bit."""
    return "; ".join(f"{s} {x!r} {y!r} {z!r}" for s, (x, y, z) in zip(symbols, coordinates, strict=True))


def read_xyz(path: Path) -> Geometry:
    """Reads one frame: an atom count, a comment line, then a line an atom. The first two may be absent."""
    lines = list(enumerate(read_text(path).split("\n"), start=1))
    while lines and not lines[0][1].strip():
        del lines[0]
    count, comment = None, ""
    if lines and _is_count(lines[0][1]):
        count, comment = int(lines[0][1]), "".join(line for _, line in lines[1:2])
        del lines[:2]
    lines = [(number, line) for number, line in lines if line.strip()]

    if re.search(r"\bLattice\s*=", comment, re.IGNORECASE) and not re.search(r'pbc="F F F"', comment):
        raise InputError(
            f"{path} has a periodic cell. Only molecules are supported: remove its Lattice entry."
        )
    if count and len(lines) > count and _is_count(lines[count][1]):
        raise InputError(
            f"{path}, line {lines[count][0]}: a second frame starts. Give a file with one frame."
        )
    if count is not None and count != len(lines):
        raise InputError(
            f"{path} announces {count} atoms, but {len(lines)} lines follow its comment line. "
            "Correct the count, and keep one comment line after it."
        )
    if not lines:
        raise InputError(f"{path} has no atoms. Give one atom a line: a symbol and three coordinates.")
    atoms = [_atom(_fields(line), f"{path}, line {number}") for number, line in lines]
    return Geometry(
        tuple(symbol for symbol, _ in atoms),
        tuple(position for _, position in atoms),
        comment.strip() if _STATES_SOMETHING.search(comment) else None,
    )


def _is_count(line: str) -> bool:
    return re.fullmatch(r"\s*\d{1,9}\s*", line, re.ASCII) is not None


def _fields(line: str) -> list[str]:
    # Commas separate fields only where that leaves four, so a decimal comma is refused, never split.
    by_comma = line.replace(",", " ").split()
    return by_comma if len(by_comma) == 4 and not re.search(r"\s\S*\d,\d", line.strip()) else line.split()


def _atom(fields: list[str], place: str) -> tuple[str, Position]:
    try:
        if len(fields) != 4:
            raise InputError(f"expected a symbol and three coordinates, not {' '.join(fields)[:60]!r}.")
        x, y, z = map(_coordinate, fields[1:])
        return element_symbol(fields[0]), (x, y, z)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def _coordinate(text: str) -> float:
    plain = text.lower().replace("\N{MINUS SIGN}", "-").replace("d", "e")
    if not _NUMBER.fullmatch(plain) or abs(float(plain)) > FARTHEST:
        raise InputError(f"{text[:30]!r} is not a usable coordinate. Write a number such as -1.25.")
    return float(plain)
