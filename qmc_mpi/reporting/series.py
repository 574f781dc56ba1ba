"""The features of the scans and relaxations that a report is given."""

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from qmc_mpi.config.scanning import load_scan
from qmc_mpi.errors import InputError
from qmc_mpi.reporting.features import Feature, relaxation_features
from qmc_mpi.reporting.runs import key_of
from qmc_mpi.reporting.twists import curve_of
from qmc_mpi.storage.results import standing_result
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.storage.scan_directory import relaxation_files
from qmc_mpi.storage.trees import directories_in
from qmc_mpi.text_files import read_text


def read_features(given: Sequence[str], on_damage: Callable[[str, str], object]) -> dict[str, list[Feature]]:
    """By the key of each series, from its runs that are finished."""
    found = {}
    for text in given:
        for directory in filter(lambda each: each.series, directories_in(Path(text))):
            key = key_of(directory.path, Path(text) if len(given) == 1 else None)
            try:
                found[key] = _of_a_scan(directory) if directory.holds_scan() else _of_a_relaxation(directory)
            except (InputError, KeyError, TypeError, ValueError, IndexError) as error:
                on_damage(f"The structure of {key}", f"one of its files is damaged ({error}).")
    return {key: features for key, features in found.items() if features}


def read_relaxation(directory: RunDirectory) -> dict[str, Any] | None:
    """relax.json, once a step has ended."""
    if not os.path.exists(path := relaxation_files(directory)[0]):
        return None
    try:
        return dict(json.loads(read_text(path)))
    except (ValueError, TypeError):
        raise InputError(f"{path} is damaged. 'qmc-mpi resume' writes it again.") from None


def _of_a_scan(directory: RunDirectory) -> list[Feature]:
    scan = load_scan(str(directory.scan_config))
    found = {x: standing_result(RunDirectory(directory.path / x.name), furthest=True) for x in scan.points()}
    results = {point: each[1] for point, each in found.items() if each and each[1]["energy"] is not None}
    return curve_of(scan, results).features() if results else []


def _of_a_relaxation(directory: RunDirectory) -> list[Feature]:
    relaxed = read_relaxation(directory)
    return relaxation_features(relaxed) if relaxed else []
