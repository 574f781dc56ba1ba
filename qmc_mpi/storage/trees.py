"""Finds the runs and scans in a folder, at any depth."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from qmc_mpi.storage.run_directory import RunDirectory


def runs_in(path: Path) -> list[RunDirectory]:
    """Those that have begun or are planned, with the points of scans."""
    return [each for each in directories_in(path) if not each.series]


def directories_in(path: Path) -> list[RunDirectory]:
    """Runs, scans and relaxations, each once. A series comes before its runs."""
    return list(_walk(path, set()))


def _walk(path: Path, seen: set[str]) -> Iterator[RunDirectory]:
    # A link may lead back up the tree.
    if not os.path.isdir(path) or (real := os.path.realpath(path)) in seen:
        return
    seen.add(real)
    directory = RunDirectory(path)
    is_run = directory.holds_run() or directory.is_planned()
    if is_run or directory.series:
        yield directory
    # The other tasks of a job array lie inside the first one's run.
    for inner in sorted(path.glob("task-*" if is_run else "[!.]*"), key=_numbers_in_order):
        yield from _walk(inner, seen)


def _numbers_in_order(path: Path) -> list[str | int]:
    """So that seed-2 comes before seed-10."""
    return [int(x) if index % 2 else x for index, x in enumerate(re.split("([0-9]+)", path.name))]
