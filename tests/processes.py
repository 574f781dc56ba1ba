"""Starts the program, or a script, in real processes, each under a timeout."""

import contextlib
import csv
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parent.parent
MPIRUN = Path(sys.executable).with_name("mpirun")
# Three ranks on two cores need Open MPI's consent; versions 4 and 5 spell it differently.
ENVIRONMENT = {
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "JAX_PLATFORMS": "cpu",
}

SMALL_NETWORK = ["ansatz.layers=2", "ansatz.width=8", "ansatz.pair_width=4", "ansatz.determinants=2"]
TINY_RUN = [
    "ansatz={layers: 1, width: 4, determinants: 1}",
    "sampler={walkers: 8, moves: 2, burn_in: 0}",
    "pretrain.steps=0",
    "train.steps=3",
    "evaluate.steps=4",
]


def command_line(*arguments, ranks=None):
    launcher = [MPIRUN, "-n", ranks] if ranks else []
    return [str(word) for word in (*launcher, sys.executable, *arguments)]


@contextlib.contextmanager
def started(*arguments, ranks=None, environment=None, **options):
    """A running Python process; it and its children are ended on the way out."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        command_line(*arguments, ranks=ranks),
        env=os.environ | ENVIRONMENT | (environment or {}),
        text=True,
        start_new_session=True,
        **streams | options,
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                # A launcher passes SIGTERM on to its ranks, which SIGKILL would orphan.
                process.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(10)
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


def python(*arguments, status=0, timeout=400, **options):
    with started(*arguments, **options) as process:
        stdout, stderr = process.communicate(timeout=timeout)
    assert process.returncode == status, f"exit status {process.returncode}\n{stdout}\n{stderr}"
    return subprocess.CompletedProcess(process.args, status, stdout, stderr)


def qmc(*arguments, **options):
    return python("-m", "qmc_mpi", *arguments, **options)


def columns(path):
    with path.open() as file:
        rows = list(csv.DictReader(file))
    return {name: np.array([float(row[name]) for row in rows]) for name in rows[0]}


def result(directory):
    return json.loads((directory / "result.json").read_text())


def contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}
