"""Usage: fork_server.py SOCKET. Imports the slow libraries once, and forks a process for each stand_in.py.

That process has run nothing of qmc_mpi, and has started neither MPI nor a JAX device.
"""

import fcntl
import gc
import importlib
import json
import os
import runpy
import signal
import socket
import sys
import threading
from contextlib import suppress

LIBRARIES = ("h5py", "jax", "optax", "pydantic.main", "pyscf.scf", "ruamel.yaml", "scipy.linalg", "tqdm")
MOST_DESCRIPTORS = 250


def next_channel(path):
    """Returns only in a child, once for each stand-in."""
    signal.signal(signal.SIGCHLD, reap)
    with socket.create_server(path, family=socket.AF_UNIX) as server:
        print("ready", flush=True)
        while True:
            channel = server.accept()[0]
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return channel
            channel.close()


def reap(*_):
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def supervise(process, channel):
    """The stand-in learns how the process ends, and the process does not outlive the stand-in."""

    def kill_with_stand_in():
        try:
            channel.recv(1)
        finally:
            os.kill(process, signal.SIGKILL)

    try:
        threading.Thread(target=kill_with_stand_in).start()
        channel.sendall(b"%d\n" % process)
        channel.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(process, 0)[1]))
    finally:
        os._exit(0)


def take_over(job, received):
    # A received descriptor may have the number that another needs.
    spares = [fcntl.fcntl(each, fcntl.F_DUPFD, max(job["descriptors"]) + 1) for each in received]
    for each in received:
        os.close(each)
    for spare, number in zip(spares, job["descriptors"], strict=True):
        os.dup2(spare, number)
        os.close(spare)
    os.environ.clear()
    os.environ.update(job["environment"])
    os.sched_setaffinity(0, job["cores"])
    os.chdir(job["cwd"])


def run_as_python_would(words):
    if words[0] == "-m":
        sys.argv, sys.path[0] = words[1:], os.getcwd()
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv, sys.path[0] = words, os.path.dirname(os.path.realpath(words[0]))
        runpy.run_path(words[0], run_name="__main__")


for library in LIBRARIES:
    importlib.import_module(library)
gc.freeze()
with next_channel(sys.argv[1]) as channel:
    received = socket.recv_fds(channel, 1, MOST_DESCRIPTORS)[1]
    with channel.makefile() as lines:
        job = json.loads(lines.readline())
    if process := os.fork():
        supervise(process, channel)
take_over(job, received)
run_as_python_would(job["words"])
