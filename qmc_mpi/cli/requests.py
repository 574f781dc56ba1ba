"""From a subcommand's arguments to its launch settings, its calculation and its directory."""

import json
import os
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from qmc_mpi.config.identity import LAUNCH
from qmc_mpi.config.loading import Calculation, load, load_run_settings
from qmc_mpi.config.settings import RunSettings, Settings
from qmc_mpi.errors import InputError
from qmc_mpi.storage.run_directory import RunDirectory

# In an independent task's arguments, this stands for the task's number.
TASK = "{task}"


def launch_settings(arguments: Namespace) -> RunSettings | None:
    """None for the commands that compute nothing."""
    if arguments.command not in ("run", "evaluate", "doctor"):
        return None
    source = _filled(arguments.subject, 0) if arguments.command == "run" else None
    return load_run_settings(source, [_filled(word, 0) for word in arguments.overrides])


def run_request(arguments: Namespace, task: int | None = None) -> tuple[Calculation, RunDirectory]:
    calculation = load(
        _filled(arguments.subject, task), [_filled(word, task) for word in arguments.overrides]
    )
    output = arguments.output or str(Path("runs", Path(arguments.subject).stem))
    if task is not None and not any(TASK in word for word in (arguments.subject, *arguments.overrides)):
        # The tasks would otherwise be copies of one another.
        run = calculation.settings.run
        run = run.model_copy(update={"seed": (run.seed + task) % 2**31})
        calculation = replace(
            calculation,
            settings=calculation.settings.model_copy(update={"run": run}),
            notes=(*calculation.notes, f"Task {task} takes the seed {run.seed}."),
        )
    return calculation, _directory(output, task)


def evaluate_request(arguments: Namespace, task: int | None = None) -> tuple[Calculation, RunDirectory]:
    directory = _directory(arguments.subject, task)
    if not os.path.isfile(directory.config):
        raise InputError(
            f"{directory.path} holds no run: it has no config.yaml. Give run's output directory."
        )
    # How a run was launched says nothing of how its evaluation is.
    defaults = Settings().flat()
    earlier = [f"{key}={json.dumps(defaults[key])}" for key in sorted(LAUNCH)]
    # A stored evaluate.walkers must not hide a walker count that is asked for now.
    if any(override.startswith("sampler.walkers=") for override in arguments.overrides):
        earlier.append("evaluate.walkers=null")
    return load(
        str(directory.config), [*earlier, *(_filled(word, task) for word in arguments.overrides)]
    ), directory


def _filled(word: str, task: int | None) -> str:
    return word if task is None else word.replace(TASK, str(task))


def _directory(path: str, task: int | None) -> RunDirectory:
    if task is None or TASK in path:
        return RunDirectory(Path(_filled(path, task)))
    return RunDirectory(Path(path, f"task-{task}"))
