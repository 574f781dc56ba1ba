"""ORCA input. ASE's reader passes over the charge, the multiplicity and the unit."""

import re
from functools import partial
from itertools import takewhile
from pathlib import Path

from qmc_mpi.errors import InputError
from qmc_mpi.molecule.atom_lines import Atom, is_dummy, read_atom, with_plain_minus
from qmc_mpi.molecule.formats.frames import Frame, Line
from qmc_mpi.molecule.formats.statements import from_pair
from qmc_mpi.molecule.geometry import MOST_ATOMS, Geometry, Stated, check_atom_count
from qmc_mpi.molecule.zmatrix import read_zmatrix

_HEAD = re.compile(r" *\* *(xyz|int|internal|gzmt|(?:xyz|gzmt|pdb)file) +(\S+) +(\S+)(.*)", re.IGNORECASE)
_END = re.compile(r" *(?:\*|end *$)", re.IGNORECASE)
_IN_BOHR = re.compile(r"^ *!.*\bbohrs\b|\bunits +bohrs\b", re.IGNORECASE | re.MULTILINE)
# After the coordinates: an isotope's mass, or a basis for this atom.
_REMARKS = re.compile(r"\s(?:m *= *\S+|new\w*gto\b.*)", re.IGNORECASE)


def is_orca(text: str) -> bool:
    """An XYZ file, which starts with its count, may have ORCA's line as a comment."""
    has_atoms = re.search(r"^[ \t]*(?:\*[ \t]*(?:xyz|int|gzmt|pdbfile)|%coords)", text, re.I | re.MULTILINE)
    return bool(has_atoms) and not re.match(r"\s*\d+[ \t]*\n", text)


def frames(text: str, path: Path) -> list[Frame]:
    text = re.sub(r"#[^#\n]*#?", " ", with_plain_minus(text).replace("\t", " "))
    lines = [Line(number, row) for number, row in enumerate(text.split("\n"), 1) if row.strip()]
    unit = "bohr" if _IN_BOHR.search(text) else "angstrom"
    found = [
        Frame(line.number, partial(_read, path, head, lines, index, unit))
        for index, line in enumerate(lines)
        if (head := _HEAD.match(line.text))
    ]
    if not found:
        raise InputError(
            f"{path} is an ORCA input with no line such as '* xyz 0 1' above its atoms. Write them so, with "
            "the charge and the multiplicity, or give XYZ."
        )
    return found


def _read(path: Path, head: re.Match[str], lines: list[Line], index: int, unit: str) -> Geometry:
    place, kind = f"{path}, line {lines[index].number}", head[1].lower()
    if kind.endswith("file"):
        raise InputError(
            f"{place}: this ORCA input takes its atoms from {head[4].strip(' *')[:100]!r}. Give that file, "
            f"with molecule.charge={head[2][:9]} and molecule.multiplicity={head[3][:9]}."
        )
    body = list(takewhile(lambda line: not _END.match(line.text), lines[index + 1 : index + MOST_ATOMS + 2]))
    check_atom_count(len(body), place)
    # A $ after a coordinate freezes it.
    rows = [_REMARKS.sub("", line.text).replace("$", "").replace(",", " ").split() or [""] for line in body]
    atoms: list[Atom]
    if kind == "xyz":
        numbered = ((row, line) for row, line in zip(rows, body, strict=True) if not is_dummy(row[0]))
        atoms = [read_atom(row, f"{path}, line {line.number}") for row, line in numbered]
        check_atom_count(len(atoms), place)
    else:
        atoms = read_zmatrix(rows if kind == "gzmt" else [*map(_as_zmatrix, rows, range(len(rows)))], place)
    why = "Bohrs" if unit == "bohr" else "ORCA's default"
    return Geometry.of(
        atoms, [Stated("unit", unit, place, why), *from_pair(head.group(2, 3), place, head[0])]
    )


def _as_zmatrix(row: list[str], earlier: int) -> list[str]:
    """Internal coordinates list three atoms and then three values, with zeros for those not needed."""
    if len(row) != 7:
        return row
    return [row[0], *(row[1 + column + shift] for column in range(min(earlier, 3)) for shift in (0, 3))]
