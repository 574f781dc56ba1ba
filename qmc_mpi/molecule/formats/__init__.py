"""Geometry files of other programs. A reader finds a file's frames, and only the chosen one is read."""

import os
import re
from dataclasses import replace
from pathlib import Path

from qmc_mpi.molecule.formats import by_ase, turbomole, xyz
from qmc_mpi.molecule.formats.frames import Choice, chosen_frame
from qmc_mpi.molecule.formats.statements import from_key
from qmc_mpi.molecule.geometry import Geometry, Stated
from qmc_mpi.text_files import read_text

# xtb and the GMTKN55 set keep these beside a geometry.
_SIDE_FILES = {".CHRG": ("charge", {"charge"}), ".UHF": ("unpaired", {"multiplicity", "spin"})}


def read_geometry(path: Path, frame: Choice = None) -> Geometry:
    text = read_text(path)
    if path.suffix.lower() in by_ase.READERS:
        frames = by_ase.frames(text, path)
    elif re.search(r"^ ?\$coord", text, re.MULTILINE | re.IGNORECASE):
        frames = turbomole.frames(text, path)
    else:
        frames = xyz.frames(text, path)
    geometry = chosen_frame(frames, frame, path)
    return replace(geometry, stated=(*geometry.stated, *_from_side_files(path, geometry)))


def _from_side_files(path: Path, geometry: Geometry) -> list[Stated]:
    found = []
    for name, (key, kinds) in _SIDE_FILES.items():
        side = path.with_name(name)
        if not kinds & {stated.what for stated in geometry.stated} and os.path.isfile(side):
            found += [from_key(key, word, str(side)) for word in read_text(side).split()[:1]]
    return found
