"""One atom's line of text: its fields, its element and its coordinates."""

import csv
import re
from contextlib import suppress

from qmc_mpi.errors import InputError
from qmc_mpi.molecule.elements import element_symbol
from qmc_mpi.molecule.molecule import Position

FARTHEST = 1e6  # the largest size of a coordinate, in the input's unit

Atom = tuple[str, Position]

_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?", re.ASCII)
# C1, H_2, Cl(3), H12A. A ghost atom, such as H: or H-Bq, is not among them.
_LABEL = re.compile(r"([a-z]{1,2})(?:[_.@-]?\(?\d{1,6}\)?[a-z']?)?|(\d{1,3})(?:\.0*)?", re.ASCII | re.I)
# As PySCF, Psi4, Gaussian and ORCA write them.
_GHOST = re.compile(r"ghost.*|x[-:_][a-z]+\d*|@[a-z]+\d*|gh\(.*|(?:.*-)?bq\d*|[a-z]{1,2}\d*:", re.IGNORECASE)
_DUMMY = re.compile(r"(?:xx?|da)\d*", re.IGNORECASE)
# The minus sign, and Unicode's hyphens and dashes.
_AS_TYPED = dict.fromkeys([0x2212, *range(0x2010, 0x2015)], "-")
_LONGEST_FIELD = 100


def with_plain_minus(text: str) -> str:
    return text.translate(_AS_TYPED)


def number(text: str) -> float | None:
    """Also in Fortran's 1.5D-3 and Mathematica's 1.5*^-3."""
    plain = with_plain_minus(text[: _LONGEST_FIELD + 1]).lower().replace("d", "e").replace("*^", "e")
    return float(plain) if len(text) <= _LONGEST_FIELD and _NUMBER.fullmatch(plain) else None


def coordinate(text: str) -> float:
    if (value := number(text)) is None or abs(value) > FARTHEST:
        raise InputError(f"{text[:30]!r} is not a usable coordinate. Write a finite number such as -1.25.")
    return value


def element(label: str) -> str:
    """Of a symbol, an atomic number or a label. Deuterium and tritium have hydrogen's electrons."""
    if _GHOST.fullmatch(label):
        raise InputError(
            f"{label[:20]!r} is a ghost atom, which has basis functions but no nucleus. A network has no "
            "basis set error to correct, so remove it."
        )
    if is_dummy(label):
        raise InputError(f"{label[:20]!r} is a dummy atom, which only a Z-matrix needs. Remove it.")
    if match := _LABEL.fullmatch(label):
        name = match[1] or match[2]
        with suppress(InputError):
            return "H" if name.upper() in ("D", "T") else element_symbol(name)
    return element_symbol(label)


def is_dummy(label: str) -> bool:
    return bool(_DUMMY.fullmatch(label))


def is_element(label: str) -> bool:
    with suppress(InputError):
        return bool(element(label))
    return False


def fields_of(line: str) -> list[str]:
    """Between spaces, semicolons or commas, up to a remark. A decimal comma is never split."""
    line = re.split(r"[#!]", line, maxsplit=1)[0].strip().rstrip(",; \t")
    if '"' in line and ";" not in line and "\t" not in line:
        with suppress(csv.Error):
            line = ";".join(next(csv.reader([line], skipinitialspace=True)))
    if re.search(r"[,;] ?[,;]", line):
        return [line]  # an empty cell would shift the columns
    spaced = [field for field in (part.strip(',"') for part in line.replace(";", " ").split()) if field]
    by_comma = [field for part in spaced for field in part.split(",")]
    if len(spaced) >= 4:
        return spaced if "." in line else [field.replace(",", ".") for field in spaced]
    if len(spaced) == 3:
        # In 'H 0.0 1,6' the comma may be a decimal one, unlike in 'H,0.0, 0.0, 1.6'.
        return by_comma if len(by_comma) == 4 and not re.search(r"\s\S*\d,\d", line) else spaced
    return by_comma if len(by_comma) == 4 or "." in line else spaced


def check_no_split_number(fields: list[str], place: str) -> None:
    """Of a label, three coordinates and further columns, among which a stray space would pass unseen."""
    match = re.search(r"(?<!\S)(?:[-+]?\d+\. \d+|\S+\d [ed][-+]\d+)(?!\S)", " ".join(fields[1:5]), re.I)
    if match and len(fields) > 4:
        raise InputError(f"{place}: {match[0][:40]!r} looks like one number with a space in it. Correct it.")


def read_atom(fields: list[str], place: str) -> Atom:
    try:
        if len(fields) != 4:
            raise InputError(f"expected a symbol and three coordinates, not {' '.join(fields)[:60]!r}.")
        x, y, z = map(coordinate, fields[1:])
        return element(fields[0]), (x, y, z)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
