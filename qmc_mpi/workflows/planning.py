"""Decides, from what a directory holds, what a command has left to do. On the leader; writes nothing."""

import os
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from qmc_mpi.config.identity import (
    ADJUSTABLE,
    DMC,
    EXECUTION,
    LENGTHS,
    MEASUREMENT,
    SAMPLING,
    SERIES,
    TUNING,
    changed_keys,
)
from qmc_mpi.config.resolution import Calculation
from qmc_mpi.config.settings import Settings
from qmc_mpi.config.soundness import check_neighbours
from qmc_mpi.errors import InputError
from qmc_mpi.stages.saving import evaluation_in, parameters_sha256
from qmc_mpi.storage.checkpoint import Checkpoint, DamagedCheckpoint, read_checkpoint
from qmc_mpi.storage.checkpoint_folder import EVALUATION_STAGES, TRAINING_STAGES
from qmc_mpi.storage.results import best_result, results_of
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.workflows.lineage import check_own
from qmc_mpi.workflows.lower_runs import FoundState, read_lower_states
from qmc_mpi.workflows.transfer import read_origin

# What still has an effect on a finished run.
_AMENDABLE = DMC | {"run.keep_every", "run.keep_steps"}


@dataclass
class Plan:
    calculation: Calculation  # with the settings that the job takes
    start: Checkpoint | None = None  # the run's own, to carry on from or to measure
    origin: Checkpoint | None = None  # another run's, to start from
    below: list[FoundState] = field(default_factory=list)  # other runs' states, for a run that begins
    trains: bool = False
    unfinished: Checkpoint | None = None  # of an evaluation of `start`, to carry on from
    restarted_for: list[str] = field(default_factory=list)  # changed keys that make it start again
    finished: tuple[Path, dict[str, Any]] | None = None  # the result to report, if nothing is left to do
    measures_another: bool = False  # a finished run has an evaluation of another checkpoint under way
    amended: list[str] = field(default_factory=list)  # changed keys that a finished run records
    damaged: list[Path] = field(default_factory=list)  # passed over
    history: list[str] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)  # what this command adds to the history


def check_can_run(asked: Settings, directory: RunDirectory) -> None:
    if asked.evaluate.checkpoint is not None:
        raise InputError("evaluate.checkpoint applies to 'qmc-mpi evaluate' alone. Leave it out.")
    directory.check_free_for(asked)


def plan_run(calculation: Calculation, directory: RunDirectory, *, resuming: bool) -> Plan:
    asked, plan = calculation.settings, Plan(calculation)
    check_can_run(asked, directory)
    plan.start = start = _newest(directory, plan.damaged)
    if start is None:
        return _plan_first_start(plan, directory, resuming=resuming)
    check_own(directory, [start])
    plan.history = start.notes.get("history", [])
    plan.trains = start.stage != "train" or start.step < asked.train.steps
    if plan.trains:
        check_own(directory, _prunable(directory))
        plan.changes = _changes(start, asked)
        return plan

    stored = directory.stored_settings() or asked
    results = results_of(directory, start.step, parameters_sha256(start))
    is_measured = any(map(asked.evaluate.is_met_by, results.values()))
    if _is_concluded(directory, start) and is_measured:
        free = (
            EXECUTION | {"evaluate.steps", "evaluate.target_error"} | ({"train.steps"} if resuming else set())
        )
        remedy = (
            f"It is finished, at training step {start.step}: raise train.steps to go on with the change, "
            "measure again with 'qmc-mpi evaluate', or choose another directory with -o."
        )
        directory.check_same_run(stored, asked, free, remedy)
        plan.finished = best_result(directory, start.step, parameters_sha256(start))
        plan.measures_another = _evaluation_under_way(directory, lambda _: None) is not None
        plan.amended = [key for key in changed_keys(stored, asked) if key in _AMENDABLE]
        return plan
    remedy = f"Its training has ended, at step {start.step}: raise train.steps to go on with the change."
    directory.check_same_run(stored, asked, ADJUSTABLE - TUNING, remedy)
    _find_unfinished(plan, directory, EXECUTION | set(changed_keys(stored, asked)))
    return plan


def plan_evaluation(calculation: Calculation, directory: RunDirectory) -> Plan:
    asked, plan = calculation.settings, Plan(calculation)
    _check_has_one_geometry(directory, asked)
    if asked.evaluate.neighbours:
        check_neighbours(calculation)
    if asked.evaluate.checkpoint is None:
        plan.start = _end_of_training(directory, asked, plan.damaged)
    else:
        plan.start = _chosen(directory, asked.evaluate.checkpoint)
    remedy = f"An evaluation can change only {', '.join(sorted(MEASUREMENT - EXECUTION))} and how it is run."
    directory.check_same_run(directory.stored_settings() or asked, asked, MEASUREMENT, remedy)
    check_own(directory, [plan.start])
    if asked.evaluate.steps == 0:
        raise InputError("evaluate.steps is 0. Add evaluate.steps=500, or another count.")
    plan.history = plan.start.notes.get("history", [])
    _find_unfinished(plan, directory, MEASUREMENT)
    return plan


def trained_checkpoint(directory: RunDirectory, settings: Settings, step: int | str | None) -> Checkpoint:
    """Of a training step, in a file, or of the end of training. A damaged one has no stand-in."""
    _check_has_one_geometry(directory, directory.stored_settings() or settings)
    damaged: list[Path] = []
    found = _end_of_training(directory, settings, damaged) if step is None else _chosen(directory, step)
    if damaged and found.step < settings.train.steps:
        raise InputError(f"{damaged[0]} is damaged. Restore it, or ask for step {found.step}.")
    check_own(directory, [found])
    return found


def _check_has_one_geometry(directory: RunDirectory, settings: Settings) -> None:
    if settings.trains_one_network:
        raise InputError(
            f"{directory.path} holds the network of a whole scan. Give one of the scan's points."
        )


def _plan_first_start(plan: Plan, directory: RunDirectory, *, resuming: bool) -> Plan:
    if directory.read_result():
        raise InputError(
            f"{directory.path} has a result but no checkpoint, and training again would overwrite its logs. "
            "Restore its checkpoints folder, or choose another directory with -o."
        )
    if resuming:
        raise InputError(
            f"{directory.path} has no checkpoint to resume from: its job ended while it was starting. Start "
            f"it afresh: qmc-mpi run {_quoted(directory.config)} -o {_quoted(directory.path)}"
        )
    plan.trains = True
    if plan.calculation.settings.run.start_from:
        plan.origin = origin = read_origin(plan.calculation, plan.damaged.append)
        plan.changes = [f"Started from the parameters of {origin.path}, at its training step {origin.step}."]
    plan.below = read_lower_states(plan.calculation)
    return plan


def _newest(directory: RunDirectory, damaged: list[Path]) -> Checkpoint | None:
    checkpoint = directory.saved.newest(TRAINING_STAGES, damaged.append)
    if checkpoint is None and damaged:
        raise InputError(
            f"every checkpoint in {directory.checkpoints} is damaged. Restore one, or start afresh in "
            "another directory."
        )
    return checkpoint


def _prunable(directory: RunDirectory) -> Iterator[Checkpoint]:
    """Those that further training would delete."""
    for path in directory.saved.paths(TRAINING_STAGES):
        with suppress(DamagedCheckpoint):
            yield read_checkpoint(path)


def _changes(start: Checkpoint, asked: Settings) -> list[str]:
    before, after = start.settings.flat(), asked.flat()
    return [
        f"After {start.stage} step {start.step}, {key} changed from {before[key]} to {after[key]}."
        for key in changed_keys(start.settings, asked)
        if key not in EXECUTION | DMC | SERIES | LENGTHS | {"evaluate.target_error"}
    ]


def _evaluation_under_way(directory: RunDirectory, on_damage: Callable[[Path], None]) -> Checkpoint | None:
    # Beside its result, an evaluation's checkpoints are what a kill left of the clearing up.
    if directory.evaluating.read_result():
        return None
    return directory.saved.newest(EVALUATION_STAGES, on_damage)


def _is_concluded(directory: RunDirectory, trained: Checkpoint) -> bool:
    """Another checkpoint's evaluation that is under way must be left as it is."""
    checkpoint = _evaluation_under_way(directory, lambda _: None)
    if checkpoint and (evaluation := evaluation_in(checkpoint)):
        return evaluation.parameters_sha256 != parameters_sha256(trained)
    return directory.read_result() is not None


def _sampling_changes(unfinished: Checkpoint, asked: Settings) -> list[str]:
    """The keys with which the rest of an evaluation would not match its beginning."""
    keys = SAMPLING & set(changed_keys(unfinished.settings, asked))
    if unfinished.settings.evaluation_walkers == asked.evaluation_walkers:
        keys -= {"sampler.walkers", "evaluate.walkers"}
    return sorted(keys - {"sampler.burn_in"})


def _find_unfinished(plan: Plan, directory: RunDirectory, asked_keys: frozenset[str]) -> None:
    """One that the evaluate command began keeps its own settings, other than `asked_keys`."""
    assert plan.start is not None
    checkpoint = _evaluation_under_way(directory, plan.damaged.append)
    if checkpoint is None or (evaluation := evaluation_in(checkpoint)) is None:
        return
    settings = plan.calculation.settings
    if evaluation.is_extra:
        settings = settings.taking(checkpoint.settings, MEASUREMENT - asked_keys)
    is_same = evaluation.train_steps == plan.start.step
    is_same &= evaluation.parameters_sha256 == parameters_sha256(plan.start)
    if is_same and (keys := _sampling_changes(checkpoint, settings)):
        plan.restarted_for = keys
    elif is_same:
        plan.unfinished, plan.calculation = checkpoint, replace(plan.calculation, settings=settings)


def _end_of_training(directory: RunDirectory, asked: Settings, damaged: list[Path]) -> Checkpoint:
    checkpoint = _newest(directory, damaged)
    stored = directory.stored_settings() or asked
    if checkpoint is not None and checkpoint.stage == "train":
        # If training's last checkpoint is damaged, the one before stands in, unless it is untrained.
        reached = max(directory.saved.training_steps()) if checkpoint.step else 0
        if reached >= stored.train.steps:
            return checkpoint
    choice = ", or choose one with evaluate.checkpoint=STEP" if directory.saved.training_steps() else ""
    raise InputError(
        f"{directory.path} has no checkpoint from the end of training{' that is whole' if damaged else ''}. "
        f"Finish it first (qmc-mpi resume {_quoted(directory.path)}){choice}."
    )


def _chosen(directory: RunDirectory, choice: int | str) -> Checkpoint:
    by_step = directory.saved.training_steps()
    if isinstance(choice, int):
        path = by_step.get(choice)
    else:
        places = (directory.path, directory.checkpoints, Path())
        path = next(filter(os.path.isfile, (place / os.path.expanduser(choice) for place in places)), None)
    if path is None:
        steps = ", ".join(map(str, [*by_step][-10:])) or "none"
        raise InputError(
            f"{directory.path} has no checkpoint {choice!r}. Give evaluate.checkpoint a file, or one of its "
            f"last training steps that have one: {steps}."
        )
    try:
        checkpoint = read_checkpoint(path)
    except DamagedCheckpoint as error:
        spare = directory.saved.kept.path / path.name
        if not isinstance(choice, int) or spare == path or not spare.exists():
            raise InputError(f"{error} Restore it, or choose another checkpoint.") from None
        checkpoint = read_checkpoint(spare)
    if checkpoint.stage != "train":
        raise InputError(f"{path} is from the {checkpoint.stage} stage. Choose one of training's.")
    return checkpoint


def _quoted(path: Path) -> str:
    return shlex.quote(str(path))
