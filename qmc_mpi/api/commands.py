"""The commands other than `run`, for scripts. Each takes settings by section, as `make_settings` does."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from qmc_mpi.api.building import PathLike, plain
from qmc_mpi.api.results import Result, load_result, path_of, result_from, stored_calculation
from qmc_mpi.api.running import Step, joined
from qmc_mpi.config.loading import as_overrides, as_sections
from qmc_mpi.config.own_parts import OwnParts
from qmc_mpi.config.run_settings import RunSettings
from qmc_mpi.config.settings import by_dotted_key
from qmc_mpi.errors import InputError
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.parallel import stop_signals
from qmc_mpi.parallel.team import Team
from qmc_mpi.reporting.features import Feature, relaxation_features
from qmc_mpi.reporting.series import read_relaxation
from qmc_mpi.storage.journal import quietly
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.storage.trees import runs_in
from qmc_mpi.workflows.agreement import check_ranks_agree
from qmc_mpi.workflows.array_tasks import array_task_of, task_number
from qmc_mpi.workflows.commands import Outcome, carry_out
from qmc_mpi.workflows.many_runs import is_tree, resume_tree, run_campaign
from qmc_mpi.workflows.requests import Command, launch_settings

_PARTS = ("network", "potential", "optimizer", "observables")


def resume(directory: PathLike | Result, /, **options: Any) -> Result | list[Result]:
    """Carries on, or extends as in `train={"steps": 5000}`. A series or a tree gives a list."""
    with _job("resume", [directory], None, options) as (team, command, task, began):
        if team.on_leader(lambda: is_tree(command, task)):
            return _loaded(team, resume_tree(team, command, task, began))
        outcome = carry_out(team, command, task, began)
        return (
            [_result(team, each) for each in outcome] if isinstance(outcome, list) else _result(team, outcome)
        )


def evaluate(directory: PathLike | Result, /, **options: Any) -> Result:
    """Measures a trained run again, and returns the longest evaluation that its parameters now have."""
    return _results("evaluate", directory, None, options)[0]


def dmc(directory: PathLike | Result, /, **options: Any) -> Result:
    """Diffusion Monte Carlo on a trained run. The result has `dmc_energy`."""
    return _results("dmc", directory, None, options)[0]


def scan(source: PathLike, directory: PathLike, /, **options: Any) -> list[Result]:
    """The lowest run of each point. `source` is a settings file, a geometry file or a preset."""
    return _results("scan", source, directory, options)


@dataclass(frozen=True)
class Relaxation:
    molecule: Molecule  # at the minimum
    structure: dict[str, Feature]  # its bonds, its angles and its energy
    warnings: tuple[str, ...]
    steps: list[Result]


def relax(source: PathLike, directory: PathLike, /, **options: Any) -> Relaxation:
    """The minimum nearest to the geometry of `source`. Raises QmcError if relax.max_steps do not reach it."""
    with _job("relax", [source], directory, options) as (team, command, task, began):
        outcomes = cast(list[Outcome], carry_out(team, command, task, began))
        steps = [_result(team, each) for each in outcomes]
        found = team.on_leader(lambda: read_relaxation(RunDirectory(outcomes[0][0].path.parent))) or {}
    molecule = steps[-1].molecule.at(np.array(found["coordinates"]))
    structure = {each.name: each for each in relaxation_features(found)}
    return Relaxation(molecule, structure, tuple(found["warnings"]), steps)


def campaign(
    sources: PathLike | Sequence[PathLike],
    directory: PathLike,
    /,
    vary: Mapping[str, Sequence[Any]] | None = None,
    **options: Any,
) -> list[Result]:
    """A run for each source and each combination of values, as in `vary={"run.seed": range(3)}`."""
    inputs: Sequence[Any] = [sources] if not isinstance(sources, list | tuple) else sources
    with _job("campaign", inputs, directory, options) as (team, command, task, began):
        return _loaded(team, run_campaign(team, command, task, plain(vary or {}), began))


def _results(
    name: str, subject: PathLike | Result, output: PathLike | None, options: dict[str, Any]
) -> list[Result]:
    with _job(name, [subject], output, options) as (team, command, task, began):
        outcome = carry_out(team, command, task, began)
        return [_result(team, each) for each in (outcome if isinstance(outcome, list) else [outcome])]


def _result(team: Team, outcome: Outcome) -> Result:
    run, fields = outcome
    return team.on_leader(lambda: result_from(run, stored_calculation(run), fields))


def _loaded(team: Team, directories: list[RunDirectory]) -> list[Result]:
    """Without the runs that other jobs are still working on."""

    def load_all() -> list[Result]:
        runs = {run.path: run for each in directories for run in runs_in(each.path)}
        return [load_result(path) for path, run in runs.items() if run.results()]

    return team.on_leader(load_all)


@contextmanager
def _job(
    name: str, subjects: Sequence[PathLike | Result], output: PathLike | None, options: dict[str, Any]
) -> Iterator[tuple[Team, Command, int | None, float]]:
    """Gives the task's number too, and the time at which the call began."""
    began, sections = time.monotonic(), dict(options)
    quiet, communicator = sections.pop("quiet", False), sections.pop("communicator", None)
    on_step: Callable[[Step], object] | None = sections.pop("on_step", None)
    # `optimizer` and `potential` name sections too.
    parts = {
        key: sections.pop(key)
        for key in _PARTS
        if key in sections and (key == "observables" or not isinstance(sections[key], Mapping))
    }

    def asked() -> Command:
        if not subjects:
            raise InputError(f"{name} needs at least one source, such as a geometry file.")
        given = by_dotted_key(as_sections(plain(sections), name))
        first, *others = map(path_of, subjects)
        words = as_overrides(given)
        return Command(
            name, first, [*others, *words], os.path.expanduser(output) if output else None, OwnParts(**parts)
        )

    try:
        launch = launch_settings(asked()) or RunSettings()
    except InputError:
        launch = RunSettings()  # the team reports it, so that no rank fails while the others wait for it
    with quietly(quiet), stop_signals.listening(), joined(launch, communicator) as team:
        command, in_array = team.everywhere(asked), array_task_of(team)
        listener = (lambda *told: on_step(Step(*told))) if on_step and team.is_leader else None
        command = replace(command, array_task=in_array, on_step=listener)
        check_ranks_agree(team, command)
        from qmc_mpi.parallel.start import check_can_be_placed

        team.everywhere(lambda: check_can_be_placed(team, launch))
        yield team, command, task_number(team, in_array, [command.subject, command.output or ""]), began
