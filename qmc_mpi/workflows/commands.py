"""Carries out the commands that work in a run directory.

Each reads its input before it imports JAX, so that a mistake is reported at once.
"""

from typing import Any

from qmc_mpi.parallel.team import Team
from qmc_mpi.workflows.array_tasks import check_own_walk, own_run
from qmc_mpi.workflows.requests import REQUESTS, Command, resumed_command


def carry_out(team: Team, command: Command, began: float) -> None:
    """Every process must call this. run.walltime counts from `began`, by time.monotonic()."""
    work, task = command.name, team.task
    if work == "resume":
        work = team.on_leader(lambda: resumed_command(command, task))

    def read() -> Any:
        calculation, directory = REQUESTS[command.name](command, task)
        if command.name == "dmc":
            check_own_walk(command.array_task, directory, command.overrides)
        if command.name in ("run", "scan"):
            return own_run(team, command.array_task, calculation, directory)
        return calculation, directory

    request = team.on_leader(read)
    options: dict[str, Any] = {"began": began, "own": command.own}
    if work == "dmc":
        from qmc_mpi.workflows.dmc import run_dmc

        run_dmc(team, *request, **options)
    elif work == "scan":
        from qmc_mpi.workflows.scan import run_scan

        run_scan(team, *request, **options)
    else:
        from qmc_mpi.workflows import vmc

        if work == "evaluate":
            vmc.evaluate_again(team, *request, **options)
        else:
            vmc.run(team, *request, resuming=command.name == "resume", **options)
