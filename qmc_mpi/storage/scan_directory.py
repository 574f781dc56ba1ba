"""The rule that no scan overwrites another, or a run."""

import os
from pathlib import Path

from qmc_mpi.config.identity import ADJUSTABLE, changed_keys, first_few
from qmc_mpi.config.scanning import Scan, load_scan
from qmc_mpi.config.settings import Settings
from qmc_mpi.errors import InputError
from qmc_mpi.storage.run_directory import RunDirectory, load_stored

_GEOMETRY = ("scan.frames", "scan.bond", "scan.lengths")


def curve_files(directory: RunDirectory) -> tuple[Path, Path]:
    return directory.path / "scan.csv", directory.path / "scan.png"


def stored_scan(directory: RunDirectory) -> Settings | None:
    return load_stored(directory.scan_config, load_scan).settings if directory.holds_scan() else None


def check_free_for_scan(directory: RunDirectory, scan: Scan) -> None:
    """Refuses unless the directory is new, has none of a scan's files, or holds this same scan."""
    remedy, asked = "Choose another directory with -o.", scan.settings
    if not asked.evaluate.steps or asked.evaluate.checkpoint is not None:
        raise InputError(
            "a scan measures the end of each point's training. Leave out evaluate.steps=0 or .checkpoint."
        )
    if stored := stored_scan(directory):
        if changed := [key for key in changed_keys(stored, asked) if key in _GEOMETRY]:
            raise InputError(
                f"{directory.path} holds a scan of other points ({first_few(changed)}). {remedy}"
            )
        if stored.scan.reach != asked.scan.reach:
            raise InputError(
                f"{directory.path} holds a scan with scan.reach={stored.scan.reach}, which has decided how "
                "its points start. Leave that setting out, or choose another directory with -o."
            )
        directory.check_same_run(stored, asked, ADJUSTABLE, remedy)
    elif os.path.isfile(directory.path) or directory.stored_settings():
        raise InputError(f"{directory.path} is a file, or holds a single run. {remedy}")
    else:
        for path in filter(os.path.lexists, (directory.scan_config, *curve_files(directory))):
            raise InputError(
                f"{directory.path} has a {path.name} that belongs to no scan of qmc-mpi. {remedy}"
            )
