"""Carries out the commands that work in one run directory, or one scan's.

Each reads its input before it imports JAX, so that a mistake is reported at once.
"""

from collections.abc import Mapping
from typing import Any

from qmc_mpi.parallel.team import Team
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.workflows.array_tasks import check_own_walk, own_run
from qmc_mpi.workflows.requests import LOADERS, REQUESTS, Command, resumed_command

Outcome = tuple[RunDirectory, Mapping[str, Any]]  # a run, and its result's fields


def carry_out(
    team: Team, command: Command, task: int | None, began: float, **of_a_run: Any
) -> Outcome | list[Outcome]:
    """Every process must call this. run.walltime counts from `began`, by time.monotonic().

    A scan gives one outcome for each point, and a relaxation for each step.
    `of_a_run` are further arguments of `vmc.run`.
    """
    work = command.name
    if work == "resume":
        work = team.on_leader(lambda: resumed_command(command, task))

    def read() -> Any:
        calculation, directory = REQUESTS[command.name](command, task)
        if command.name == "dmc":
            check_own_walk(command.array_task, directory, command.overrides)
        if command.name in LOADERS:
            return own_run(team, command.array_task, calculation, directory)
        return calculation, directory

    calculation, directory = team.on_leader(read)
    options: dict[str, Any] = {"began": began, "own": command.own, "on_step": command.on_step}
    if work == "dmc":
        from qmc_mpi.workflows.dmc import run_dmc

        return directory, run_dmc(team, calculation, directory, **options)
    if work == "scan":
        from qmc_mpi.workflows.scan import run_scan

        return run_scan(team, calculation, directory, **options)
    if work == "relax":
        from qmc_mpi.workflows.relax import run_relaxation

        return run_relaxation(team, calculation, directory, **options)
    from qmc_mpi.workflows import vmc

    if work == "evaluate":
        return directory, vmc.evaluate_again(team, calculation, directory, **options)
    resuming = command.name == "resume"
    return directory, vmc.run(team, calculation, directory, resuming=resuming, **options, **of_a_run)
