"""Starts the program, or a script, in real processes, each under a timeout."""

import contextlib
import csv
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
from fork_servers import ForkServers
from workers import Workers

ROOT = Path(__file__).parent.parent
PROGRAMS = Path(sys.executable).parent
# Three ranks on two cores need Open MPI's consent; versions 4 and 5 spell it differently.
ENVIRONMENT = {
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "JAX_PLATFORMS": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
}
# As they were before economies.py added to them.
GIVEN = {name: os.environ.get(name, "") for name in ("XLA_FLAGS", "LD_PRELOAD", "PYTHONPATH")}
USUAL_WAITING = {"LD_PRELOAD": GIVEN["LD_PRELOAD"] or None}
USUAL_MEMORY = USUAL_WAITING | {"PYTHONPATH": GIVEN["PYTHONPATH"] or None}

SMALL_NETWORK = ["ansatz.layers=2", "ansatz.width=8", "ansatz.pair_width=4", "ansatz.determinants=2"]
TINY_RUN = [
    "ansatz={layers: 1, width: 4, determinants: 1}",
    "sampler={walkers: 8, moves: 2, burn_in: 0}",
    "pretrain.steps=0",
    "train.steps=3",
    "evaluate.steps=4",
]
# Every stage, at the least cost. Eleven walkers divide evenly among no rig's shards.
RIG_JOB = [
    "He",
    "ansatz={layers: 1, width: 4, determinants: 1}",
    "sampler={walkers: 11, moves: 2, burn_in: 2}",
    "pretrain={steps: 3, basis: sto-3g}",
    "train.steps=5",
    "evaluate.steps=3",
    "run.precision=float64",
]
# Every stage again, each long enough to be stopped in, with checkpoints that fall between KFAC's inversions.
STAGED_JOB = [
    "He",
    "ansatz={layers: 1, width: 4, determinants: 1}",
    "sampler={walkers: 11, moves: 2, burn_in: 6}",
    "pretrain={steps: 6, basis: sto-3g}",
    "optimizer.inverse_period=3",
    "train.steps=20",
    "evaluate={steps: 10, walkers: 14}",
    "run={precision: float64, checkpoint_every: 4}",
]
# A non-local pseudopotential beside a bare nucleus, every observable, and the spin penalty.
CHEMISTRY_JOB = [
    "LiH",
    "molecule.ecp={Li: ccecp}",
    "ansatz={layers: 1, width: 4, determinants: 1}",
    "sampler={walkers: 11, moves: 2, burn_in: 4}",
    "pretrain.steps=3",
    "train={steps: 4, spin_penalty: 0.2}",
    "evaluate={steps: 6, density_spacing: 0.8, density_margin: 12}",
    "evaluate.observables=[forces, dipole, energy_terms, density]",
    "run.precision=float64",
]
TRIAL_FUNCTIONS = ROOT / "tests/scripts/trial_functions.py"
FAULTY, PLANTED = ROOT / "tests/scripts/faulty.py", ROOT / "tests/scripts/planted.py"
STORED_STEPS = ROOT / "tests/scripts/stored_steps.py"


def command_line(*arguments, ranks=None, programs=PROGRAMS, launcher=()):
    """`programs` is an environment's bin folder. `launcher` replaces its own `mpirun -n RANKS`."""
    launcher = launcher or ([programs / "mpirun", "-n", ranks] if ranks else [])
    interpreter = sys.executable if programs == PROGRAMS else programs / "python"
    return [str(word) for word in (*launcher, interpreter, *arguments)]


@contextlib.contextmanager
def started(*arguments, ranks=None, programs=PROGRAMS, launcher=(), environment=None, **options):
    """A running Python process; it and its children are ended on the way out. A variable of None is unset."""
    variables = os.environ | ENVIRONMENT | (environment or {})
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        command_line(*arguments, ranks=ranks, programs=programs, launcher=launcher),
        env={name: value for name, value in variables.items() if value is not None},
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


WORKERS, FORK_SERVERS = Workers(started), ForkServers(started)


def python(*arguments, status=0, timeout=400, fresh=False, **options):
    """A script or module has the libraries imported for it, unless it is to be `fresh`."""
    if not fresh and can_be_forked(arguments, options):
        arguments = (*FORK_SERVERS.stand_in(options.get("environment", {})), *arguments)
    with started(*arguments, **options) as process:
        stdout, stderr = process.communicate(timeout=timeout)
    assert process.returncode == status, f"exit status {process.returncode}\n{stdout}\n{stderr}"
    return subprocess.CompletedProcess(process.args, status, stdout, stderr)


def can_be_forked(arguments, options):
    return (
        os.environ.get("QMC_TEST_SHORTCUTS")
        and sys.platform == "linux"
        and arguments[0] != "-c"
        and options.keys() <= {"ranks", "cwd", "environment"}
    )


def qmc(*arguments, status=0, timeout=400, **options):
    """An ordinary job goes to a long-lived worker, or at least shares its compiled steps."""
    if not is_ordinary(arguments, options):
        return python("-m", "qmc_mpi", *arguments, status=status, timeout=timeout, **options)
    if status or "environment" in options or options.get("ranks") not in (None, 2):
        return python(STORED_STEPS, *arguments, status=status, timeout=timeout, **options)
    done = WORKERS.run(arguments, timeout=timeout, **options)
    assert done.returncode == 0, f"exit status {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def is_ordinary(arguments, options):
    """It computes on the usual devices, and how it compiles is not what is tested."""
    return (
        os.environ.get("QMC_TEST_SHORTCUTS")
        and arguments[0] in ("run", "resume", "evaluate", "dmc", "scan", "relax", "campaign")
        and options.keys() <= {"ranks", "cwd", "environment"}
        and "JAX_LOG_COMPILES" not in options.get("environment", ())
        and not any(
            re.match(r"run[.=].*(backend|device|coordinator|debug|compilation_cache)", str(word))
            for word in arguments
        )
    )


def columns(path):
    with path.open() as file:
        rows = list(csv.DictReader(file))
    return {name: np.array([float(row[name]) for row in rows]) for name in rows[0]}


def result(directory):
    return json.loads((directory / "result.json").read_text())


def contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def assert_same_energies(directory, reference, tables=("train.csv", "evaluate.csv")):
    for table in tables:
        found, expected = (columns(folder / table)["energy"] for folder in (directory, reference))
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-8, equal_nan=False, err_msg=table)


def assert_bit_identical(directory, reference):
    """Logs, result and final checkpoint. Only times and process numbers may differ."""
    for table in ("pretrain.csv", "train.csv", "evaluate.csv"):
        found, expected = ({**columns(folder / table), "seconds": 0} for folder in (directory, reference))
        np.testing.assert_equal(found, expected, err_msg=table)
    found, expected = map(timeless, (result(directory), result(reference)))
    assert found == expected
    np.testing.assert_equal(*(arrays(folder / found["checkpoint"]) for folder in (directory, reference)))


def timeless(fields):
    """A result without what depends on when and where it ran."""
    verdict = fields.get("verdict") and fields["verdict"] | {"command": 0, "seconds": 0}
    return fields | {"timings": 0, "placement": 0, "date": 0, "verdict": verdict}


def arrays(checkpoint):
    names = []
    with h5py.File(checkpoint) as file:
        file.visit(names.append)
        return {name: file[name][()] for name in names if isinstance(file[name], h5py.Dataset)}


def messages(done):
    """The program's own, without the launcher's notices."""
    return [line for line in done.stderr.splitlines() if line.startswith("qmc-mpi")]


def refusal(*arguments, environment=None, **options):
    """The one message of a command that exits 2 before it compiles. Launchers add notices of their own."""
    environment = {"JAX_LOG_COMPILES": "1"} | (environment or {})
    done = python(*arguments, status=2, timeout=120, environment=environment, **options)
    assert "Traceback" not in done.stderr
    assert "Compiling" not in done.stderr
    (message,) = messages(done)
    assert options.get("ranks") or options.get("launcher") or done.stderr == message + "\n"
    assert len(message) < 400
    return message


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, seconds, explain):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, explain()
        time.sleep(0.3)
