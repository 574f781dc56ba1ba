"""What `status` shows of a run, or of a tree of them."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from qmc_mpi.config.scanning import load_scan
from qmc_mpi.errors import InputError
from qmc_mpi.reporting.condition import Status, Work
from qmc_mpi.reporting.durations import in_words
from qmc_mpi.reporting.runs import key_of, no_run_in, read_run
from qmc_mpi.reporting.series import read_relaxation
from qmc_mpi.reporting.tables import Table, with_error
from qmc_mpi.reporting.text import aligned, printable
from qmc_mpi.storage.lock import is_held
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.storage.trees import directories_in


@dataclass(frozen=True)
class RunStatus:
    key: str
    directory: str
    status: Status
    cause: str | None = None  # of a stop or a failure
    stage: str | None = None  # where it has work left: start, train, evaluate or dmc
    step: int | None = None
    steps: int | None = None
    seconds_left: float | None = None
    energy: float | None = None  # VMC's, in hartree
    energy_error: float | None = None
    provisional: bool = False
    dmc_energy: float | None = None
    dmc_energy_error: float | None = None
    warnings: tuple[str, ...] = ()


def statuses(folder: Path) -> list[RunStatus]:
    """A run whose files cannot be read has failed, and does not hide the others."""
    found: dict[Path, RunStatus] = {}
    asked: dict[Path, int] = {}  # the training steps of scans' points
    for directory in directories_in(folder):
        path = directory.path
        try:
            if directory.holds_scan():
                scan = load_scan(str(directory.scan_config))
                for point in scan.points():
                    place = path / point.name
                    found[place] = RunStatus(key_of(place, folder), str(place), "waiting", stage="start")
                    asked[place] = scan.calculation(point, point.neighbour).settings.train.steps
            elif directory.series:
                found[path] = _status_of_relaxation(directory, key_of(path, folder))
            else:
                found[path] = _status_of(directory, key_of(path, folder), asked.get(path, 0))
        except InputError as error:
            found[path] = RunStatus(key_of(path, folder), str(path), "failed", str(error))
    if not found:
        raise no_run_in(str(folder))
    return list(found.values())


def _status_of_relaxation(directory: RunDirectory, key: str) -> RunStatus:
    """Of the whole, whose steps are runs of their own."""
    relaxed, path = read_relaxation(directory) or {}, str(directory.path)
    if is_held(directory.path):
        return RunStatus(key, path, "running")
    if not relaxed.get("converged"):
        return RunStatus(key, path, "stopped", "it has not reached the minimum")
    energy, error, warnings = relaxed["energy"], relaxed["energy_error"], tuple(relaxed["warnings"])
    return RunStatus(key, path, "finished", energy=energy, energy_error=error, warnings=warnings)


def _status_of(directory: RunDirectory, key: str, asked_steps: int) -> RunStatus:
    run = read_run(directory.path, key, key)
    (status, cause, left), dmc = run.condition, run.dmc or {}
    if status == "finished" and run.train_steps < asked_steps:
        status, left = "waiting", Work("train", run.train_steps, asked_steps)
    return RunStatus(
        key,
        str(directory.path),
        status,
        cause,
        **(left._asdict() if left else {}),
        energy=run.energy,
        energy_error=run.error,
        provisional=run.is_provisional and run.energy is not None,
        dmc_energy=dmc.get("energy"),
        dmc_energy_error=dmc.get("energy_error"),
        warnings=run.warnings,
    )


def status_text(runs: list[RunStatus]) -> str:
    rows = [
        [
            run.key,
            run.status,
            f"{run.stage} {run.step}/{run.steps}" if run.steps else run.stage or "",
            with_error(run.energy, run.energy_error) + " *" * run.provisional,
            with_error(run.dmc_energy, run.dmc_energy_error),
            "" if run.seconds_left is None else in_words(run.seconds_left),
            str(len(run.warnings) or ""),
        ]
        for run in runs
    ]
    header = ["run", "status", "at", "energy (Ha)", "DMC (Ha)", "time left", "warnings"]
    lines = [aligned(Table(counted(runs), header, rows))]
    if any(run.provisional for run in runs):
        lines.append("* Provisional: from the evaluation so far, or else from the last tenth of training.")
    lines += [f"{run.key} {run.status}: {run.cause}" for run in runs if run.cause]
    return printable("\n".join(lines))


def counted(runs: list[RunStatus]) -> str:
    counts = ", ".join(f"{count} {status}" for status, count in Counter(run.status for run in runs).items())
    return f"{len(runs)} run{'s' * (len(runs) > 1)}: {counts}"
