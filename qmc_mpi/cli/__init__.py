"""The `qmc-mpi` command: arguments in, exit status out."""

import sys
from argparse import Namespace
from collections.abc import Sequence

from qmc_mpi.cli.arguments import parse_arguments
from qmc_mpi.errors import InputError, QmcError
from qmc_mpi.parallel.launch import join_team, speaks_without_team
from qmc_mpi.parallel.team import Team


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    team = None
    try:
        team = _join(words)
        with team.ending_together():
            _dispatch(team, words)
    except QmcError as error:
        if team.is_leader if team else speaks_without_team():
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


def _join(words: list[str]) -> Team:
    """Each process reads for itself how it is to be launched. Mistakes are left for the leader to report."""
    arguments = settings = mistake = None
    try:
        if isinstance(parsed := parse_arguments(words), Namespace):
            # Not at the top, so that --help needs no NumPy.
            from qmc_mpi.cli.requests import launch_settings

            arguments = parsed
            settings = launch_settings(arguments)
    except InputError as error:
        mistake = error
    try:
        return join_team(settings)
    except InputError as error:
        # The unread settings may have asked for no MPI at all.
        cause = mistake or error
        if arguments and arguments.command == "doctor":
            from qmc_mpi.cli.doctor import show_failed_launch

            show_failed_launch(arguments, cause)
        raise cause from None


def _dispatch(team: Team, words: list[str]) -> None:
    arguments = team.on_leader(lambda: parse_arguments(words))
    if isinstance(arguments, Namespace):
        from qmc_mpi.cli.commands import COMMANDS

        COMMANDS[arguments.command](team, arguments)
    elif team.is_leader:
        print(arguments, end="")
