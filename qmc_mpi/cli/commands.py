"""The subcommands that work in no run directory."""

import json
from argparse import Namespace
from collections.abc import Callable

from qmc_mpi.cli.batch import batch
from qmc_mpi.cli.bench import bench
from qmc_mpi.cli.compare import compare
from qmc_mpi.cli.report import report
from qmc_mpi.config.loading import load
from qmc_mpi.parallel.team import Team
from qmc_mpi.storage.journal import show
from qmc_mpi.workflows.requests import Command, as_a_new_run


def inspect(team: Team, command: Command, options: Namespace) -> None:
    def present() -> None:
        calculation, network = as_a_new_run(command), command.own.network
        from qmc_mpi.cli.inspection import describe, facts

        if options.json:
            show(json.dumps(facts(calculation, network), indent=2) + "\n")
        else:
            show(describe(calculation, network) + "\n")

    team.on_leader(present)


def doctor(team: Team, command: Command, options: Namespace) -> None:
    settings = team.on_leader(lambda: load("H", command.overrides).settings.run)
    from qmc_mpi.cli.doctor import examine

    examine(team, settings, options)


TOOLS: dict[str, Callable[[Team, Command, Namespace], None]] = {
    "inspect": inspect,
    "doctor": doctor,
    "batch": batch,
    "bench": bench,
    "compare": compare,
    "report": report,
}
