"""The rule that no scan or relaxation overwrites another, or a run."""

import os
from pathlib import Path

from qmc_mpi.config.identity import ADJUSTABLE, changed_keys, first_few
from qmc_mpi.config.loading import load
from qmc_mpi.config.scanning import Scan, load_scan
from qmc_mpi.config.settings import Settings
from qmc_mpi.errors import InputError
from qmc_mpi.storage.run_directory import SERIES_NAMES, RunDirectory, load_stored

_GEOMETRY = ("scan.frames", "scan.bond", "scan.lengths")
_REMEDY = "Choose another directory with -o."


def curve_files(directory: RunDirectory) -> tuple[Path, Path]:
    return directory.path / "scan.csv", directory.path / "scan.png"


def relaxation_files(directory: RunDirectory) -> tuple[Path, Path, Path]:
    return directory.path / "relax.json", directory.path / "trajectory.xyz", directory.path / "relaxed.xyz"


def stored_series(directory: RunDirectory, command: str) -> Settings | None:
    loader = load_scan if command == "scan" else load
    return (
        load_stored(directory.series_config(command), loader).settings
        if directory.series == command
        else None
    )


def stored_scan(directory: RunDirectory) -> Settings | None:
    return stored_series(directory, "scan")


def check_free_for_relaxation(directory: RunDirectory, asked: Settings) -> None:
    if stored := stored_series(directory, "relax"):
        directory.check_same_run(stored, asked, ADJUSTABLE, _REMEDY)
    else:
        _check_unused(directory, "relax", relaxation_files(directory))


def check_free_for_scan(directory: RunDirectory, scan: Scan) -> None:
    """Refuses unless the directory is new, has none of a scan's files, or holds this same scan."""
    asked = scan.settings
    if not asked.evaluate.steps or asked.evaluate.checkpoint is not None:
        raise InputError(
            "a scan measures the end of each point's training. Leave out evaluate.steps=0 or .checkpoint."
        )
    if stored := stored_scan(directory):
        if changed := [key for key in changed_keys(stored, asked) if key in _GEOMETRY]:
            raise InputError(
                f"{directory.path} holds a scan of other points ({first_few(changed)}). {_REMEDY}"
            )
        if stored.scan.shared != asked.scan.shared:
            raise InputError(
                f"{directory.path} holds a scan with scan.shared={stored.scan.shared}. {_REMEDY}"
            )
        if stored.scan.reach != asked.scan.reach:
            raise InputError(
                f"{directory.path} holds a scan with scan.reach={stored.scan.reach}, which has decided how "
                "its points start. Leave that setting out, or choose another directory with -o."
            )
        directory.check_same_run(stored, asked, ADJUSTABLE, _REMEDY)
    else:
        _check_unused(directory, "scan", curve_files(directory))


def _check_unused(directory: RunDirectory, command: str, files: tuple[Path, ...]) -> None:
    if os.path.isfile(directory.path) or directory.stored_settings():
        raise InputError(f"{directory.path} is a file, or holds a single run. {_REMEDY}")
    if directory.series:
        raise InputError(f"{directory.path} holds a {SERIES_NAMES[directory.series]}. {_REMEDY}")
    for path in filter(os.path.lexists, (directory.series_config(command), *files)):
        kind = SERIES_NAMES[command]
        raise InputError(
            f"{directory.path} has a {path.name} that belongs to no {kind} of qmc-mpi. {_REMEDY}"
        )
