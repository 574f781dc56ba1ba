"""Usage: worker.py FOLDER. Runs the commands that come through FOLDER/socket, and answers each one's status.

Their output is added to FOLDER/stdout and FOLDER/stderr.
"""

import json
import os
import socket
import sys
from contextlib import chdir, contextmanager
from pathlib import Path

import stored_steps

from qmc_mpi.cli import main

folder = Path(sys.argv[1])


@contextmanager
def redirected(stream, path):
    """The descriptor itself, to which libraries write too."""
    kept = os.dup(stream.fileno())
    with path.open("a") as file:
        os.dup2(file.fileno(), stream.fileno())
    try:
        yield
    finally:
        stream.flush()
        os.dup2(kept, stream.fileno())
        os.close(kept)


stored_steps.install()
with socket.socket(socket.AF_UNIX) as channel:
    channel.connect(str(folder / "socket"))
    for job in map(json.loads, channel.makefile()):
        with (
            chdir(job["cwd"]),
            redirected(sys.stdout, folder / "stdout"),
            redirected(sys.stderr, folder / "stderr"),
        ):
            status = main(job["words"])
        channel.sendall(bytes([status]))
