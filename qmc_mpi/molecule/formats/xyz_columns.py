"""Which columns of an XYZ frame hold the element and the position."""

import re
from itertools import takewhile
from pathlib import Path

from qmc_mpi.errors import InputError
from qmc_mpi.molecule.atom_lines import (
    check_no_split_number,
    element,
    fields_of,
    is_element,
    number,
    read_atom,
)
from qmc_mpi.molecule.elements import ATOMIC_NUMBERS
from qmc_mpi.molecule.formats.frames import Line
from qmc_mpi.molecule.formats.statements import from_atoms
from qmc_mpi.molecule.geometry import WARNING, Geometry

_INTEGER = re.compile(r"[-+]?\d+")
_FLAGS = {"0", "1", "+1", "-1"}
_PROPERTY = re.compile(r"([^:]+):[RISL]:(\d{1,4})(?::|$)", re.IGNORECASE)


def by_position(path: Path, lines: list[Line]) -> Geometry:
    """An element and three coordinates, perhaps after a row number and before other columns."""
    rows, notes = [fields_of(line.text) for line in lines], []
    places = [f"{path}, line {line.number}" for line in lines]
    if min(map(len, rows)) >= 5 and _are_numbered(rows):
        rows = [row[1:] for row in rows]
    if all(len(row) == 5 and is_element(row[0]) and _has_nuclear_charge(row) for row in rows):
        rows = [[row[0], *row[2:]] for row in rows]
        notes.append(f"The column after the element in {path} is taken for the nuclear charge.")
    if all(len(row) >= 5 and _INTEGER.fullmatch(row[1]) and all("." in x for x in row[2:5]) for row in rows):
        raise InputError(
            f"{places[0]}: {rows[0][1][:20]!r} may be a coordinate or a flag before the coordinates. Remove "
            "the column that is not needed."
        )
    if all(len(row) >= 7 and set(row[2:7:2]) <= _FLAGS and "." in row[3] for row in rows):
        raise InputError(
            f"{places[0]}: a flag follows each number, as in MOPAC's input, where they may be lengths and "
            "angles. Give XYZ, with three coordinates an atom."
        )
    for row, place in zip(rows, places, strict=True):
        if len(row) >= 8 and is_element(row[4]) and number(row[4]) is None:
            raise InputError(f"{place}: there is more than one atom. Give each a line of its own.")
    atoms = [read_atom(row[:4], place) for row, place in zip(rows, places, strict=True)]
    for row, place in zip(rows, places, strict=True):
        check_no_split_number(row, place)
    if odd := _uneven_row(rows, places):
        notes.append(f"{WARNING}{odd} has other columns than the rest. Its first four are read.")
    elif max(map(len, rows)) > 4:
        notes.append(f"The columns of {path} after the three coordinates are not read.")
    return Geometry.of(atoms, notes=notes)


def by_properties(path: Path, lines: list[Line], properties: str, place: str) -> Geometry:
    """Extended XYZ names its columns, as in species:S:1:pos:R:3."""
    columns, width = {}, 0
    for name, count in _PROPERTY.findall(properties[:10_000]):
        columns[name.lower()] = slice(width, width := width + int(count))
    label = columns.get("species") or columns.get("z") or columns.get("numbers")
    position = columns.get("pos") or columns.get("positions")
    if not label or not position:
        raise InputError(f"{place}: Properties lacks species or pos. Write Properties=species:S:1:pos:R:3.")
    rows = [fields_of(line.text) for line in lines]
    for row, line in zip(rows, lines, strict=True):
        if len(row) < width or _count_numbers(row[width:]):
            raise InputError(
                f"{path}, line {line.number}: Properties announces {width} columns, but there are "
                f"{len(row)}. Correct the line."
            )
    atoms = [
        read_atom(row[label] + row[position], f"{path}, line {line.number}")
        for row, line in zip(rows, lines, strict=True)
    ]
    charges, moments = (
        [number(text) or 0.0 for row in rows for text in row[columns.get(name, slice(0))]]
        for name in ("initial_charges", "initial_magmoms")
    )
    return Geometry.of(atoms, from_atoms(charges, moments if len(moments) == len(rows) else [], place))


def by_tinker(path: Path, lines: list[Line]) -> Geometry:
    """A number, a force field's name for the atom, three coordinates, a type and the bonded atoms."""
    atoms, doubtful = [], {}
    for line in lines:
        _, name, *rest = [*line.text.split(), ""]
        check_no_split_number([name, *filter(None, rest)], f"{path}, line {line.number}")
        letters = re.sub(r"[^a-zA-Z].*", "", name)
        one, two = letters[:1], letters[:2]
        # Bonded, CA is an aromatic carbon and HO a hydroxyl hydrogen.
        is_type = one in tuple("HCNOSP") and two.isupper() and two not in ("CL", "SI") and len(rest) > 5
        symbol = one if is_type or not is_element(two) else two
        atoms.append(read_atom([symbol or name, *rest[:3]], f"{path}, line {line.number}"))
        if len(two) == 2 and two.isupper() and is_element(one) and is_element(two):
            doubtful[name[:10]] = atoms[-1][0]
    readings = ", ".join(f"{name} as {symbol}" for name, symbol in doubtful.items())
    notes = [f"{WARNING}{path} has atom types, read so: {readings}."] if doubtful else []
    return Geometry.of(atoms, notes=notes)


def _uneven_row(rows: list[list[str]], places: list[str]) -> str | None:
    """The place of a row with spare numbers. It is refused if a slip may have shifted its columns."""
    counts = [_count_numbers(row[1:]) for row in rows]
    usual = max(sorted(set(counts)), key=counts.count)
    if (odd := next((index for index, count in enumerate(counts) if count != usual), None)) is None:
        return None
    # A stray space would leave a coordinate with fewer decimals than the others.
    decimals = {len(field.partition(".")[2]) for row in rows for field in row[1:4]}
    if usual == 3 and len(decimals) == 1 and min(decimals) >= 3:
        return places[odd]
    raise InputError(
        f"{places[odd]} has {counts[odd]} numbers where others have {usual}, so a coordinate may be split or "
        "missing. Correct it, or remove the columns after the coordinates."
    )


def _count_numbers(fields: list[str]) -> int:
    return len(list(takewhile(lambda field: number(field) is not None, fields)))


def _are_numbered(rows: list[list[str]]) -> bool:
    numbers = [row[0] for row in rows]
    counts = any(numbers == [str(first + index) for index in range(len(rows))] for first in (0, 1))
    return counts and all(
        number(row[1]) is None or (row[1].isdecimal() and "." in row[-1] and row[1] != "0") for row in rows
    )


def _has_nuclear_charge(row: list[str]) -> bool:
    """As in GAMESS's 'O 8.0 x y z'."""
    return number(row[1]) == ATOMIC_NUMBERS[element(row[0])] and number(row[4]) is not None
