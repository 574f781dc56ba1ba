"""Long-lived processes for ordinary jobs, which then import and compile nothing twice.

A worker is a real launch of scripts/worker.py, alone or under mpirun. Each job runs under a timeout, and a
worker whose job went wrong is never used again.
"""

import contextlib
import json
import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path

SCRIPT = Path(__file__).parent / "scripts/worker.py"
# Each process holds up to a gigabyte, and every compiled program takes some of its limited memory maps.
MOST_WORKERS, MOST_JOBS = 3, 60


class Worker:
    def __init__(self, start, ranks):
        """`start` is processes.started."""
        self.jobs, self._ranks, self._channels = 0, ranks or 1, []
        self._stack = stack = contextlib.ExitStack()
        # Not under pytest's folder, whose path can be too long for a socket.
        self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._server = stack.enter_context(
            socket.create_server(str(self._folder / "socket"), family=socket.AF_UNIX)
        )
        log = stack.enter_context((self._folder / "launch").open("w"))
        self._process = stack.enter_context(start(SCRIPT, self._folder, ranks=ranks, stdout=log, stderr=log))

    def run(self, words, cwd, timeout):
        deadline, self.jobs = time.monotonic() + timeout, self.jobs + 1
        for name in ("stdout", "stderr"):
            (self._folder / name).write_text("")
        try:
            self._connect(deadline)
            for channel in self._channels:
                channel.sendall(json.dumps({"words": words, "cwd": cwd}).encode() + b"\n")
            status = max(self._status(channel, deadline) for channel in self._channels)
        except OSError as error:
            told = "\n".join(map(self._text, ("stdout", "stderr", "launch")))
            raise AssertionError(f"{words} did not end: {error!r}\n{told}") from None
        return subprocess.CompletedProcess(words, status, self._text("stdout"), self._text("stderr"))

    def finish(self):
        """The processes must also end well, as a job's own would have had to."""
        with self._stack:
            for channel in self._channels:
                channel.close()
            assert self._process.wait(60) == 0, self._text("launch")

    def kill(self):
        self._stack.close()

    def _connect(self, deadline):
        self._server.settimeout(0.5)
        while len(self._channels) < self._ranks:
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise ConnectionError("the worker did not start")
            with contextlib.suppress(TimeoutError):
                self._channels.append(self._stack.enter_context(self._server.accept()[0]))

    def _status(self, channel, deadline):
        channel.settimeout(max(deadline - time.monotonic(), 0.01))
        if not (answer := channel.recv(1)):
            raise ConnectionError("a rank died")
        return answer[0]

    def _text(self, name):
        return (self._folder / name).read_text()


class Workers:
    """One for each rank count and environment, which holds XLA's flags."""

    def __init__(self, start):
        self._start, self._idle = start, {}

    def run(self, words, *, ranks=None, cwd=None, timeout):
        kind = (ranks, frozenset(item for item in os.environ.items() if item[0] != "PYTEST_CURRENT_TEST"))
        worker = self._idle.pop(kind, None) or Worker(self._start, ranks)
        try:
            done = worker.run([*map(str, words)], os.path.abspath(cwd or "."), timeout)
        except BaseException:
            worker.kill()
            raise
        if done.returncode:
            worker.kill()
        elif worker.jobs == MOST_JOBS:
            worker.finish()
        else:
            self._idle[kind] = worker
        if len(self._idle) > MOST_WORKERS:
            self._idle.pop(next(iter(self._idle))).finish()
        return done

    def finish(self):
        with contextlib.ExitStack() as stack:
            while self._idle:
                stack.callback(self._idle.popitem()[1].finish)
