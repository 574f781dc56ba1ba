"""Writes a report into its folder, where it replaces nothing but an earlier report."""

import base64
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from qmc_mpi.errors import InputError, WriteFailed
from qmc_mpi.reporting.figures import FORMATS
from qmc_mpi.reporting.plots import CAPTIONS
from qmc_mpi.storage.own_files import OwnFiles, set_aside

PAGE = "report.html"
_PAGE_PATTERN = (
    rb'<!DOCTYPE html>\n<html lang="en">\n.*<title>Report on .*'
    rb"<footer>qmc-mpi \S+</footer>\n</body>\n</html>\n"
)
_PICTURE_PATTERN = rb'<img alt="Plot: (\w+)" src="data:image/png;base64,((?:[\w+/=]{4})*)">'
_TABLE_BEGINNINGS = {
    "runs.csv": b"run,formula,charge,multiplicity,network,seed,train_steps,state,provisional,energy,",
    "seeds.csv": b"calculation,formula,charge,multiplicity,network,runs,seeds,energy,",
    "sums.csv": b"sum,energy_ha,error_ha,energy_ev,error_ev,energy_kcal_per_mol,error_kcal_per_mol,",
}


def write_report(folder: Path, files: Mapping[str, bytes]) -> dict[Path, Path]:
    """Writes all or nothing. Returns the new names of an unlisted earlier report's files."""
    own = OwnFiles(folder, "report")
    unproven = [] if os.path.lexists(own.ledger) else _recognise_unlisted(own)
    in_the_way = own.in_the_way(files)
    if others := [path.name for path in in_the_way if path not in unproven]:
        raise InputError(
            f"no file was written, since {folder} has {', '.join(others)}, which report did not write or "
            "which changed since. Move that away, or give the report another folder with -o."
        )
    try:
        moved = {path: set_aside(path) for path in in_the_way}
        # An earlier report's picture, of other runs, must not pass for this one's.
        occasional = {
            "states.csv",
            "structure.csv",
            *(f"{name}.{kind}" for name in CAPTIONS for kind in FORMATS),
        }
        own.write(files, outdated=occasional - files.keys())
    except WriteFailed as error:
        raise InputError(
            f"{str(error).partition('. ')[0]}. Give the report another folder with -o."
        ) from None
    return moved


def _recognise_unlisted(own: OwnFiles) -> list[Path]:
    """For a report with no list of its files, as the first release wrote it, or as `cp *` copies it.

    Claims the pictures that its page holds. Returns its page and tables, in which an edit would not show.
    """
    page = _content(own.folder / PAGE)
    if not re.fullmatch(_PAGE_PATTERN, page, re.DOTALL):
        return []
    for name, picture in re.findall(_PICTURE_PATTERN, page):
        with suppress(ValueError):
            own.claim(f"{name.decode()}.png", base64.b64decode(picture))
    tables = [
        name for name, text in _TABLE_BEGINNINGS.items() if _content(own.folder / name).startswith(text)
    ]
    return [own.folder / name for name in (PAGE, *tables)]


def _content(path: Path) -> bytes:
    with suppress(OSError):
        return path.read_bytes() if path.is_file() and not path.is_symlink() else b""
    return b""
