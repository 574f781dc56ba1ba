"""The subcommands. Each reads its input before it imports JAX, so that a mistake is reported at once."""

import json
import os
from argparse import Namespace
from pathlib import Path

from qmc_mpi.config.loading import Calculation, load
from qmc_mpi.errors import InputError
from qmc_mpi.parallel.team import Team
from qmc_mpi.storage.run_directory import RunDirectory

# How a run was launched says nothing of how its evaluation is.
_FRESH_START = ("run.backend=auto", "run.device=auto", "run.local_devices=null", "run.debug=false")


def run(team: Team, arguments: Namespace) -> None:
    calculation = team.on_leader(lambda: load(arguments.input, arguments.overrides))
    path = Path(arguments.output or Path("runs", Path(arguments.input).stem))
    from qmc_mpi.stages import jobs

    jobs.run(team, calculation, RunDirectory(path))


def evaluate(team: Team, arguments: Namespace) -> None:
    directory = RunDirectory(Path(arguments.dir))

    def load_stored() -> Calculation:
        if not os.path.isfile(directory.config):
            raise InputError(
                f"{directory.path} holds no run: it has no config.yaml. Give run's output directory."
            )
        # A stored evaluate.walkers must not hide a walker count that is asked for now.
        recounts = any(override.startswith("sampler.walkers=") for override in arguments.overrides)
        earlier = [*_FRESH_START, *["evaluate.walkers=null"] * recounts]
        return load(str(directory.config), [*earlier, *arguments.overrides])

    calculation = team.on_leader(load_stored)
    from qmc_mpi.stages import jobs

    jobs.evaluate_again(team, calculation, directory)


def inspect(team: Team, arguments: Namespace) -> None:
    calculation = team.on_leader(lambda: load(arguments.input, arguments.overrides))
    if team.is_leader:
        from qmc_mpi.cli.inspection import describe, facts

        print(json.dumps(facts(calculation), indent=2) if arguments.json else describe(calculation))


COMMANDS = {"run": run, "evaluate": evaluate, "inspect": inspect}
