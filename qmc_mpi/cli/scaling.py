"""`bench --ranks`: the step's time on each number of ranks, for mpi beside pmap."""

import json
import os
from argparse import Namespace
from pathlib import Path
from typing import Any

from qmc_mpi.cli.timed_jobs import (
    DESCRIBING_FIELDS,
    check_can_be_timed,
    input_words,
    launch_for,
    overruled,
    say,
    timed,
)
from qmc_mpi.config.settings import Settings
from qmc_mpi.errors import InputError, QmcError
from qmc_mpi.parallel.local_launch import BACKENDS
from qmc_mpi.storage.atomic import write_bytes, write_text, writing_to
from qmc_mpi.storage.journal import show
from qmc_mpi.workflows.requests import Command, as_a_new_run

_ASKER = "bench --ranks"
_FILES = ("scaling.json", "scaling.csv", "scaling.png")


def scaling_folder(command: Command) -> Path:
    """Refuses one whose timings would be lost."""
    folder = Path(command.output or f"{Path(command.subject).stem}-scaling")
    for name in _FILES:
        if os.path.lexists(folder / name):
            raise InputError(f"{folder} holds {name} already. Give another folder with -o, or remove that.")
    return folder


def check_sweep(settings: Settings, arguments: Namespace) -> None:
    check_can_be_timed(_ASKER, settings)
    if settings.run.backend == "serial":
        raise InputError(f"{_ASKER} times mpi and pmap, but run.backend is serial. Leave it out.")
    if not arguments.weak and settings.sampler.walkers < max(arguments.ranks):
        raise InputError(f"sampler.walkers is {settings.sampler.walkers}, fewer than --ranks. Raise it.")


def sweep(command: Command, arguments: Namespace) -> None:
    settings, folder = as_a_new_run(command).settings, scaling_folder(command)
    check_sweep(settings, arguments)
    backends = [name for name in BACKENDS if settings.run.backend in (name, "auto")]
    launch = launch_for(_ASKER, command, arguments, arguments.ranks, has_mpi="mpi" in backends)
    is_new = not folder.exists()
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
    runs: list[dict[str, Any]] = []
    failures: list[QmcError] = []
    for shards in arguments.ranks:
        walkers = settings.sampler.walkers * (shards if arguments.weak else 1)
        given = overruled(input_words(command, settings), [f"sampler.walkers={walkers}"])
        for backend in backends:
            try:
                runs.append(timed(launch, backend, shards, given, arguments.steps))
            # Walkers that outgrow one card may still fit several.
            except QmcError as error:
                failures.append(type(error)(f"{shards} shard(s) could not be timed: {error}"))
                say(str(failures[-1]))
            else:
                say(f"{backend} on {shards} shard(s): {runs[-1]['seconds_per_step']:.3g} s a step")
            if runs:
                # After each, since a queue's time limit may come first.
                _save(folder, _summary(runs, failures, settings, is_weak=arguments.weak))
    if runs:
        from qmc_mpi.reporting.scaling import table_text

        found = _summary(runs, failures, settings, is_weak=arguments.weak)
        text = f"{table_text(found)}\nThe table, its JSON and a plot are in {folder}."
        show((json.dumps(found, indent=2) if arguments.json else text) + "\n")
    elif is_new:
        folder.rmdir()
    if failures:
        raise QmcError(str(failures[0])) if runs else failures[0]


def _summary(
    runs: list[dict[str, Any]], failures: list[QmcError], settings: Settings, *, is_weak: bool
) -> dict[str, Any]:
    from qmc_mpi.reporting.scaling import scaling_points

    return {name: runs[0][name] for name in (*DESCRIBING_FIELDS, "versions")} | {
        "walkers": settings.sampler.walkers,
        "recipe": settings.recipe,
        "scaling": "weak" if is_weak else "strong",
        "train_steps": settings.train.steps,
        "points": scaling_points(runs, settings.train.steps),
        "warnings": [*dict.fromkeys(text for run in runs for text in run["warnings"]), *map(str, failures)],
    }


def _save(folder: Path, found: dict[str, Any]) -> None:
    from qmc_mpi.reporting.scaling import plot, table_csv

    document, table, picture = (folder / name for name in _FILES)
    write_text(document, json.dumps(found, indent=2) + "\n")
    write_text(table, table_csv(found))
    write_bytes(picture, plot(found))
