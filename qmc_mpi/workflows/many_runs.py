"""Works through the runs of a campaign or a tree, one after another. A run that fails holds up no other.

Jobs that are given the same runs share them out, since each passes over a run that another has locked.
"""

import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from qmc_mpi.config.grid import Axes
from qmc_mpi.config.identity import DMC, LAUNCH, LENGTHS, TUNING, changed_keys
from qmc_mpi.config.loading import load
from qmc_mpi.config.settings import RunSettings
from qmc_mpi.errors import InputError, QmcError, Stopped, WriteFailed
from qmc_mpi.parallel.team import Team
from qmc_mpi.reporting.condition import condition_of
from qmc_mpi.storage.checkpoint_folder import TRAINING_STAGES
from qmc_mpi.storage.journal import Journal
from qmc_mpi.storage.lock import is_held
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.storage.trees import directories_in
from qmc_mpi.workflows.campaign import plan_campaign, write_plans
from qmc_mpi.workflows.commands import carry_out
from qmc_mpi.workflows.requests import TASK, Command, filled, launch_settings, overridden, stored_directory

# What a finished run can go on with, and what may keep a run from diverging again.
_EXTENDING = LENGTHS | DMC | {"evaluate.target_error", "scan.steps"}
_STEADYING = TUNING | {"sampler.walkers", "run.precision", "run.matmul_precision"}

# The command for a directory, or else why it is passed over; None if it is finished.
Choice = Callable[[RunDirectory], Command | str | None]


class SomeFailed(QmcError):
    """The other runs have been carried out."""

    on_every_rank = True


def is_tree(command: Command, task: int | None) -> bool:
    """Whether `resume` is given anything but one run or scan that has begun."""
    own, folder = stored_directory(command, task), Path(filled(command.subject, task))
    if own.holds_run() or own.holds_scan():
        return False
    is_of_tasks = (task is not None or command.array_task) and any(folder.glob("task-*"))
    return not is_of_tasks and bool(directories_in(folder))


def resume_tree(team: Team, command: Command, task: int | None, began: float) -> list[RunDirectory]:
    """Every process must call this. Returns the runs and scans."""
    command = replace(command, overrides=[filled(word, task) for word in command.overrides])
    directories = team.on_leader(lambda: outermost(Path(filled(command.subject, task))))
    _work_through(team, directories, partial(_resumption, command), began)
    return directories


def outermost(folder: Path) -> list[RunDirectory]:
    """A scan's points are left to their scan."""
    return [
        x for x in directories_in(folder) if x.path == folder or not RunDirectory(x.path.parent).holds_scan()
    ]


def run_campaign(
    team: Team, command: Command, task: int | None, axes: Axes, began: float, only: str | None = None
) -> list[RunDirectory]:
    """Every process must call this. `only` is the number of the one run to carry out, from 1."""

    def begin() -> list[RunDirectory]:
        planned = plan_campaign(command, axes, team.size)
        number = filled(only or "1", task)
        if not (number.isdecimal() and 1 <= int(number) <= len(planned)):
            raise InputError(
                f"--only cannot be {number[:20]!r}. Give a number from 1 to {len(planned)}, or {TASK} in a "
                "job array that has those indices."
            )
        write_plans(planned)
        return [each.directory for each in (planned if only is None else [planned[int(number) - 1]])]

    directories = team.on_leader(begin)
    launch = team.on_leader(lambda: _as_overrides(launch_settings(command) or RunSettings()))
    _work_through(team, directories, partial(_as_planned, replace(command, overrides=launch)), began)
    return directories


def _as_overrides(launch: RunSettings) -> list[str]:
    values = launch.model_dump(mode="json", exclude_unset=True)
    return [f"run.{key}={json.dumps(value)}" for key, value in values.items() if f"run.{key}" in LAUNCH]


def _as_planned(command: Command, directory: RunDirectory) -> Command | str | None:
    found, stored = condition_of(directory), directory.stored_settings()
    asked = load(str(directory.plan)).settings
    changed = asked.stated_keys().intersection(changed_keys(stored or asked, asked))
    if found.has_diverged and not changed & _STEADYING:
        return found.cause
    if found.status == "finished" and not changed & LENGTHS:
        return None
    return _afresh(command, directory.plan)


def _resumption(command: Command, directory: RunDirectory) -> Command | str | None:
    keys = overridden(command, None)
    if not directory.holds_scan():
        found = condition_of(directory)
        if found.has_diverged and not keys & _STEADYING:
            return found.cause
        if not found.left and not keys & _EXTENDING:
            return found.cause
        if not directory.saved.paths(TRAINING_STAGES) and not directory.result.exists():
            return _afresh(command, directory.config if directory.holds_run() else directory.plan)
    return replace(command, subject=str(directory.path), array_task=None)


def _afresh(command: Command, settings: Path) -> Command:
    return replace(command, name="run", subject=str(settings), output=str(settings.parent), array_task=None)


def _work_through(team: Team, directories: list[RunDirectory], choose: Choice, began: float) -> None:
    from qmc_mpi.workflows.launching import new_series

    journal, carried = Journal.of(team.is_leader, team.task), new_series()
    failures: dict[Path, str] = {}
    busy = 0
    for number, directory in enumerate(directories, 1):
        heading = f"Run {number} of {len(directories)}: {directory.path}"
        try:
            chosen = team.on_leader(partial(choose, directory))
            if isinstance(chosen, Command):
                journal.say(f"\n{heading}")
                carry_out(team, chosen, None, began, carried=carried, budget_began=time.monotonic())
                carried.programs.forget_unused()
            elif chosen:
                journal.say(f"{heading} has failed, and would fail again with the same settings.")
                failures[directory.path] = chosen
            else:
                journal.say(f"{heading} is finished.")
        except Stopped:
            raise
        except QmcError as error:
            # The other ranks know nothing of it, and cannot go on.
            if team.size > 1 and not error.on_every_rank:
                raise
            if team.on_leader(partial(is_held, directory.path)):
                journal.say("Another job is working on it.")
                busy += 1
                continue
            journal.say(f"It has failed: {error}")
            failures[directory.path] = str(error)
            team.on_leader(partial(_record_refusal, directory, error))
    finished = len(directories) - len(failures) - busy
    journal.say(
        f"\n{finished} of {len(directories)} finished{f', {busy} left to other jobs' if busy else ''}."
    )
    if failures:
        listed = "".join(f"\n  {path}: {cause}" for path, cause in failures.items())
        raise SomeFailed(f"{len(failures)} of {len(directories)} runs failed:{listed}")


def _record_refusal(directory: RunDirectory, error: QmcError) -> None:
    """A run that could not start has no log yet, and would seem to be waiting still."""
    if directory.is_planned() and not os.path.exists(directory.config):
        journal = Journal(speaks=True)
        with suppress(WriteFailed):
            journal.keep_in(directory.log)
            journal.record(f"Stopped: {error}")
