"""Runs a calculation from a script, alone or under a launcher."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, TypeVar

from qmc_mpi.api.building import PathLike, calculation_of, make_settings
from qmc_mpi.api.results import Result, result_from, stored_calculation
from qmc_mpi.config.fields import duration_seconds
from qmc_mpi.config.own_parts import OwnParts
from qmc_mpi.config.run_settings import RunSettings
from qmc_mpi.config.settings import Settings
from qmc_mpi.errors import InputError
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.parallel import stop_signals
from qmc_mpi.parallel.job_arrays import ArrayTask
from qmc_mpi.parallel.launch import script_team
from qmc_mpi.parallel.team import Team
from qmc_mpi.stages.programs import Programs
from qmc_mpi.storage.journal import quietly
from qmc_mpi.workflows.agreement import check_settings_agree
from qmc_mpi.workflows.array_tasks import array_task_of, own_run, task_number
from qmc_mpi.workflows.requests import task_directory, with_task_seed

T = TypeVar("T")


class Step(NamedTuple):
    stage: str  # pretrain_burn_in, pretrain, burn_in, train, evaluate_burn_in, evaluate or dmc
    number: int  # in its stage, from 1
    values: Mapping[str, float]  # over all ranks, by the names of the stage's CSV columns


class Place(NamedTuple):
    rank: int
    size: int
    task: int | None = None  # its number, if run.backend is serial under a launcher


def start(settings: Settings | PathLike | None = None, *, communicator: Any = None) -> Place:
    """Joins the other ranks, gives this process its own cores and card, and starts JAX on them.

    `run` does this itself. A script calls it first if it uses JAX or MPI before `run`, on all ranks.
    """
    launch = make_settings(settings).run
    with joined(launch, communicator) as team:
        from qmc_mpi.parallel.start import check_can_be_placed, start_devices, take_seat

        team.everywhere(lambda: check_can_be_placed(team, launch))
        start_devices(team, launch, take_seat(team, launch))
    return Place(team.rank, team.size, team.task)


def run(
    molecule: Molecule | PathLike | Any,
    settings: Settings | PathLike | None,
    directory: PathLike,
    *,
    on_step: Callable[[Step], object] | None = None,
    communicator: Any = None,
    network: Any = None,
    optimizer: Any = None,
    potential: Any = None,
    observables: Any = None,
    quiet: bool = False,
) -> Result:
    """Pretrains, trains and evaluates, or carries on with what `directory` lacks. Every rank gets the result.

    All ranks must call it, or all of an mpi4py `communicator`. `on_step` is called on the first of them.
    With `quiet`, only run.log is told how it goes.
    Raises InputError, Diverged or, if a time limit or a signal ends it early, Stopped.
    """
    own = OwnParts(network, optimizer, potential, observables)
    with quietly(quiet):
        return run_with(None, molecule, settings, directory, on_step, communicator, own)


def run_with(
    programs: Programs | None,
    molecule: Molecule | PathLike | Any,
    settings: Settings | PathLike | None,
    directory: PathLike,
    on_step: Callable[[Step], object] | None,
    communicator: Any,
    own: OwnParts,
    *,
    series: Settings | None = None,
) -> Result:
    """`run`, which takes compiled steps from `programs` and adds its own. `series` is the last run's."""
    began, launch = time.monotonic(), _launch_settings(settings)
    with stop_signals.listening(), joined(launch, communicator) as team:
        in_array = array_task_of(team)
        task = task_number(team, in_array, [os.fspath(directory)])
        calculation = team.everywhere(lambda: calculation_of(molecule, settings, own))
        place = task_directory(os.path.expanduser(directory), task)
        check_settings_agree(team, calculation.settings, place.path)
        if task is not None:
            calculation = with_task_seed(calculation, task)
        calculation, place = team.on_leader(partial(own_run, team, in_array, calculation, place))
        from qmc_mpi.parallel.start import check_can_be_placed
        from qmc_mpi.stages.job import Carried
        from qmc_mpi.workflows import vmc

        team.everywhere(lambda: check_can_be_placed(team, launch))
        listener = (lambda *told: on_step(Step(*told))) if on_step and team.is_leader else None
        carried = None if programs is None else Carried(programs, stored=series)
        fields = vmc.run(team, calculation, place, began=began, own=own, on_step=listener, carried=carried)
        return team.on_leader(lambda: result_from(place, stored_calculation(place), fields))


def looked_up(
    settings: Settings, directory: str, communicator: Any, look: Callable[[int | None, ArrayTask | None], T]
) -> T:
    """What the first rank finds, given its task's number and its place in a job array. All must call this."""
    with joined(settings.run, communicator) as team:
        in_array = array_task_of(team)
        return team.on_leader(lambda: look(task_number(team, in_array, [directory]), in_array))


def _launch_settings(settings: Settings | PathLike | None) -> RunSettings:
    """A mistake is left for the team to report, so that no rank fails while the others wait for it."""
    try:
        return make_settings(settings).run
    except InputError:
        return RunSettings()


@contextmanager
def joined(settings: RunSettings, communicator: Any) -> Iterator[Team]:
    team = script_team(settings, communicator)
    stop_signals.reclaim()
    limit = duration_seconds(settings.watchdog) if settings.watchdog else None
    # A rank sends heartbeats only from here on, and a script's ranks may arrive hours apart.
    team.gather(None)
    with team.watched(limit), team.ending_together():
        yield team
