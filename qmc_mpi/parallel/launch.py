"""Joins the other processes of this job."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

from qmc_mpi.errors import InputError
from qmc_mpi.parallel.launchers import Launch, detect_launch
from qmc_mpi.parallel.team import IndependentTask, Team

if TYPE_CHECKING:
    from qmc_mpi.config.run_settings import RunSettings

_SECONDS_FOR_THE_SPEAKER = 5
_JOINED: dict[tuple[bool, str | None], Team] = {}
# Kills its parent, unless that closes the pipe in time.
_TIMER = """
import os, select, signal, sys
for number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT):
    signal.signal(number, signal.SIG_IGN)
if not select.select([0], [], [], float(sys.argv[1]))[0]:
    print(sys.argv[2], file=sys.stderr, flush=True)
    os.kill(int(sys.argv[3]), signal.SIGKILL)
"""


@cache
def this_launch() -> Launch | None:
    """None for a process that no launcher started."""
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY))
        # A program that `srun --pty` started itself is a task of its step, not a command in its shell.
        has_terminal = os.environ.get("SLURM_TASK_PID") != str(os.getpid())
    except OSError:
        has_terminal = False
    return detect_launch(os.environ, has_terminal=has_terminal)


def backend_name(settings: "RunSettings", processes: int) -> str:
    """`auto` stays undecided for a lone process until its devices are known."""
    name = settings.backend
    if name == "auto" and (settings.coordinator or processes > 1):
        name = "pmap" if settings.coordinator else "mpi"
    if name in ("serial", "mpi") and (settings.local_devices or 1) > 1:
        raise InputError(
            f"run.local_devices applies to pmap, not to {name}. Set run.backend=pmap or leave it out."
        )
    return name


def join_team(settings: "RunSettings | None" = None) -> Team:
    """Starts MPI only if a launcher started several processes that are to work together."""
    launch = this_launch()
    if launch is None or launch.size == 1:
        if settings and settings.coordinator:
            from qmc_mpi.parallel.distributed import CoordinatedTeam

            return CoordinatedTeam(settings)
        return Team()
    if settings and settings.backend == "serial":
        return IndependentTask(launch)
    if settings:
        from qmc_mpi.parallel.pinning import pin_before_mpi

        pin_before_mpi(launch, settings)
    try:
        from qmc_mpi.parallel.mpi_team import MpiTeam
    # mpi4py raises RuntimeError when it finds no MPI library.
    except (ImportError, RuntimeError) as error:
        raise missing_mpi(error) from None
    with _giving_up_after(settings.connect_timeout if settings else None, launch):
        team = MpiTeam()
    if launch.size not in (None, team.size) or max(launch.rank + 1, launch.local_size or 0) > team.size:
        raise foreign_launcher(launch, team.size)
    return team


def script_team(settings: "RunSettings", communicator: Any = None) -> Team:
    """For a script, which may run many jobs: the processes join once."""
    if communicator is None:
        kind = (settings.backend == "serial", settings.coordinator)
        if kind not in _JOINED:
            _JOINED[kind] = join_team(settings)
        return _JOINED[kind]
    if settings.backend == "pmap" or settings.coordinator:
        raise InputError("a communicator needs the mpi backend. Leave run.backend and run.coordinator out.")
    try:
        from qmc_mpi.parallel.mpi_team import team_of
    except (ImportError, RuntimeError) as error:
        raise missing_mpi(error) from None
    team = team_of(communicator)
    if (launch := this_launch()) and (launch.size or 1) > team.world_size:
        raise foreign_launcher(launch, team.world_size)
    return team


@contextmanager
def _giving_up_after(limit: str | None, launch: Launch) -> Iterator[None]:
    """MPI_Init waits for ever for a rank that froze before it. No thread of Python's runs meanwhile."""
    if limit is None:
        yield
        return
    from qmc_mpi.config.fields import duration_seconds

    text = (
        f"qmc-mpi: error: rank {launch.rank} timed out after {limit}: not all ranks reached the start of "
        "MPI. Check the nodes, or raise run.connect_timeout."
    )
    # The other ranks wait longer, so that one message is enough.
    seconds = duration_seconds(limit) + _SECONDS_FOR_THE_SPEAKER * min(launch.rank, 2)
    timer = [sys.executable, "-I", "-S", "-c", _TIMER, str(seconds), text, str(os.getpid())]
    with subprocess.Popen(timer, stdin=subprocess.PIPE):
        yield


@cache
def speaks_without_team() -> bool:
    """Whether this process reports a failure to join. The others wait here, to give it time.

    A launcher may kill the whole job as soon as one process has failed.
    """
    launch = this_launch()
    # Where the launcher gives no size, rank 0 cannot know that anything is wrong.
    if launch is None or launch.rank == 0 or (launch.size is None and launch.rank == 1):
        return True
    time.sleep(_SECONDS_FOR_THE_SPEAKER)
    return False


def foreign_launcher(launch: Launch, seen: int) -> InputError:
    from qmc_mpi.parallel.mpi_library import installed_mpi

    library = installed_mpi()
    assert library is not None
    remedy = f"Start it with {library.family}'s own mpirun, which ci/setup leaves in .venv/bin"
    if launch.launcher == "srun":
        remedy = f"Add {library.srun_option} to srun ('srun --mpi=list' shows the choices), or use mpirun"
    return InputError(
        f"{launch.launcher} started {launch.size or 'several'} processes, but MPI sees {seen}: they "
        f"would run as separate jobs. This installation uses {library.version}. {remedy}."
    )


def missing_mpi(error: Exception) -> InputError:
    return InputError(
        f"MPI cannot be used ({str(error).splitlines()[0]}). Run ci/setup, which builds mpi4py and mpi4jax "
        "for this machine's MPI, or start one process. For independent tasks, set run.backend=serial."
    )
