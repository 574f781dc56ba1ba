"""The subcommands. Each reads its input before it imports JAX, so that a mistake is reported at once."""

import json
from argparse import Namespace
from typing import Any

from qmc_mpi.cli.array_tasks import check_own_walk, own_run
from qmc_mpi.cli.batch import batch
from qmc_mpi.cli.bench import bench
from qmc_mpi.cli.compare import compare
from qmc_mpi.cli.report import report
from qmc_mpi.cli.requests import (
    dmc_request,
    evaluate_request,
    load_input,
    own_parts,
    resume_request,
    resumed_command,
    run_request,
    scan_request,
)
from qmc_mpi.config.loading import load
from qmc_mpi.parallel.job_arrays import ArrayTask
from qmc_mpi.parallel.team import Team
from qmc_mpi.storage.journal import show


def run(team: Team, arguments: Namespace) -> None:
    request = team.on_leader(lambda: own_run(team, _in_array(arguments), *run_request(arguments, team.task)))
    from qmc_mpi.stages import jobs

    jobs.run(team, *request, began=getattr(arguments, "began", None), own=own_parts(arguments))


def resume(team: Team, arguments: Namespace) -> None:
    command = team.on_leader(lambda: resumed_command(arguments, team.task))
    _start(team, arguments, command, team.on_leader(lambda: resume_request(arguments, team.task)))


def dmc(team: Team, arguments: Namespace) -> None:
    request = team.on_leader(lambda: dmc_request(arguments, team.task))
    team.on_leader(lambda: check_own_walk(_in_array(arguments), request[1], arguments.overrides))
    _start(team, arguments, "dmc", request)


def scan(team: Team, arguments: Namespace) -> None:
    request = team.on_leader(lambda: own_run(team, _in_array(arguments), *scan_request(arguments, team.task)))
    _start(team, arguments, "scan", request)


def _in_array(arguments: Namespace) -> ArrayTask | None:
    return getattr(arguments, "array_task", None)


def _start(team: Team, arguments: Namespace, command: str, request: Any) -> None:
    options: dict[str, Any] = {"began": getattr(arguments, "began", None), "own": own_parts(arguments)}
    if command == "dmc":
        from qmc_mpi.stages.dmc.job import run_dmc

        run_dmc(team, *request, **options)
    elif command == "scan":
        from qmc_mpi.stages.scan import run_scan

        run_scan(team, *request, **options)
    else:
        from qmc_mpi.stages import jobs

        jobs.run(team, *request, resuming=True, **options)


def evaluate(team: Team, arguments: Namespace) -> None:
    request = team.on_leader(lambda: evaluate_request(arguments, team.task))
    from qmc_mpi.stages import jobs

    jobs.evaluate_again(team, *request, began=getattr(arguments, "began", None), own=own_parts(arguments))


def inspect(team: Team, arguments: Namespace) -> None:
    def present() -> None:
        calculation, network = load_input(arguments), own_parts(arguments).network
        from qmc_mpi.cli.inspection import describe, facts

        if arguments.json:
            show(json.dumps(facts(calculation, network), indent=2) + "\n")
        else:
            show(describe(calculation, network) + "\n")

    team.on_leader(present)


def doctor(team: Team, arguments: Namespace) -> None:
    settings = team.on_leader(lambda: load("H", arguments.overrides).settings.run)
    from qmc_mpi.cli.doctor import examine

    examine(team, settings, arguments)


COMMANDS = {
    "run": run,
    "resume": resume,
    "evaluate": evaluate,
    "dmc": dmc,
    "scan": scan,
    "inspect": inspect,
    "doctor": doctor,
    "batch": batch,
    "bench": bench,
    "compare": compare,
    "report": report,
}
