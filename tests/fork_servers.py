"""New processes that need not import JAX and the other libraries again. See scripts/fork_server.py."""

import contextlib
import os
import tempfile
from pathlib import Path

SCRIPTS = Path(__file__).parent / "scripts"
# Of the variables that are read as Python starts or the libraries are imported.
EARLY_PREFIXES = ("JAX_", "LD_", "PYTHON", "OMP_", "OPENBLAS_", "PYSCF_")


class ForkServers:
    """One for each set of such variables."""

    def __init__(self, start):
        """`start` is processes.started."""
        self._start, self._sockets, self._stack = start, {}, contextlib.ExitStack()

    def stand_in(self, environment):
        """The arguments that go between `python` and its usual ones."""
        variables = os.environ | environment
        kind = frozenset(item for item in variables.items() if item[0].startswith(EARLY_PREFIXES))
        if kind not in self._sockets:
            path = Path(self._stack.enter_context(tempfile.TemporaryDirectory()), "socket")
            starting = self._start(SCRIPTS / "fork_server.py", path, environment=dict(kind))
            server = self._stack.enter_context(starting)
            assert server.stdout.readline() == "ready\n", server.stderr.read()
            self._sockets[kind] = path
        return ["-I", "-S", SCRIPTS / "stand_in.py", self._sockets[kind]]

    def finish(self):
        self._sockets.clear()
        self._stack.close()
