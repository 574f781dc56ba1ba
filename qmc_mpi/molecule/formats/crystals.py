"""CIF and POSCAR, read by ASE."""

import io
import re
from functools import partial
from pathlib import Path
from typing import Any

from qmc_mpi.errors import InputError
from qmc_mpi.molecule.formats.by_ase import read_by_ase
from qmc_mpi.molecule.formats.frames import Frame
from qmc_mpi.molecule.geometry import Geometry


def is_crystal(path: Path) -> bool:
    is_vasps = re.fullmatch(r"(POS|CONT)CAR[^.]*(\.(?!(ext)?xyz)[^.]*)?", path.name, re.IGNORECASE)
    return path.suffix.lower() in (".cif", ".vasp", ".poscar") or bool(is_vasps)


def frames(text: str, path: Path) -> list[Frame]:
    if path.suffix.lower() != ".cif":
        from ase.io.vasp import read_vasp

        return [Frame(1, partial(read_by_ase, read_vasp, text, str(path)))]
    starts = [each.start() for each in re.finditer(r"^[ \t]*data_", text, re.MULTILINE | re.IGNORECASE)]
    return [
        Frame(line := text.count("\n", 0, start) + 1, partial(_cif, block, f"{path}, from line {line}"))
        for start, end in zip(starts, [*starts[1:], None], strict=False)
        if "_atom_site_" in (block := text[start:end]).lower()
    ]


def _cif(text: str, place: str) -> Geometry:
    from ase.io.cif import parse_cif

    occupancies: list[Any] = []

    def read(file: io.StringIO) -> Any:
        block = next(parse_cif(io.BytesIO(file.getvalue().encode())))
        occupancies.extend(x for x in block.get("_atom_site_occupancy", ()) if not isinstance(x, str))
        return block.get_atoms(fractional_occupancies=False)

    geometry = read_by_ase(read, text, place)
    if any(abs(each - 1) > 1e-3 for each in occupancies):
        raise InputError(f"{place}: some sites are only partly occupied. Give an ordered supercell.")
    return geometry
