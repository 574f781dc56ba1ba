"""Turns a grid into run directories, each with the settings that its run will take. On the leader."""

import os
import secrets
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from qmc_mpi.config.grid import Axes, Member, members
from qmc_mpi.config.identity import LAUNCH, stated_changes
from qmc_mpi.config.resolution import Calculation
from qmc_mpi.config.stored import PLAN_HEADER
from qmc_mpi.config.yaml_text import format_yaml
from qmc_mpi.errors import InputError
from qmc_mpi.storage.atomic import write_text, writing_to
from qmc_mpi.storage.input_doubts import as_comments, lasting
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.text_files import read_text
from qmc_mpi.workflows.preflight import as_run_takes_it, check_would_run
from qmc_mpi.workflows.requests import TASK, Command, load_input


class Planned(NamedTuple):
    directory: RunDirectory
    calculation: Calculation
    is_news: bool  # the run has not begun, or is to change


def plan_campaign(command: Command, axes: Axes, ranks: int) -> list[Planned]:
    """Checks every run, so that none of them is refused after days. Writes nothing."""
    inputs = [word for word in command.overrides if "=" not in word or os.path.isfile(word)]
    common = [word for word in command.overrides if word not in inputs]
    if not command.output:
        raise InputError("a campaign needs a directory for its runs. Add -o DIR.")
    if any(TASK in word for word in (command.subject, *command.overrides, command.output)):
        raise InputError(f"a campaign takes {TASK} only in --only. List the values with --vary.")
    folder = RunDirectory(Path(command.output))
    if os.path.isfile(folder.path) or folder.holds_run() or folder.is_planned() or folder.series:
        raise InputError(
            f"{folder.path} is a file, a single run, a scan or a relaxation. Choose another directory "
            "with -o."
        )
    found = []
    for member in members([command.subject, *inputs], axes, common):
        try:
            found.append(_planned(command, member, RunDirectory(folder.path / member.name), ranks))
        except InputError as error:
            raise InputError(f"in the campaign's run {member.name}: {error}") from None
    return found


def _planned(command: Command, member: Member, directory: RunDirectory, ranks: int) -> Planned:
    stored = directory.stored_settings()
    given = load_input(replace(command, subject=member.source, overrides=member.overrides))
    calculation = as_run_takes_it(given, stored)
    directory.check_free_for(calculation.settings)
    if os.path.lexists(directory.plan) and not directory.is_planned():
        raise InputError(f"{directory.plan} belongs to no campaign. Choose another directory with -o.")
    check_would_run(calculation, stored, ranks)
    changes = stated_changes(stored, calculation.settings) if stored else {}
    origin = calculation.settings.run.start_from
    # A run may start from another of its campaign, which does not exist yet.
    has_origin = not stored and origin and not Path(origin).is_relative_to(directory.path.parent.resolve())
    if changes or has_origin:
        # It imports JAX.
        from qmc_mpi.workflows.planning import plan_run

        plan_run(calculation, directory, resuming=False)
    return Planned(directory, calculation, not stored or bool(changes))


def write_plans(planned: list[Planned]) -> None:
    """The tasks of a job array all write the same, each through a file of its own."""
    for directory, calculation, is_news in planned:
        if not is_news:
            if directory.is_planned():
                with writing_to(directory.plan):
                    directory.plan.unlink(missing_ok=True)
            continue
        # What is left unstated stays so: a budget chooses only the lengths that nobody gave.
        stated = calculation.settings.model_dump(mode="json", exclude_unset=True)
        for key in LAUNCH:
            stated.get("run", {}).pop(key.removeprefix("run."), None)
        text = PLAN_HEADER + format_yaml({name: keys for name, keys in stated.items() if keys})
        text += as_comments(lasting(calculation.warnings))
        if not directory.is_planned() or read_text(directory.plan) != text:
            own = directory.path / f".planned-{secrets.token_hex(8)}"
            with writing_to(directory.plan):
                directory.path.mkdir(parents=True, exist_ok=True)
                write_text(own, text)
                own.replace(directory.plan)
