"""Gaussian input. ASE's reader refuses some keywords, and opens the files that others name."""

import re
from functools import partial
from pathlib import Path

from qmc_mpi.errors import InputError
from qmc_mpi.molecule.atom_lines import Atom, check_no_split_number, is_dummy, read_atom, with_plain_minus
from qmc_mpi.molecule.formats.frames import Frame, parts_between
from qmc_mpi.molecule.formats.statements import from_pair
from qmc_mpi.molecule.geometry import Geometry, Stated, check_atom_count, periodic
from qmc_mpi.molecule.zmatrix import read_zmatrix

SUFFIXES = (".gjf", ".com", ".gau")

_FROM_CHECKPOINT = re.compile(r"\bgeom\w* ?=? ?(?:\([^)]{0,200})?(?:all)?(?:check|chk)", re.IGNORECASE)
# In brackets after the element. Others, such as Znuc, change the Hamiltonian.
_REMARKS = re.compile(r"\((?:(?:iso|fragment|pdbname|resname|resnum|spin|nmagm|qmom)=[^,()]*,? ?)+\)", re.I)
# A force field's type and charge, as in C-CA--0.25.
_ATOM_TYPE = re.compile(r"(?<=[a-z])-(?!bq)\S*", re.IGNORECASE)
_VARIABLE = re.compile(r"^ *([a-z]\w*)[ =,]+([-+.\d]\S*) *(.*)", re.IGNORECASE | re.MULTILINE)


def frames(text: str, path: Path) -> list[Frame]:
    steps = [(line, _sections(part)) for line, part in parts_between(" *--link1--", text)]
    found = [
        Frame(line, partial(_read, sections, f"{path}, from line {line}"))
        for line, sections in steps
        if not _FROM_CHECKPOINT.search(sections[0])
    ]
    if steps and not found:
        raise InputError(f"{path} takes its atoms from a checkpoint file. Give an input that lists them.")
    return found


def _sections(text: str) -> list[str]:
    text = re.sub(r"^ *[!%].*\n|!.*", "", with_plain_minus(text).replace("\t", " "), flags=re.MULTILINE)
    return re.split(r"\n(?: *\n)+", text.strip())


def _read(sections: list[str], place: str) -> Geometry:
    route, _, molecule, *later = [*sections, "", ""]
    head, *lines = molecule.split("\n")
    pair = re.findall("[-+]?[0-9]{1,9}", head)[:2]
    if not route.startswith("#") or len(pair) < 2 or re.search("[a-z.]", head, re.IGNORECASE):
        raise InputError(
            f"{place}: expected a route, a title, and the charge and multiplicity above the atoms, with a "
            "blank line after each of the first two. Correct that, or give XYZ."
        )
    if field := re.search(r"(?<![\w=(,])(?:field|charge)\b", route, re.IGNORECASE):
        raise InputError(
            f"{place}: the route's {field[0]} adds an outer field, which is not supported. Remove it to "
            "compute the molecule alone."
        )
    units = "".join(re.findall(r"\bunits? ?(?:=? ?\([^)]{0,40}\)|=? ?\w+)", route.lower()))
    if "rad" in units:
        raise InputError(f"{place}: angles in radians cannot be read. Give degrees, or XYZ.")
    unit = "bohr" if re.search(r"\b(?:au|bohrs?)\b", units) else "angstrom"
    stated = [Stated("unit", unit, place, units or "Gaussian's default"), *from_pair(pair, place, head)]
    ends = (n for n, line in enumerate(lines) if re.match(" *(variables|constants)", line, re.IGNORECASE))
    count = next(ends, len(lines))
    check_atom_count(count, place)
    definitions = "\n".join([*lines[count:], *filter(_VARIABLE.match, later[:2])])
    return Geometry.of(_atoms(lines[:count], definitions, place), stated)


def _atoms(lines: list[str], definitions: str, place: str) -> list[Atom]:
    rows = [_REMARKS.sub("", line).replace(",", " ").split() or [""] for line in lines]
    rows = [[_ATOM_TYPE.sub("", row[0]), *row[1:]] for row in rows]
    if any(row[0].lower() == "tv" for row in rows):
        raise periodic(place)
    if len(rows[0]) == 1:
        return read_zmatrix(rows, place, _variables(definitions, place))
    atoms = []
    for count, row in enumerate(rows, 1):
        check_no_split_number(row, f"{place}, atom {count}")
        # A 0 or -1 before the coordinates frees or freezes the atom.
        fields = [row[0], *row[2:]] if len(row) == 5 and row[1] in ("0", "-1") else row
        if not is_dummy(row[0]):
            atoms.append(read_atom(fields, f"{place}, atom {count}"))
    check_atom_count(len(atoms), place)
    return atoms


def _variables(definitions: str, place: str) -> dict[str, str]:
    variables = {}
    for name, value, rest in _VARIABLE.findall(definitions):
        if rest.strip().lower() not in ("", "f"):
            raise InputError(f"{place}: {name[:20]} has {rest[:30]!r} after its value. Give it one value.")
        variables[name.lower()] = value
    return variables
