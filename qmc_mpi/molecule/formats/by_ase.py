"""PDB, SDF and Gaussian input, read by ASE. What ASE passes over, such as charges, is read here."""

import io
import re
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from qmc_mpi.errors import InputError
from qmc_mpi.molecule.atom_lines import read_atom, with_plain_minus
from qmc_mpi.molecule.formats.frames import Frame
from qmc_mpi.molecule.formats.objects import from_ase
from qmc_mpi.molecule.formats.statements import from_key
from qmc_mpi.molecule.geometry import WARNING, Geometry, Stated, check_atom_count, periodic

_LARGEST_FRAME = 2**20  # characters
# By a molfile's code for an atom's charge; 4 marks a radical.
_MOLFILE_CHARGES = {"1": 3, "2": 2, "3": 1, "5": -1, "6": -2, "7": -3}
_COMMON_VALENCES = {"C": 4, "N": 3, "O": 2}


class Reader(NamedTuple):
    separator: str  # the line between frames
    read: Callable[[str, str], Geometry]  # from a frame's text and its place


def frames(text: str, path: Path) -> list[Frame]:
    reader, found, line = READERS[path.suffix.lower()], [], 1
    for part in re.split(rf"^{reader.separator}[^\n]*\n?", text, flags=re.MULTILINE | re.IGNORECASE):
        is_pdb_without_atoms = reader.read is _pdb and not re.search("^(ATOM|HETATM)", part, re.MULTILINE)
        if part.strip() and not is_pdb_without_atoms:
            found.append(Frame(line, partial(reader.read, part, f"{path}, from line {line}")))
        line += part.count("\n") + 1
    for cell in re.finditer(r"^CRYST1(.{27})", text, re.MULTILINE):
        # A unit cube is what stands there for no cell.
        if set(cell[1].split()) - {"1.000", "0.000"}:
            raise periodic(f"{path}, line {text.count(chr(10), 0, cell.start()) + 1}")
    return found


def _by_ase(text: str, place: str, module: str, function: str) -> Geometry:
    """Not through ase.io.read: once mpi4py is loaded that calls MPI, which aborts if it has not started."""
    try:
        read = getattr(import_module(f"ase.io.{module}"), function)
    except ImportError:
        raise InputError(f"{place}: this format is read by ASE. Install it: pip install ase") from None
    if len(text) > _LARGEST_FRAME:
        raise InputError(f"{place}: the frame is over {_LARGEST_FRAME >> 20} MB. Give one molecule.")
    try:
        with warnings.catch_warnings(action="ignore"):
            atoms = read(io.StringIO(text))
    # ASE's readers raise whatever their parsing runs into.
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:150].rstrip(".")
        raise InputError(f"{place}: ASE cannot read this ({cause}). Correct it, or give XYZ.") from None
    return from_ase(atoms, place)


def _pdb(text: str, place: str) -> Geometry:
    records = [line for line in text.split("\n") if line.startswith(("ATOM", "HETATM"))]
    check_atom_count(len(records), place)
    if len({line[16:17] for line in records} - {" "}) > 1:
        raise InputError(f"{place}: some atoms have alternate locations. Keep one of each.")
    geometry, notes = _by_ase("\n".join(records) + "\n", place, "proteindatabank", "read_proteindatabank"), []
    given = (line[78:80] for line in records if re.fullmatch("[0-9][-+]|[-+][0-9]", line[78:80]))
    charges = [int("".join(sorted(each))) for each in given]  # the sign sorts first
    if not all(line[76:78].strip() for line in records):
        notes.append(f"{WARNING}{place}: there is no element column, so elements come from the atoms' names.")
    if "C" in geometry.symbols and "H" not in geometry.symbols:
        notes.append(f"{WARNING}{place}: there is no hydrogen. PDB files often leave it out; none is added.")
    return replace(geometry, stated=(*geometry.stated, *_formal(charges, place)), notes=tuple(notes))


def _molfile(text: str, place: str) -> Geometry:
    if "V3000" in "".join(text.split("\n")[3:4]):
        raise InputError(f"{place}: ASE reads V2000 molfiles, and this is V3000. Save it as V2000 or XYZ.")
    text = re.sub(r"^(.{30} )[DT] ", r"\1H ", text, flags=re.MULTILINE)
    geometry, lines = _by_ase(text, place, "sdf", "read_sdf"), text.split("\n")
    count, notes = len(geometry.symbols), []
    if lines[3][:3].strip() != str(count):
        raise InputError(f"{place}: {lines[3][:3].strip()} atoms are announced, but {count} follow. Mend it.")
    if lines[1][20:22] == "2D":
        raise InputError(f"{place}: this is a 2D drawing, not a geometry. Export 3D coordinates.")
    charges, radicals = (
        [int(value) for line in re.findall(f"^M  {key}(.*)", text, re.M) for value in _integers(line)[2::2]]
        for key in ("CHG", "RAD")
    )
    charges = charges or [_MOLFILE_CHARGES.get(line[36:39].strip(), 0) for line in lines[4 : 4 + count]]
    stated = _formal(charges, place)
    if len(radicals) == 1 and radicals[0]:
        stated.append(Stated("multiplicity", radicals[0], place, "M  RAD"))
    elif radicals:
        notes.append(f"{WARNING}{place}: several radicals leave the spin open. Check molecule.multiplicity.")
    if not radicals and not any(charges) and _lacks_bonds(geometry, lines[3], lines[4 + count :]):
        notes.append(f"{WARNING}{place}: the bonds suggest that hydrogens were left out; none is added.")
    return replace(geometry, stated=(*geometry.stated, *stated), notes=tuple(notes))


def _lacks_bonds(geometry: Geometry, counts: str, bonds: list[str]) -> bool:
    valences = [0.0] * (len(geometry.symbols) + 1)
    for line in bonds[: sum(map(int, _integers(counts[3:6])))]:
        *ends, order = map(int, _integers(f"{line[:3]} {line[3:6]} {line[6:9]}") or ["0"])
        for end in (end for end in ends if 0 < end < len(valences)):
            valences[end] += 1.5 if order == 4 else order
    atoms = zip(geometry.symbols, valences[1:], strict=True)
    return any(valences) and any(valence < _COMMON_VALENCES.get(symbol, 0) for symbol, valence in atoms)


def _gaussian(text: str, place: str) -> Geometry:
    """ASE is given a Z-matrix alone, since it refuses some keywords and opens files that others name."""
    text = re.sub(r"^ *[!%].*\n|!.*", "", with_plain_minus(text).replace("\t", " "), flags=re.MULTILINE)
    route, _, molecule, *later = [*re.split(r"\n *\n", text.strip()), "", ""]
    head, *lines = molecule.split("\n")
    pair = _integers(head)[:2]
    if not route.startswith("#") or len(pair) < 2 or re.search("[a-z.]", head, re.IGNORECASE):
        raise InputError(
            f"{place}: expected a route, a title, and the charge and multiplicity above the atoms, with a "
            "blank line after each of the first two. Correct that, or give XYZ."
        )
    units = "".join(re.findall(r"\bunits? ?(?:=? ?\([^)]{0,40}\)|=? ?\w+)", route.lower()))
    if "rad" in units:
        raise InputError(f"{place}: angles in radians cannot be read. Give degrees, or XYZ.")
    unit = "bohr" if re.search(r"\b(?:au|bohrs?)\b", units) else "angstrom"
    stated = [Stated("unit", unit, place, units or "Gaussian's default")]
    for key, value in zip(("charge", "multiplicity"), pair, strict=True):
        stated.append(from_key(key, value, place)._replace(text=head.strip()))
    variables = [block for block in later[:2] if re.match(r" *[a-z]\w*[ =]+[-.\d]", block, re.IGNORECASE)]
    return replace(_gaussian_atoms(lines, variables, place), stated=tuple(stated))


def _gaussian_atoms(lines: list[str], variables: list[str], place: str) -> Geometry:
    ends = (n for n, line in enumerate(lines) if re.match(" *(variables|constants)", line, re.IGNORECASE))
    count = next(ends, len(lines))
    check_atom_count(count, place)
    plain = (re.sub(r"\((?:iso|fragment)=\d+\)", "", line, flags=re.IGNORECASE) for line in lines[:count])
    rows = [line.replace(",", " ").split() or [""] for line in plain]
    if any(row[0].lower() == "tv" for row in rows):
        raise periodic(place)
    if len(rows[0]) > 1:
        # A 0 or -1 before the coordinates frees or freezes the atom.
        rows = [[row[0], *row[2:]] if len(row) == 5 and row[1] in ("0", "-1") else row for row in rows]
        return Geometry.of(read_atom(row, f"{place}, atom {n}") for n, row in enumerate(rows, 1))
    symbols = [read_atom([row[0], *"000"], f"{place}, atom {n}")[0] for n, row in enumerate(rows, 1)]
    numbers = {row[0]: str(n) for n, row in reversed([*enumerate(rows, 1)]) if not row[0].isdecimal()}
    matrix = [
        " ".join([symbol, *(numbers.get(x, x) if n % 2 == 0 else x for n, x in enumerate(row[1:]))])
        for symbol, row in zip(symbols, rows, strict=True)
    ]
    block = "\n".join([*matrix, *(lines[count:] or ["Variables:"] * bool(variables)), *variables])
    geometry = _by_ase(f"# hf\n\ntitle\n\n0 1\n{block}\n\n", place, "gaussian", "read_gaussian_in")
    if list(geometry.symbols) != symbols:
        raise InputError(f"{place}: ASE reads only some of this Z-matrix's atoms. Give XYZ.")
    return geometry


def _formal(charges: list[int], place: str) -> list[Stated]:
    return [Stated("charge", sum(charges), place, "the atoms' formal charges")] if any(charges) else []


def _integers(text: str) -> list[str]:
    return re.findall("[-+]?[0-9]{1,9}", text)


READERS = {
    **dict.fromkeys((".pdb", ".ent"), Reader("END", _pdb)),
    **dict.fromkeys((".sdf", ".sd", ".mol"), Reader(r"\${4}", _molfile)),
    **dict.fromkeys((".gjf", ".com", ".gau"), Reader(" *--link1--", _gaussian)),
}
