"""Turbomole's coord file, with the keywords that xtb adds."""

import re
from functools import partial
from pathlib import Path

from qmc_mpi.errors import InputError
from qmc_mpi.molecule.atom_lines import Atom, fields_of, read_atom
from qmc_mpi.molecule.formats.comments import with_titles
from qmc_mpi.molecule.formats.frames import Frame
from qmc_mpi.molecule.formats.statements import from_key, in_entries, unit_named
from qmc_mpi.molecule.geometry import Geometry, Stated, check_atom_count, periodic

_GROUP = re.compile(
    r"^ ?\$(coord|title|eht|set|chrg|spin|periodic|lattice|cell)\b(.*)\n?([^$]*)", re.M | re.I
)
_MOST_GROUPS = 10_000


def frames(text: str, path: Path) -> list[Frame]:
    stated: list[Stated] = []
    titles: list[str] = []
    found, line, counted = [], 1, 0
    for index, group in enumerate(_GROUP.finditer(text)):
        if index == _MOST_GROUPS:
            raise InputError(f"{path} has over {_MOST_GROUPS:,} groups. Give one geometry.")
        line, counted = line + text.count("\n", counted, group.start()), group.start()
        name, options, place = group[1].lower(), group[2].strip()[:1000], f"{path}, line {line}"
        if name == "coord":
            found.append(Frame(line, partial(_read, path, line, options, group[3], stated, titles)))
        elif name == "title":
            titles.append(f"{options} {group[3][:1000]}")
        elif name == "eht":
            stated += in_entries(re.findall(r"(\w+) *= *(\S+)", options), place)
        elif name in ("set", "chrg", "spin"):
            for key, value in re.findall(
                r"(?m)^ *(chrg|spin|uhf)[ =]+(\S+)", f"{name} {options}\n{group[3]}"
            ):
                stated.append(from_key("charge" if key == "chrg" else "unpaired", value, place))
        elif (name, options) != ("periodic", "0"):
            raise periodic(place)
    return found


def _read(
    path: Path, line: int, options: str, body: str, stated: list[Stated], titles: list[str]
) -> Geometry:
    place = f"{path}, line {line}"
    if "frac" in options.lower():
        raise periodic(place)
    rows = body.split("\n")
    check_atom_count(sum(1 for row in rows if row.strip()[:1] not in "#!"), f"{place}: $coord")
    atoms = [
        _atom(fields, f"{path}, line {number}")
        for number, row in enumerate(rows, line + 1)
        if row.strip() and (fields := fields_of(row))
    ]
    check_atom_count(len(atoms), f"{place}: $coord")
    unit = next(filter(None, map(unit_named, options.split())), "bohr")
    geometry = Geometry.of(atoms, [Stated("unit", unit, place, f"$coord {options}".strip()), *stated])
    return with_titles(geometry, titles, f"{path}, $title")


def _atom(fields: list[str], place: str) -> Atom:
    # An 'f' after the element fixes the atom.
    if len(fields) > 4 and not fields[3][0].isalpha():
        raise InputError(f"{place}: expected three coordinates and a symbol, not {' '.join(fields)[:60]!r}.")
    return read_atom(fields[3:4] + fields[:3], place)
