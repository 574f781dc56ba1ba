"""The `qmc-mpi` command: arguments in, exit status out."""

import sys
from collections.abc import Sequence

from qmc_mpi.cli.arguments import parse_arguments
from qmc_mpi.errors import QmcError
from qmc_mpi.parallel.launch import is_first_process, join_team


def main(argv: Sequence[str] | None = None) -> int:
    team = None
    try:
        team = join_team()
        with team.ending_together():
            arguments = team.on_leader(lambda: parse_arguments(sys.argv[1:] if argv is None else argv))
            if arguments is not None:
                # Not at the top, so that --help needs no NumPy.
                from qmc_mpi.cli.commands import COMMANDS

                COMMANDS[arguments.command](team, arguments)
    except QmcError as error:
        if team.is_leader if team else is_first_process():
            print(f"qmc-mpi: error: {error}", file=sys.stderr, flush=True)
        if team:
            # A launcher may kill the leader, before it has spoken, as soon as another rank exits.
            team.gather(None)
        return error.exit_status
    except KeyboardInterrupt:
        print(
            "\nqmc-mpi: interrupted. The same command carries on from the last checkpoint.", file=sys.stderr
        )
        return 1
    return 0
