"""The `qmc-mpi` command: arguments in, exit status out."""

import sys
import time
from argparse import Namespace
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

from qmc_mpi.cli.arguments import parse_arguments
from qmc_mpi.errors import InputError, QmcError, Stopped
from qmc_mpi.parallel import stop_signals
from qmc_mpi.parallel.launch import join_team, speaks_without_team
from qmc_mpi.parallel.team import Team

if TYPE_CHECKING:
    from qmc_mpi.workflows.requests import Command

_COMMANDS_THAT_SAVE = ("run", "resume", "evaluate", "dmc", "scan", "relax", "campaign")


def main(
    argv: Sequence[str] | None = None,
    *,
    network: Any = None,
    optimizer: Any = None,
    potential: Any = None,
    observables: Any = None,
) -> int:
    """Runs a command, and returns its exit status.

    A script may bring a `network` (see qmc_mpi.ansatz) and an optax `optimizer` in place of the named ones,
    a `potential` in place of Coulomb's, and `observables` by name.
    """
    began, words = time.monotonic(), list(sys.argv[1:] if argv is None else argv)
    parts = {"network": network, "optimizer": optimizer, "potential": potential, "observables": observables}
    team = None
    with ExitStack() as stack:
        # Before the slow imports, during which a scheduler's warning would kill the job.
        if words and words[0] in _COMMANDS_THAT_SAVE:
            stack.enter_context(stop_signals.listening(for_good=argv is None))
        try:
            team, own_arguments, watchdog_limit = _join(words)
            stop_signals.reclaim()
            stack.enter_context(team.watched(watchdog_limit))
            with team.ending_together():
                _dispatch(team, words, own_arguments, began, parts)
        except QmcError as error:
            if team.is_leader if team else speaks_without_team():
                _tell(f"qmc-mpi: {'' if isinstance(error, Stopped) else 'error: '}{error}")
            if team:
                # A launcher may kill the leader, before it has spoken, as soon as another rank exits.
                team.gather(None)
            return error.exit_status
        except KeyboardInterrupt:
            _tell("\nqmc-mpi: interrupted.")
            return 1
    return 0


def _tell(text: str) -> None:
    # The disk that holds the output may be the full one.
    with suppress(OSError):
        print(text, file=sys.stderr, flush=True)


def _join(words: list[str]) -> tuple[Team, Namespace | None, float | None]:
    """The team, this process's own arguments, and its watchdog's limit in seconds.

    Each process reads for itself how it is to be launched. Mistakes are left for the leader to report.
    """
    arguments = settings = mistake = limit = None
    try:
        if isinstance(parsed := parse_arguments(words), Namespace):
            from qmc_mpi.config.fields import duration_seconds
            from qmc_mpi.workflows.requests import launch_settings

            arguments = parsed
            settings = launch_settings(_command(arguments))
            limit = duration_seconds(settings.watchdog) if settings and settings.watchdog else None
    except InputError as error:
        mistake = error
    try:
        return join_team(settings), arguments, limit
    except InputError as error:
        # The unread settings may have asked for no MPI at all.
        cause = mistake or error
        if arguments and arguments.command == "doctor":
            from qmc_mpi.cli.doctor import show_failed_launch

            show_failed_launch(arguments, cause)
        raise cause from None


def _command(arguments: Namespace, **more: Any) -> "Command":
    # Not at the top, so that --help needs no NumPy.
    from qmc_mpi.workflows.requests import Command

    return Command(arguments.command, arguments.subject, arguments.overrides, arguments.output, **more)


def _dispatch(
    team: Team, words: list[str], own_arguments: Namespace | None, began: float, parts: dict[str, Any]
) -> None:
    arguments = team.on_leader(lambda: parse_arguments(words))
    if not isinstance(arguments, Namespace):
        if team.is_leader:
            print(arguments, end="")
        return
    from qmc_mpi.cli.commands import TOOLS
    from qmc_mpi.config.own_parts import OwnParts
    from qmc_mpi.workflows.agreement import check_ranks_agree
    from qmc_mpi.workflows.array_tasks import array_task_of, task_number
    from qmc_mpi.workflows.commands import carry_out

    own = OwnParts(**parts)
    team.everywhere(lambda: own.overrides)
    in_array = array_task_of(team)
    team.task = task_number(team, in_array, words)
    command = _command(arguments, own=own, array_task=in_array)
    if command.name in (*_COMMANDS_THAT_SAVE, "bench"):
        as_read_here = _command(own_arguments, own=own, array_task=in_array) if own_arguments else None
        check_ranks_agree(team, as_read_here)
    if command.name in TOOLS:
        arguments.began = began
        TOOLS[command.name](team, command, arguments)
    else:
        carry_out(team, command, team.task, began)
