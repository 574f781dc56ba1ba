"""Geometry files of other programs. A reader finds a file's frames, and only the chosen one is read."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from qmc_mpi.errors import InputError
from qmc_mpi.molecule.formats import by_ase, crystals, gaussian, molden, orca, turbomole, xyz
from qmc_mpi.molecule.formats.frames import Choice, Frame, chosen_frame
from qmc_mpi.molecule.formats.statements import from_key
from qmc_mpi.molecule.geometry import Geometry, Stated, check_atom_count
from qmc_mpi.text_files import read_text

# xtb and the GMTKN55 set keep these beside a geometry.
_SIDE_FILES = {".CHRG": ("charge", {"charge"}), ".UHF": ("unpaired", {"multiplicity", "spin"})}


def read_geometry(path: Path, frame: Choice = None) -> Geometry:
    return _with_side_files(path, chosen_frame(frames_in(path), frame, path))


def read_geometries(path: Path, most: int) -> list[Geometry]:
    if len(frames := frames_in(path)) > most:
        raise InputError(f"{path} has {len(frames):,} frames, past the limit of {most:,}. Give a part of it.")
    check_atom_count(min(len(frames), 1), str(path))
    return [_with_side_files(path, frame.read()) for frame in frames]


def frames_in(path: Path) -> Sequence[Frame]:
    text = read_text(path)
    if crystals.is_crystal(text, path):
        return crystals.frames(text, path)
    if path.suffix.lower() in by_ase.READERS:
        return by_ase.frames(text, path)
    if path.suffix.lower() in gaussian.SUFFIXES:
        return gaussian.frames(text, path)
    if molden.is_molden(text):
        return molden.frames(text, path)
    if orca.is_orca(text):
        return orca.frames(text, path)
    if re.search(r"^ ?\$coord", text, re.MULTILINE | re.IGNORECASE):
        return turbomole.frames(text, path)
    return xyz.frames(text, path)


def _with_side_files(path: Path, geometry: Geometry) -> Geometry:
    return replace(geometry, stated=(*geometry.stated, *_from_side_files(path, geometry)))


def _from_side_files(path: Path, geometry: Geometry) -> list[Stated]:
    found, known = [], {stated.what for stated in geometry.stated if not stated.is_doubted}
    for name, (key, kinds) in _SIDE_FILES.items():
        side = path.with_name(name)
        if not kinds & known and os.path.isfile(side):
            found += [from_key(key, word, str(side)) for word in read_text(side).split()[:1]]
    return found
