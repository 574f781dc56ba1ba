"""PDB and SDF, read by ASE. What ASE passes over, such as charges, is read here.

ase.io is slow to import, so only a file that needs it does so.
"""

import io
import math
import re
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from qmc_mpi.errors import InputError
from qmc_mpi.molecule.atom_lines import is_element
from qmc_mpi.molecule.elements import ATOMIC_NUMBERS
from qmc_mpi.molecule.formats import hydrogens
from qmc_mpi.molecule.formats.comments import with_titles
from qmc_mpi.molecule.formats.frames import Frame, parts_between
from qmc_mpi.molecule.formats.objects import from_ase
from qmc_mpi.molecule.formats.statements import in_entries, kinds
from qmc_mpi.molecule.geometry import WARNING, Geometry, Stated, check_atom_count, doubted, periodic

_LARGEST_FRAME = 2**20  # characters
# By a molfile's code for an atom's charge.
_MOLFILE_CHARGES = {"1": 3, "2": 2, "3": 1, "5": -1, "6": -2, "7": -3}
_MOLFILE_DOUBLET, _MOLFILE_AROMATIC = "4", 4


class Reader(NamedTuple):
    separator: str  # the line between frames
    read: Callable[[str, str], Geometry]  # from a frame's text and its place


def frames(text: str, path: Path) -> list[Frame]:
    reader = READERS[path.suffix.lower()]
    for cell in re.finditer(r"^CRYST1(.{27})", text, re.MULTILINE):
        # A unit cube is what stands there for no cell.
        if set(cell[1].split()) - {"1.000", "0.000"}:
            raise periodic(f"{path}, line {text.count(chr(10), 0, cell.start()) + 1}")
    return [
        Frame(line, partial(reader.read, part, f"{path}, from line {line}"))
        for line, part in parts_between(reader.separator, text)
        if reader.read is not _pdb or re.search("^(ATOM|HETATM)", part, re.MULTILINE)
    ]


def read_by_ase(read: Callable[[io.StringIO], Any], text: str, place: str) -> Geometry:
    """Not through ase.io.read: once mpi4py is loaded that calls MPI, which aborts if it has not started."""
    if len(text) > _LARGEST_FRAME:
        raise InputError(f"{place}: the frame is over {_LARGEST_FRAME >> 20} MB. Give one molecule.")
    try:
        with warnings.catch_warnings(action="ignore"):
            atoms = read(io.StringIO(text))
    except InputError:
        raise
    # ASE's readers raise whatever their parsing runs into.
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:150].rstrip(".")
        raise InputError(f"{place}: ASE cannot read this ({cause}). Correct it, or give XYZ.") from None
    return from_ase(atoms, place)


def _pdb(text: str, place: str) -> Geometry:
    from ase.io.proteindatabank import read_proteindatabank

    records = [line.ljust(80) for line in text.split("\n") if line.startswith(("ATOM", "HETATM"))]
    check_atom_count(len(records), place)
    if len({line[16] for line in records} - {" "}) > 1:
        raise InputError(f"{place}: some atoms have alternate locations. Keep one of each.")
    notes, symbols = [], [line[76:78].strip() for line in records]
    if not all(map(is_element, symbols)):
        notes.append(f"{WARNING}{place}: there is no element column, so elements come from the atoms' names.")
        symbols = [
            x if x.isalpha() else _named_element(line, place)
            for x, line in zip(symbols, records, strict=True)
        ]
    symbols = ["H" if symbol in ("D", "T") else symbol for symbol in symbols]
    filled = "".join(f"{line[:76]}{symbol:>2}\n" for line, symbol in zip(records, symbols, strict=True))
    geometry = read_by_ase(read_proteindatabank, filled, place)
    if len(geometry.symbols) != len(records):
        raise InputError(f"{place}: some atoms' lines are out of their columns. Correct them, or give XYZ.")
    given = (line[78:80] if re.fullmatch("[0-9][-+]|[-+][0-9]", line[78:80]) else "0" for line in records)
    charges = [int("".join(sorted(each))) for each in given]  # the sign sorts first
    hydrogens.check_by_distances(geometry, charges, place)
    geometry = replace(geometry, stated=(*geometry.stated, *_formal(charges, place)))
    geometry = with_titles(
        geometry, re.findall("^(?:TITLE|COMPND)(.{0,80})", text, re.MULTILINE)[:100], place
    )
    if sum(ATOMIC_NUMBERS[symbol] for symbol in geometry.symbols) % 2 and kinds(geometry.stated) <= {"unit"}:
        notes.append(
            f"{WARNING}{place}: the atoms make a radical. Check that no hydrogen or charge is missing."
        )
    return replace(geometry, notes=tuple(notes))


def _named_element(record: str, place: str) -> str:
    """A one-letter element's name starts in column 14, unless it has four characters."""
    name, residue = record[12:16], record[17:20].strip()
    letters = "".join(re.findall("[A-Za-z]+", name)[:1])
    one, two = letters[:1], letters[:2]
    if not is_element(two) or not is_element(one):
        return two if is_element(two) else one
    if not two.isupper() or two in ("CL", "BR", "SI", "FE") or letters == residue:
        return two
    if not name[0].isalpha() or " " not in name:
        return one
    if one in "HCNOSP" and len(two) == 2:
        # Some programs start every name in column 13.
        raise InputError(
            f"{place}: the atom {name.strip()!r} may be {one} or {two.capitalize()}. Give its element in "
            "columns 77 and 78, or give XYZ."
        )
    return two


def _molfile(text: str, place: str) -> Geometry:
    from ase.io.sdf import read_sdf

    if "V3000" in "".join(text.split("\n")[3:4]):
        raise InputError(f"{place}: ASE reads V2000 molfiles, and this is V3000. Save it as V2000 or XYZ.")
    text = re.sub(r"^(.{30} )[DT] ", r"\1H ", text, flags=re.MULTILINE)
    geometry, lines = read_by_ase(read_sdf, text, place), text.split("\n")
    count = len(geometry.symbols)
    if lines[3][:3].strip() != str(count):
        raise InputError(f"{place}: {lines[3][:3].strip()} atoms are announced, but {count} follow. Mend it.")
    if lines[1][20:22] == "2D":
        raise InputError(f"{place}: this is a 2D drawing, not a geometry. Export 3D coordinates.")
    atoms = lines[4 : 4 + count]
    codes = [line[36:39].strip() for line in atoms]
    charges = _by_atom("CHG", text, count) or [_MOLFILE_CHARGES.get(code, 0) for code in codes]
    radicals = _by_atom("RAD", text, count) or [2 if code == _MOLFILE_DOUBLET else 0 for code in codes]
    bonds = _bond_orders(lines[4 + count :][: sum(_integers(lines[3][3:6]))], count)
    if any(bonds) or any(radicals) or count == 1:
        filled = map(_filled_valence, atoms, bonds, radicals)
        hydrogens.check_by_bonds(geometry, list(filled), charges, place)
    else:
        hydrogens.check_by_distances(geometry, charges, place)
    stated, spins = _formal(charges, place), [each for each in radicals if each]
    if len(spins) == 1:
        stated.append(Stated("multiplicity", spins[0], place, "M  RAD"))
    elif spins:
        stated.append(doubted("multiplicity", 1 + sum(spins) - len(spins), place, "several radicals"))
    stated += in_entries(re.findall(r"^>.{0,80}?<(\w+)>.*\n *(\S+)", text, re.MULTILINE), place)
    return with_titles(replace(geometry, stated=(*geometry.stated, *stated)), [lines[0], lines[2]], place)


def _by_atom(key: str, text: str, count: int) -> list[int]:
    """Empty if there is no such line."""
    given: dict[int, int] = {}
    for numbers in map(_integers, re.findall(f"^M  {key}(.*)", text, re.MULTILINE)):
        given.update(zip(numbers[1::2], numbers[2::2], strict=False))
    return [given.get(atom, 0) for atom in range(1, count + 1)] if given else []


def _bond_orders(lines: list[str], count: int) -> list[float]:
    orders = [0.0] * count
    for line in lines:
        *ends, order = _integers(f"{line[:3]} {line[3:6]} {line[6:9]}") or [0]
        for end in (end for end in ends if 0 < end <= count):
            orders[end - 1] += 1.5 if order == _MOLFILE_AROMATIC else order
    return orders


def _filled_valence(line: str, bonds: float, radical: int) -> float:
    """How many of an atom's valences are not left for hydrogens. It may state its own, with 15 for 0."""
    if stated := sum(_integers(line[48:51])):
        return math.inf if stated % 15 <= bonds else -math.inf
    return bonds + {0: 0, 2: 1}.get(radical, 2)


def _formal(charges: list[int], place: str) -> list[Stated]:
    return [Stated("charge", sum(charges), place, "the atoms' formal charges")] if any(charges) else []


def _integers(text: str) -> list[int]:
    return [int(each) for each in re.findall("[-+]?[0-9]{1,9}", text)]


READERS = {
    **dict.fromkeys((".pdb", ".ent"), Reader("END", _pdb)),
    **dict.fromkeys((".sdf", ".sd", ".mol"), Reader(r"\${4}", _molfile)),
}
