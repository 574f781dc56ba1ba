"""Usage: listening.py FILE COMMANDS. Runs a JSON list of qmc-mpi commands.

A launch by hand cannot unpickle. FILE.RANK gets the exit statuses, and the hosts at which JAX listens.
"""

import json
import os
import pickle
import socket
import sys
from contextlib import suppress
from pathlib import Path

from qmc_mpi import cli
from qmc_mpi.parallel import distributed


def listeners():
    found = set()
    for number in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            each = socket.socket(fileno=int(number))
            try:
                if each.family != socket.AF_UNIX and each.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                    host, port = each.getsockname()[:2]
                    found.add((host.removeprefix("::ffff:"), port))
            finally:
                each.detach()
    return found


def connect(*arguments, original=distributed._connect):
    of_mpi.update(listeners())
    original(*arguments)


def join_once(settings, original=cli.join_team):
    """JAX joins its processes only once."""
    if not teams:
        teams.append(original(settings))
        if isinstance(teams[0], distributed.CoordinatedTeam):
            pickle.loads = None
    return teams[0]


of_mpi, teams = set(), []
distributed._connect, cli.join_team = connect, join_once
statuses = [cli.main(words) for words in json.loads(sys.argv[2])]
hosts = sorted(host for host, _ in listeners() - of_mpi)
Path(f"{sys.argv[1]}.{teams[0].rank}").write_text(json.dumps({"statuses": statuses, "hosts": hosts}))
