"""Starts a command of this program on one machine, on the mpi backend or on pmap."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from qmc_mpi.errors import InputError, QmcError
from qmc_mpi.parallel.launch import this_launch
from qmc_mpi.parallel.mpi_library import installed_mpi

BACKENDS = ("mpi", "pmap")


@dataclass(frozen=True)
class LocalLaunch:
    shards: int
    program: Sequence[str]  # what Python is to start
    launcher: Sequence[str]  # starts that many ranks

    def overrides(self, backend: str) -> list[str]:
        devices = self.shards if backend == "pmap" else "null"
        by_hand = "coordinator: null, processes: null, process_id: null"
        return [f"run={{backend: {backend}, local_devices: {devices}, {by_hand}}}"]

    def output(self, backend: str, words: Sequence[str]) -> str:
        """What the command prints. Its failure becomes this one's."""
        launcher = self.launcher if backend == "mpi" else []
        command = [*launcher, sys.executable, *self.program, *words, *self.overrides(backend)]
        try:
            done = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                check=False,
            )
        except OSError as error:
            raise InputError(f"cannot start {command[0]}: {error.strerror}. Check --launcher.") from None
        if done.returncode == 0:
            return done.stdout
        lines = [line for line in done.stderr.splitlines() if line.strip("- ")]
        own = [line.removeprefix("qmc-mpi: error: ") for line in lines if line.startswith("qmc-mpi: error")]
        cause = own[0] if own else "\n".join([f"it ended with status {done.returncode}.", *lines[-20:]])
        raise (InputError if done.returncode == InputError.exit_status else QmcError)(
            f"on {backend}: {cause}"
        )


def local_launch(shards: int, program: Sequence[str], launcher: Sequence[str] = ()) -> LocalLaunch:
    if (launch := this_launch()) and launch.size != 1:
        raise InputError(f"compare starts its own ranks. Run it once, without {launch.launcher}'s launcher.")
    library = installed_mpi()
    if library is None:
        raise InputError("compare needs MPI. Run ci/setup, or install the extra 'mpi'.")
    if not launcher:
        # ci/setup leaves the matching one beside Python.
        places = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
        found = shutil.which("mpirun", path=places) or shutil.which("mpiexec", path=places)
        if found is None:
            raise InputError(f"there is no mpirun. Give a launcher, as in --launcher 'srun -n {shards}'.")
        launcher = [found, *library.mpirun_options(shards, shards)]
    return LocalLaunch(shards, program, launcher)
