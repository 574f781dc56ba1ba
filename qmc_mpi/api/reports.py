"""`report` and `status`, for scripts. They start neither MPI nor JAX."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from qmc_mpi.api.arithmetic import EnergySum
from qmc_mpi.api.building import PathLike
from qmc_mpi.api.results import Result, path_of
from qmc_mpi.errors import InputError
from qmc_mpi.parallel.launch import speaks_without_team
from qmc_mpi.reporting.features import Feature
from qmc_mpi.reporting.status import RunStatus, statuses
from qmc_mpi.reporting.whole import make_report, read_summary, report_folder
from qmc_mpi.storage.journal import quietly


@dataclass(frozen=True)
class Report:
    folder: Path  # with report.html, the plots and the CSV files
    sums: dict[str, EnergySum]  # by their texts
    structure: dict[str, dict[str, Feature]]  # by the key of each scan or relaxation, and by quantity


def report(
    *runs: PathLike | Result,
    output: PathLike | None = None,
    sums: str | Sequence[str] = (),
    formats: str | Sequence[str] = (),
    quiet: bool = False,
) -> Report:
    """Of results, run directories or trees of them. Under a launcher, only the first rank writes."""
    paths = list(map(path_of, runs))
    sums, formats = ([x] if isinstance(x, str) else x for x in (sums, formats))
    if not paths:
        raise InputError("report needs a run. Give results, run directories or a folder of them.")
    if others := set(formats) - {"png", "svg", "pdf"}:
        raise InputError(f"the plots cannot be written as {min(others)!r}. Choose svg or pdf.")
    folder = report_folder(paths, os.path.expanduser(output) if output else None)
    with quietly(quiet):
        if speaks_without_team():
            summary = make_report(paths, folder, sums, formats)
        else:
            summary = read_summary(paths, sums)
    structure = {key: {each.name: each for each in own} for key, own in summary.features.items()}
    return Report(folder, {each.text: EnergySum(each) for each in summary.sums}, structure)


def status(directory: PathLike | Result) -> list[RunStatus]:
    """Of a run, or of each run in a tree."""
    return statuses(Path(path_of(directory)))
