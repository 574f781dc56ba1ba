"""The subcommands that do not simply work in one run directory."""

import json
from argparse import Namespace
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from qmc_mpi.cli.batch import batch
from qmc_mpi.cli.bench import bench
from qmc_mpi.cli.compare import compare
from qmc_mpi.config.grid import parse_axes
from qmc_mpi.config.loading import load
from qmc_mpi.config.scanning import load_scan
from qmc_mpi.errors import InputError
from qmc_mpi.parallel.team import Team
from qmc_mpi.storage.journal import show
from qmc_mpi.workflows.commands import carry_out
from qmc_mpi.workflows.many_runs import is_tree, resume_tree, run_campaign
from qmc_mpi.workflows.preflight import as_run_takes_it, check_would_run
from qmc_mpi.workflows.requests import Command, as_a_new_run, load_input


def inspect(team: Team, command: Command, options: Namespace) -> None:
    def present() -> None:
        calculation = as_a_new_run(command)
        if calculation.settings.crystal.twists:
            calculation = as_run_takes_it(load_input(command, loader=load_scan), None)
        check_would_run(calculation, None, options.ranks)
        from qmc_mpi.cli.inspection import describe, facts

        found = facts(calculation, command.own.network, options.ranks)
        show((json.dumps(found, indent=2) if options.json else describe(calculation, found)) + "\n")

    team.on_leader(present)


def report(team: Team, command: Command, options: Namespace) -> None:
    def present() -> None:
        from qmc_mpi.reporting.whole import make_report, report_folder

        directories = [command.subject, *command.overrides]
        make_report(directories, report_folder(directories, command.output), options.sum, options.format)

    team.on_leader(present)


def status(team: Team, command: Command, options: Namespace) -> None:
    def present() -> None:
        from qmc_mpi.reporting.status import status_text, statuses

        if command.overrides:
            raise InputError("status takes one DIR. Give a folder that holds all the runs.")
        found = statuses(Path(command.subject))
        show((json.dumps(list(map(asdict, found)), indent=2) if options.json else status_text(found)) + "\n")

    team.on_leader(present)


def campaign(team: Team, command: Command, options: Namespace) -> None:
    axes = team.on_leader(lambda: parse_axes(options.vary))
    run_campaign(team, command, team.task, axes, options.began, options.only)


def resume(team: Team, command: Command, options: Namespace) -> None:
    if team.on_leader(lambda: is_tree(command, team.task)):
        resume_tree(team, command, team.task, options.began)
    else:
        carry_out(team, command, team.task, options.began)


def doctor(team: Team, command: Command, options: Namespace) -> None:
    settings = team.on_leader(lambda: load("H", command.overrides).settings.run)
    from qmc_mpi.cli.doctor import examine

    examine(team, settings, options)


TOOLS: dict[str, Callable[[Team, Command, Namespace], None]] = {
    "inspect": inspect,
    "status": status,
    "campaign": campaign,
    "resume": resume,
    "doctor": doctor,
    "batch": batch,
    "bench": bench,
    "compare": compare,
    "report": report,
}
