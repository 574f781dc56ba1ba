"""CIF and POSCAR, read by ASE. Where ASE would guess, the file is refused."""

import io
import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from qmc_mpi.errors import InputError
from qmc_mpi.molecule.elements import ATOMIC_NUMBERS
from qmc_mpi.molecule.formats.by_ase import read_by_ase
from qmc_mpi.molecule.formats.frames import Frame
from qmc_mpi.molecule.geometry import Geometry

_TYPES, _LABELS = "_atom_site_type_symbol", "_atom_site_label"
_OPERATIONS = "_space_group_symop_operation_xyz _space_group_symop.operation_xyz _symmetry_equiv_pos_as_xyz"
# The space groups whose name leaves open where the origin is, or which axes are meant.
_TWO_ORIGINS = {48, 50, 59, 68, 70, 85, 86, 88, 125, 126, 129, 130, 133, 134, 137, 138, 141, 142, 201, 203}
_TWO_SETTINGS = {*range(3, 16), *_TWO_ORIGINS, 146, 148, 155, 160, 161, 166, 167, 222, 224, 227, 228}


def is_crystal(text: str, path: Path) -> bool:
    # A file that was converted from a POSCAR often keeps the word in its name.
    is_named = re.search("(POS|CONT)CAR(?!.*xyz$)", path.name, re.IGNORECASE)
    is_vasps = is_named and re.match(r".*\n[ \t]*[-+.\d]", text)
    return bool(is_vasps or (path.suffix.lower() in (".cif", ".vasp", ".poscar") and text.strip()))


def frames(text: str, path: Path) -> list[Frame]:
    if path.suffix.lower() != ".cif":
        return [Frame(1, partial(_poscar, text, str(path)))]
    starts = [each.start() for each in re.finditer(r"^[ \t]*data_", text, re.MULTILINE | re.IGNORECASE)]
    return [
        Frame(line := text.count("\n", 0, start) + 1, partial(_cif, block, f"{path}, from line {line}"))
        for start, end in zip(starts, [*starts[1:], None], strict=False)
        if "_atom_site_" in (block := text[start:end]).lower()
    ]


def _poscar(text: str, place: str) -> Geometry:
    from ase.io.vasp import read_vasp

    lines = [line.strip() for line in text.split("\n")] + [""] * 8
    if lines[5][:1].isdigit():
        raise InputError(f"{place}, line 6: the elements are not named. Add a line of symbols above it.")
    geometry = read_by_ase(read_vasp, text, place)
    after = 8 + lines[7].lower().startswith("s") + len(geometry.symbols)
    if re.match(r"[-+.\d]", lines[after]):
        raise InputError(f"{place}, line {after + 1}: there are more atoms than line 7 counts. Correct it.")
    return geometry


def _cif(text: str, place: str) -> Geometry:
    from ase.io.cif import CIFBlock, parse_cif

    def read(file: io.StringIO) -> Any:
        tags: dict[str, Any] = dict(next(parse_cif(io.BytesIO(file.getvalue().encode()))))
        if _TYPES in tags:
            tags[_TYPES] = [each.capitalize() for each in tags[_TYPES]]
        else:
            tags[_LABELS] = [x if x[0] in ATOMIC_NUMBERS else x.capitalize() for x in tags[_LABELS]]
        atoms = (block := CIFBlock("", tags)).get_atoms(fractional_occupancies=False)
        if fault := _fault_in(block, atoms):
            raise InputError(f"{place}: {fault}")
        return atoms

    return read_by_ase(read, text, place)


def _fault_in(block: Any, atoms: Any) -> str | None:
    if not atoms.pbc.all():
        return "the cell is missing. Add its three lengths and three angles."
    for label in () if _TYPES in block else block[_LABELS]:
        if label[:2].isupper() and label[1:2].isalpha() and label[:2].capitalize() in ATOMIC_NUMBERS:
            return f"the label {label} may name either of two elements. Add the column {_TYPES}."
    group = atoms.info["spacegroup"].no
    is_named = any(re.search("hall|h-m", x) and not re.fullmatch(r"P ?1|[?.]", str(block[x])) for x in block)
    if not any(map(block.get, _OPERATIONS.split())) and (group in _TWO_SETTINGS or (group == 1 and is_named)):
        return "its space group's name does not settle where the atoms are. List the symmetry operations."
    sites = block.get_unsymmetrized_structure()
    shifts = sites.get_scaled_positions()[:, None] - atoms.get_scaled_positions()
    is_shared = (atoms.numbers[abs(shifts - shifts.round()).sum(-1).argmin(1)] != sites.numbers).any()
    occupancies = [x for x in block.get("_atom_site_occupancy", ()) if not isinstance(x, str)]
    if is_shared or not np.allclose(occupancies, 1, atol=1e-3):
        return "some sites are only partly occupied. Give an ordered supercell."
    return None
