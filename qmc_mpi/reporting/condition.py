"""Whether a run is waiting, running, stopped, failed or finished, how far it is, and why it ended."""

import re
from typing import Literal, NamedTuple

import numpy as np

from qmc_mpi.config.settings import Settings
from qmc_mpi.reporting.durations import seconds_for
from qmc_mpi.storage.lock import is_held
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.storage.run_log import log_entries
from qmc_mpi.storage.tables import read_rows_so_far

Status = Literal["waiting", "running", "stopped", "failed", "finished"]
KILLED = "its job was killed, or its machine went down"
_DIVERGENCE = "The last good checkpoint is|pretraining loss is not finite|no walker has a finite energy"
_DMC_PROGRESS = r"dmc (\S+) (\d+)/(\d+) .* (\S+) s/step"


class Work(NamedTuple):
    """What a run has yet to do."""

    stage: str  # start, train, evaluate or dmc
    step: int | None = None
    steps: int | None = None
    seconds_left: float | None = None  # to the end of all that was asked for, at the last job's pace

    def __str__(self) -> str:
        return f"{self.stage} {self.step}/{self.steps}" if self.steps else self.stage


class Condition(NamedTuple):
    status: Status
    cause: str | None = None  # of a stop or a failure
    left: Work | None = None

    @property
    def has_diverged(self) -> bool:
        """If so, the same settings would only do it again."""
        return self.status == "failed" and bool(re.search(_DIVERGENCE, self.cause or ""))


def condition_of(directory: RunDirectory) -> Condition:
    # The lock first: a job that ends meanwhile has then written all its files.
    is_running, entries = is_held(directory.path), [entry.text for entry in log_entries(directory)]
    stored, changes = directory.stored_settings(), directory.planned_changes()
    left = _work_left(directory, stored.changed(changes), entries) if stored else Work("start")
    if is_running:
        return Condition("running", None, left)
    status, cause = _ending(entries[-1] if entries else "")
    if left is None:
        # Such as a DMC that was given up, which leaves the run as it was.
        return Condition("finished", f"its last job failed: {cause}" if status == "failed" else None)
    if status:
        return Condition(status, cause, left)
    if stored is None or changes:
        return Condition("waiting", None, left)
    return Condition("stopped", KILLED, left)


def _ending(entry: str) -> tuple[Status | None, str | None]:
    """From the log's last entry, where a job records what ended it."""
    if stop := re.match("Stopped: (interrupted|.*? stopped the job)", entry):
        return "stopped", stop[1]
    if entry.startswith("qmc-mpi: interrupted"):
        return "stopped", "interrupted"
    if "Traceback (most recent call last)" in entry:
        return "failed", next(x for x in reversed(entry.splitlines()) if x[:1].strip())
    if failure := re.match(r"(?:Stopped|qmc-mpi: error[^:]*): (.*)", entry, re.DOTALL):
        return "failed", " ".join(failure[1].split())
    return None, None


def _work_left(directory: RunDirectory, settings: Settings, entries: list[str]) -> Work | None:
    asked = settings.train.steps
    final = [found for found in directory.results().values() if found["train_steps"] >= asked]
    is_measured = any(type(x.get("steps")) is not int or settings.evaluate.is_met_by(x) for x in final)
    if is_measured and directory.evaluating is directory:
        unfinished = None if directory.dmc.result.exists() else directory.dmc_settings()
        return _dmc_left(unfinished, entries) if unfinished else None
    training = read_rows_so_far(directory.table("train"))
    done = int(training.get("step", np.zeros(1))[-1])
    if done < asked and not final:
        seconds = seconds_for(settings, training, asked - done, settings.evaluate.steps)
        return Work("train", done, asked, seconds) if done else Work("start")
    done = int(read_rows_so_far(directory.evaluating.table("evaluate")).get("step", np.zeros(1))[-1])
    # A further evaluation's length is not in config.yaml, and a target error may lengthen any.
    totals = [int(found[1]) for x in entries if (found := re.match(r"evaluate \d+/(\d+)", x))]
    is_logged = totals and entries[-1].startswith(("evaluate ", "Stopped"))
    steps = max(totals[-1] if is_logged else settings.evaluate.steps, done)
    return Work("evaluate", done, steps, seconds_for(settings, training, 0, steps - done))


def _dmc_left(settings: Settings, entries: list[str]) -> Work:
    time_steps = [f"{x:g}" for x in settings.dmc.time_step or ()]
    for entry in reversed(entries):
        if entry.startswith("DMC on training step"):
            break
        if (found := re.match(_DMC_PROGRESS, entry)) and found[1] in time_steps:
            step, steps, later = int(found[2]), int(found[3]), time_steps[::-1].index(found[1])
            return Work("dmc", step, steps, float(found[4]) * (steps - step + later * steps))
    return Work("dmc")
