"""The frames of an XYZ file: a count, a comment line and a line an atom, in the many ways it is written."""

import re
from dataclasses import replace
from functools import partial
from itertools import takewhile
from pathlib import Path

import numpy as np

from qmc_mpi.errors import InputError
from qmc_mpi.molecule.atom_lines import fields_of, is_element, number
from qmc_mpi.molecule.formats import xyz_columns
from qmc_mpi.molecule.formats.comments import in_comment
from qmc_mpi.molecule.formats.frames import Frame, Line
from qmc_mpi.molecule.formats.statements import entries
from qmc_mpi.molecule.geometry import (
    MOST_ATOMS,
    WARNING,
    Geometry,
    check_atom_count,
    check_periodic_in_all,
    periodic,
)
from qmc_mpi.molecule.lattice import Lattice, Vectors

LONGEST_LINE, MOST_LINES = 100_000, 500_000
_COUNT = re.compile(r'\s*"?(\d{1,9})(?:\.0)?"?(?: atoms?| ?[#!].*|[\s,;"]*)', re.ASCII | re.IGNORECASE)
_TINKER_START = re.compile(
    r"\s*(\d{1,9})(?:\s.*)?\n(?P<box>(?:\s+[\d.]+){6}\s*\n)?\s*1\s+[a-z]\S*(?:\s+\S+){4,}"
)
# As Gaussian, ADF, XSF, Quantum ESPRESSO and CASTEP start a cell, or the atoms in one.
_CELL_VECTOR = re.compile(
    r"\s*(?:tv|vec[123]|primvec|primcoord|cell_parameters|atomic_positions|%block lattice\w*)\b",
    re.IGNORECASE,
)
# NWChem's and GAMESS's inputs then list one atom of each set that the point group makes equal.
_POINT_GROUP = re.compile(
    r"^\s*(?:geometry\b.*\n(?:.*\n)*?\s*symmetry +(?:group +)?(?!c1\b|group)"
    r"|\$data.*\n(?:.*\n)?\s*(?=[cds]n|c[si]\b|[to][dh]\b))",
    re.IGNORECASE | re.MULTILINE,
)
# ORCA ends a block of atoms with '*', and parts frames with '>'.
_NO_CONTENT = re.compile(r'[\s,;"*>\x1a]*|\s*end\s*', re.IGNORECASE)
# Frequencies, SMILES and InChI.
_QM9_TRAILER = 3


def frames(text: str, path: Path) -> list[Frame]:
    rows = text.rstrip().split("\n", MOST_LINES)
    if len(rows) > MOST_LINES:
        raise InputError(f"{path} has over {MOST_LINES:,} lines. Copy the frame you want to its own file.")
    if max(map(len, rows)) > LONGEST_LINE:
        line = next(index for index, row in enumerate(rows, 1) if len(row) > LONGEST_LINE)
        raise InputError(f"{path}, line {line} is over {LONGEST_LINE:,} characters long. Give an XYZ file.")
    lines = [Line(index, row) for index, row in enumerate(rows, 1) if not _NO_CONTENT.fullmatch(row)]
    start = 0
    while start < min(len(lines), MOST_ATOMS) and _is_title(lines, start):
        start += 1
    if start == len(lines):
        return []
    _check_no_cell(path, lines[:start])
    if _count_at(lines, start) is None:
        return [_frame_without_count(path, lines[:start], lines[start:])]
    found, titles = [], lines[:start]
    while start < len(lines):
        frame, start = _next_frame(path, lines, start, titles)
        found.append(frame)
    return found


def _frame_without_count(path: Path, titles: list[Line], lines: list[Line]) -> Frame:
    if _POINT_GROUP.search("\n".join(line.text[:200] for line in titles[:200])):
        raise InputError(
            f"{path} names a point group, so it may list only the unique atoms. Give all of them as XYZ."
        )
    atoms = [line for line in lines if not _is_remark(line)]
    count = re.match(r"\s*([0-9]{1,9})\s+[a-zA-Z]", titles[0].text) if titles else None
    if count and int(count[1]) != len(atoms):
        raise InputError(
            f"{path}, line {titles[0].number} announces {count[1]} atoms, but {len(atoms)} lines follow. "
            "Correct the count or the atoms."
        )
    return Frame((titles or lines)[0].number, partial(_read, path, titles, atoms, []))


def _next_frame(path: Path, lines: list[Line], start: int, titles: list[Line]) -> tuple[Frame, int]:
    """The frame whose count stands at `start`, and where the next one starts."""
    count, head = _count_at(lines, start) or 0, lines[start]
    check_atom_count(count, f"{path}, line {head.number}: the frame")
    tinker, first = _tinker_start(lines, start), start + 1
    if tinker and tinker["box"]:
        raise periodic(f"{path}, line {lines[first].number}")
    comments: list[Line] = []
    if not tinker and first < len(lines) and _is_comment(lines, first, count):
        comments, first = [lines[first]], first + 1
    end = first
    while end < len(lines) and _count_at(lines, end) is None:
        end += 1
    body = [line for line in lines[first:end] if not _is_remark(line)]
    atoms, rest = body[:count], body[count:]
    if comments and comments[0].text.startswith("gdb") and len(rest) == _QM9_TRAILER:
        rest = []
    _check_no_cell(path, rest)
    if len(atoms) < count or any(_is_like_an_atom(line) for line in rest[:MOST_ATOMS]):
        found = len(atoms) + len(rest)
        raise InputError(
            f"{path}, line {head.number} announces {count} atoms, but {found} lines follow"
            f"{' its comment line' if comments else ''}. Correct the count or the atoms."
        )
    comments.append(head._replace(text=head.text.strip().lstrip("0123456789")))
    # Remarks after the atoms may head another frame.
    comments += (filter if end == len(lines) else takewhile)(_is_remark, lines[first:end])
    read = partial(_read, path, [*titles, *comments], atoms, rest, is_tinker=bool(tinker))
    return Frame(head.number, read), end


def _read(
    path: Path, comments: list[Line], atoms: list[Line], rest: list[Line], *, is_tinker: bool = False
) -> Geometry:
    check_atom_count(len(atoms), str(path))
    _check_no_cell(path, atoms)
    columns = lattice = None
    for comment in comments:
        given = entries(comment.text, place := f"{path}, line {comment.number}")
        has_cell = "lattice" in given or re.search(r"\bCELL[({]", comment.text)  # the latter is i-PI's
        if directions := len(re.findall("[t1]", given.get("pbc", "t" if has_cell else ""), re.IGNORECASE)):
            # One word stands for all three directions.
            check_periodic_in_all(
                3 if given.get("pbc", "t").strip().lower() in ("t", "true", "1") else directions, place
            )
            lattice = _lattice_in(comment.text, place)
        columns = (given["properties"], place) if ":" in given.get("properties", "") else columns
    if columns:
        geometry = xyz_columns.by_properties(path, atoms, *columns)
    else:
        geometry = (xyz_columns.by_tinker if is_tinker else xyz_columns.by_position)(path, atoms)
    stated, unread = [], None
    for comment in comments:
        found, seems_to_say_more = in_comment(
            comment.text, geometry.symbols, f"{path}, line {comment.number}"
        )
        stated += found
        unread = comment.text.strip() if seems_to_say_more else unread
    known = {each.what for each in stated if not each.is_doubted}
    by_atom = [each for each in geometry.stated if each.what not in known]
    after = [f"{WARNING}{path}, line {line.number}: what follows the atoms is not read." for line in rest[:1]]
    notes = (*geometry.notes, *after)
    return replace(geometry, unread_comment=unread, stated=(*stated, *by_atom), notes=notes, lattice=lattice)


def _lattice_in(comment: str, place: str) -> Vectors:
    given = re.search(r"""lattice\W* ?= ?["'{\[]([-+\d.e\s,\[\]]+)""", comment, re.IGNORECASE)
    numbers = [number(word) for word in re.findall(r"[^\s,\[\]]+", given[1] if given else "")][:9]
    if len(numbers) < 9 or None in numbers:
        raise periodic(place)
    return Lattice.of(np.array(numbers, float).reshape(3, 3)).vectors


def _check_no_cell(path: Path, lines: list[Line]) -> None:
    for line in lines:
        if _CELL_VECTOR.match(line.text):
            raise periodic(f"{path}, line {line.number}")


def _count_at(lines: list[Line], index: int) -> int | None:
    match = _COUNT.fullmatch(lines[index].text) or _tinker_start(lines, index)
    return int(match[1]) if match else None


def _tinker_start(lines: list[Line], index: int) -> re.Match[str] | None:
    """Tinker's count shares its line with the title, and its atoms have a number before and a type after."""
    if not lines[index].text.lstrip()[:1].isdigit():
        return None
    match = _TINKER_START.match("\n".join(line.text[:200] for line in lines[index : index + 3]).lower())
    first = lines[index + 1 + bool(match["box"])].text.split() if match else []
    return match if len(first) > 5 and first[5].isdecimal() and number(first[2]) is not None else None


def _is_title(lines: list[Line], index: int) -> bool:
    """Before the atoms. An atom's line with a slip in it is not one."""
    if _count_at(lines, index) is not None or _is_like_an_atom(lines[index]):
        return False
    label, *others = re.findall(r'[^\s,;"]+', lines[index].text)
    has_words = any(re.search("[a-z]{2}", re.sub("nan|inf(inity)?", "", word.lower())) for word in others)
    return not (is_element(label) and label[0].isalpha() and others and not has_words)


def _is_comment(lines: list[Line], index: int, count: int) -> bool:
    """Of the line after a count, which is an atom's if the comment is blank or was left out."""
    if not _is_like_an_atom(lines[index]):
        # A count after a blank comment line starts another frame.
        return lines[index].number == lines[index - 1].number + 1 or _count_at(lines, index) is None
    if lines[index].number > lines[index - 1].number + 1:
        return False
    own, following = (fields_of(lines[min(at, len(lines) - 1)].text) or [""] for at in (index, index + 1))
    is_atom = len(own) == len(following) and is_element(own[0]) and None not in map(number, own[1:4])
    if is_atom and own[0].isdecimal():
        # Numbers make a likely comment, so the count decides.
        return index + count < len(lines) and _is_like_an_atom(lines[index + count])
    return not (is_atom and own[0].isalpha() == following[0].isalpha())


def _is_like_an_atom(line: Line) -> bool:
    fields = re.findall(r'[^\s,;"]+', line.text[:400])
    return len(fields) >= 4 and not _is_remark(line) and sum(number(x) is not None for x in fields[1:4]) >= 2


def _is_remark(line: Line) -> bool:
    return line.text.lstrip().lower().startswith(("#", "!", "* xyz", "*xyz"))
