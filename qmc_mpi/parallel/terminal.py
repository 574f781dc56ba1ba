"""Finds the terminal, if any, that this process's output reaches."""

import os
import sys
from pathlib import Path

import psutil

from qmc_mpi.parallel.launch import this_launch

_LAUNCHER_NAMES = ("mpirun", "mpiexec", "prterun", "orterun")


def terminal_columns() -> int | None:
    """The terminal's width, or None if output goes to a file or a pipe."""
    if os.environ.get("TERM") == "dumb":
        return None
    try:
        if this_launch() is None:
            return os.get_terminal_size(sys.stdout.fileno()).columns or 80
        return _launcher_columns()
    except (OSError, ValueError, psutil.Error):
        return None


def _launcher_columns() -> int | None:
    # A rank's own output tells nothing: MPICH always gives it a pipe, and Open MPI a pseudo-terminal.
    launcher = psutil.Process().parent()
    while launcher and not launcher.name().startswith(_LAUNCHER_NAMES):
        launcher = launcher.parent()
    if launcher is None:
        return None
    # psutil knows only the controlling terminal, which a launcher keeps when its output goes to a file.
    output = Path(f"/proc/{launcher.pid}/fd/1").readlink()
    if not str(output).startswith(("/dev/pts/", "/dev/tty")):
        return None
    descriptor = os.open(output, os.O_WRONLY | os.O_NOCTTY)
    try:
        return os.get_terminal_size(descriptor).columns or 80
    finally:
        os.close(descriptor)
