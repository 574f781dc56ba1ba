"""Keeps the tasks of a job array from sharing a run."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from qmc_mpi.config.resolution import Calculation
from qmc_mpi.errors import InputError, WriteFailed
from qmc_mpi.parallel.job_arrays import ArrayTask, array_task
from qmc_mpi.parallel.team import IndependentTask, Team
from qmc_mpi.storage.array_claims import ArrayClaims
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.workflows.requests import TASK

# Stands in for the number of independent tasks, where their launcher does not give it.
_MOST_TASKS = 1000


def array_task_of(team: Team) -> ArrayTask | None:
    """Every process must call this: a launcher need not pass the scheduler's variables to other nodes."""
    return team.broadcast(array_task(os.environ))


def task_number(team: Team, task: ArrayTask | None, words: Sequence[str]) -> int | None:
    """What {task} stands for. Words that use it make an array's task an independent one."""
    return task.number if task and team.task is None and any(TASK in word for word in words) else team.task


def own_run(
    team: Team, task: ArrayTask | None, calculation: Calculation, directory: RunDirectory
) -> tuple[Calculation, RunDirectory]:
    """Of a command that can begin a run or a scan. On the leader."""
    if task is None:
        return calculation, directory
    run = calculation.settings.run
    # Independent tasks have taken the seeds that follow the given one.
    stride = (team.launch.size or _MOST_TASKS) if isinstance(team, IndependentTask) else 1
    claims = ArrayClaims(directory.path, task)
    try:
        path, seed = claims.take(run.seed, stride)
    except WriteFailed:
        if claims.find() != directory.path:
            raise
        # The job says why it cannot write here, unless it has only a finished run to report.
        return calculation, directory
    origin = run.start_from and str(own_earlier_run(task, Path(run.start_from)))
    if (path, origin) == (directory.path, run.start_from):
        return calculation, directory
    run = run.model_copy(update={"seed": seed, "start_from": origin})
    note = f"Task {task.number} of this job array takes the directory {path} and the seed {seed}."
    settings = calculation.settings.model_copy(update={"run": run})
    return replace(calculation, settings=settings, notes=(*calculation.notes, note)), RunDirectory(path)


def own_earlier_run(task: ArrayTask | None, path: Path) -> Path:
    """Of a run that is only read. A task that has none of its own there reads the one that was named."""
    return own if task and os.path.isdir(own := ArrayClaims(path, task).find()) else path


def check_own_walk(task: ArrayTask | None, directory: RunDirectory, overrides: Sequence[str]) -> None:
    """The same DMC command on the same run would only report the first task's walk."""
    digest = hashlib.sha256(os.fsencode(" ".join(overrides))).hexdigest()[:12]
    if task and not ArrayClaims(directory.path, task).wins(f"dmc-{task.array}-{digest}"):
        raise InputError(
            f"another task of this job array has given the same dmc command for {directory.path}. Give each "
            "task a run.seed of its own, or go on with that walk by 'qmc-mpi resume'."
        )
