"""Works through the runs of a campaign or a tree, one after another. A run that fails holds up no other.

Jobs that are given the same runs share them out, since each passes over a run that another has locked.
"""

import os
import re
import time
from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from qmc_mpi.config.grid import Axes
from qmc_mpi.config.identity import ADJUSTABLE, DMC, EXECUTION, LAUNCH, LENGTHS, SERIES, TUNING
from qmc_mpi.config.loading import as_overrides, load, parse_overrides
from qmc_mpi.config.run_settings import RunSettings
from qmc_mpi.config.scanning import NETWORK
from qmc_mpi.config.settings import Settings, by_dotted_key
from qmc_mpi.config.validation import unknown_key
from qmc_mpi.errors import InputError, QmcError, Stopped, WriteFailed
from qmc_mpi.parallel.team import Team
from qmc_mpi.reporting.condition import KILLED, condition_of
from qmc_mpi.storage.checkpoint_folder import TRAINING_STAGES
from qmc_mpi.storage.journal import Journal
from qmc_mpi.storage.lock import is_held
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.storage.trees import directories_in
from qmc_mpi.workflows.campaign import plan_campaign, write_plans
from qmc_mpi.workflows.commands import carry_out
from qmc_mpi.workflows.requests import LOADERS, TASK, Command, filled, launch_settings, stored_directory

# What a finished run can go on with, and what may keep a run from diverging again.
_EXTENDING = LENGTHS | {"evaluate.target_error"}
_STEADYING = TUNING | {"sampler.walkers", "run.precision", "run.matmul_precision"}
_POINT = rf"(forward|backward|fresh|step)-\d+|{NETWORK}"


class SomeFailed(QmcError):
    """The other runs have been carried out."""

    on_every_rank = True


def is_tree(command: Command, task: int | None) -> bool:
    """Whether `resume` is given anything but one run or scan that has begun."""
    own, folder = stored_directory(command, task), Path(filled(command.subject, task))
    if own.holds_run() or own.series:
        return False
    is_of_tasks = (task is not None or command.array_task) and any(folder.glob("task-*"))
    return not is_of_tasks and bool(directories_in(folder))


def resume_tree(team: Team, command: Command, task: int | None, began: float) -> list[RunDirectory]:
    """Every process must call this. Returns the runs and scans."""

    def begin() -> tuple[list[RunDirectory], dict[str, Any]]:
        directories = outermost(Path(filled(command.subject, task)))
        return directories, changes_for_all(directories, [filled(word, task) for word in command.overrides])

    directories, changes = team.on_leader(begin)
    _work_through(team, directories, command, changes, began)
    return directories


def outermost(folder: Path) -> list[RunDirectory]:
    """The runs of a scan or a relaxation are left to it."""

    def is_point(path: Path) -> bool:
        return bool(re.fullmatch(_POINT, path.name) and RunDirectory(path.parent).series)

    return [each for each in directories_in(folder) if each.path == folder or not is_point(each.path)]


def changes_for_all(directories: list[RunDirectory], overrides: Sequence[str]) -> dict[str, Any]:
    """By dotted key. A mistake in them is the command's, and must not pass for a failure of each run."""
    changes = by_dotted_key(parse_overrides(overrides))
    for key in sorted(changes.keys() - ADJUSTABLE - DMC - SERIES):
        if key not in Settings().flat():
            raise unknown_key(key)
        raise InputError(f"a resumed run cannot change {key}. Leave it out, or start a new campaign.")
    mistake = None
    for directory in directories if changes else ():
        try:
            if series := directory.series:
                LOADERS[series](str(directory.series_config(series)), overrides)
            else:
                load(str(directory.settings_file), overrides)
            return changes
        except InputError as error:
            mistake = mistake or error
    if mistake:
        raise mistake
    return changes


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
    launch = team.on_leader(
        lambda: (launch_settings(command) or RunSettings()).model_dump(exclude_unset=True)
    )
    changes = {key: x for key, x in by_dotted_key({"run": launch}).items() if key in LAUNCH}
    _work_through(team, directories, command, changes, began)
    return directories


def _commands_for(directory: RunDirectory, given: Command, changes: dict[str, Any]) -> list[Command] | str:
    """Those that finish it, each with the changes that can act on it, or else why it has diverged."""

    def command(keys: Set[str], name: str = "resume", subject: Path = directory.path) -> Command:
        words = as_overrides({key: value for key, value in changes.items() if key in keys})
        output = str(directory.path) if name == "run" else None
        return replace(
            given, name=name, subject=str(subject), overrides=words, output=output, array_task=None
        )

    if directory.series:
        return [command(changes.keys())]
    found, stored = condition_of(directory), directory.stored_settings()
    changes = directory.planned_changes() | changes
    if found.has_diverged and not changes.keys() & _STEADYING:
        return found.cause or ""
    stage = found.left.stage if found.left else None
    walks = [command(DMC | EXECUTION)] if changes.keys() & DMC else []
    if stored is None or not (directory.saved.paths(TRAINING_STAGES) or directory.result.exists()):
        return [command(ADJUSTABLE, "run", directory.settings_file), *walks]
    trains = stage in ("start", "train") or float(changes.get("train.steps", 0)) > stored.train.steps
    if trains or stage == "evaluate" or changes.keys() & _EXTENDING:
        usable = ADJUSTABLE - (frozenset() if trains else TUNING)
        again = [command(EXECUTION)] if stage == "dmc" and not trains else []
        return [command(usable), *(walks or again)]
    return walks or ([command(EXECUTION)] if stage == "dmc" else [])


def _troubled_last(directories: list[RunDirectory]) -> list[RunDirectory]:
    """A run that crashes its job would otherwise keep every later job from reaching the others."""

    def is_troubled(directory: RunDirectory) -> bool:
        with suppress(InputError):
            found = condition_of(directory)
            return found.status == "failed" or found.cause == KILLED
        return True

    return sorted(directories, key=is_troubled)


def _work_through(
    team: Team, directories: list[RunDirectory], given: Command, changes: dict[str, Any], began: float
) -> None:
    from qmc_mpi.workflows.launching import new_series

    journal, carried = Journal.of(team.is_leader, team.task), new_series()
    failures: dict[Path, str] = {}
    busy = 0
    for number, directory in enumerate(team.on_leader(lambda: _troubled_last(directories)), 1):
        heading = f"Run {number} of {len(directories)}: {directory.path}"
        try:
            chosen = team.on_leader(partial(_commands_for, directory, given, changes))
            if isinstance(chosen, str):
                journal.say(f"{heading} has diverged, and would do so again with the same settings.")
                failures[directory.path] = chosen
                continue
            journal.say(f"\n{heading}" if chosen else f"{heading} is finished.")
            for command in chosen:
                carry_out(team, command, None, began, carried=carried, budget_began=time.monotonic())
                carried.programs.forget_unused()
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
