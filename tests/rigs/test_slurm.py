"""Generated scripts on a real one-node Slurm with two fake GPUs, on loopback."""

import contextlib
import os
import re
import shutil
import signal
import socket
import stat
import subprocess
import tempfile
from pathlib import Path

import pandas as pd
import pytest
from economies import STARTUP
from processes import (
    RIG_JOB,
    STAGED_JOB,
    STORED_STEPS,
    TINY_RUN,
    assert_bit_identical,
    assert_same_energies,
    free_port,
    qmc,
    result,
    wait_until,
)

import qmc_mpi

pytestmark = pytest.mark.rig

# A requeued job waits for its credential to expire, which takes two minutes by default.
CONFIGURATION = """
ClusterName=rig
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={controller_port}
SlurmdPort={node_port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge.socket,cred_expire=10
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=2
MailProg=/bin/true
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=4096 Gres=gpu:2
PartitionName=gpu Nodes=ALL Default=YES State=UP
"""
SLOW_TRAINING = """
import time
import stored_steps
from qmc_mpi.stages.chain import Chain

def advance(chain, original=Chain.advance, **options):
    time.sleep(3.5 * (chain.start.stage in ("train", "dmc")))
    return original(chain, **options)

Chain.advance = advance
stored_steps.install()
"""
WAITING_TO_BE_KILLED = """
import os, pathlib, time
import stored_steps
from qmc_mpi.stages.chain import Chain

def advance(chain, original=Chain.advance, steps=[], **options):
    steps.append(1)
    if (os.environ.get("SLURM_ARRAY_TASK_ID"), os.environ["SLURM_PROCID"], len(steps)) == ("2", "0", 13):
        pathlib.Path("pid").write_text(str(os.getpid()))
        os.rename("pid", "ready")
        time.sleep(200)
    return original(chain, **options)

Chain.advance = advance
stored_steps.install()
"""


def start_python_with(folder, code):
    """For a job that has `folder` as its PYTHONPATH. The tests' usual start comes first."""
    (folder / "sitecustomize.py").write_text((STARTUP / "sitecustomize.py").read_text() + code)


def ask(environment, *command):
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=60
    ).stdout


@pytest.fixture(scope="module")
def slurm(rig_program):
    """The environment in which Slurm's commands reach this cluster."""
    munged, slurmctld, slurmd = (
        rig_program(name, as_root=True) for name in ("munged", "slurmctld", "slurmd")
    )
    with contextlib.ExitStack() as stack:
        # Not under pytest's folder, whose path can be too long for a socket.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        environment = {"SLURM_CONF": str(folder / "slurm.conf")}
        log = stack.enter_context((folder / "daemons.log").open("w"))

        def start(*command):
            daemon = subprocess.Popen(command, env=os.environ | environment, stdout=log, stderr=log)
            stack.callback(daemon.wait, 60)
            stack.callback(daemon.terminate)

        host = socket.gethostname().partition(".")[0]
        ports = {"controller_port": free_port(), "node_port": free_port()}
        (folder / "slurm.conf").write_text(CONFIGURATION.format(host=host, folder=folder, **ports))
        for card in range(2):
            os.mknod(folder / f"gpu{card}", 0o666 | stat.S_IFCHR, os.stat("/dev/null").st_rdev)
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-1]\n")
        (folder / "munge.key-file").write_bytes(os.urandom(128))
        (folder / "munge.key-file").chmod(0o400)
        files = [
            f"--{name}={folder}/munge.{name}" for name in ("socket", "key-file", "pid-file", "seed-file")
        ]
        start(munged, "--foreground", "--force", *files)
        explain = (folder / "daemons.log").read_text
        wait_until((folder / "munge.socket").exists, 30, explain)
        start(slurmctld, "-D")
        start(slurmd, "-D")
        wait_until(lambda: ask(environment, "sinfo", "-h", "-o", "%T").strip() == "idle", 60, explain)
        stack.callback(ask, environment, "scancel", "--partition=gpu")
        yield environment


def finish(slurm, folder, receipt):
    """The job's exit status and its log."""
    job = re.search(r"Submitted batch job (\d+)", receipt)[1]

    def log():
        return "".join(path.read_text() for path in folder.glob(f"*-{job}.log"))

    wait_until(lambda: not ask(slurm, "squeue", "-h", "-j", job).strip(), 300, log)
    return int(re.search(r"ExitCode=(\d+)", ask(slurm, "scontrol", "show", "job", job))[1]), log()


@pytest.mark.parametrize(
    ("mpi", "options"),
    [
        ("mpich", []),
        ("openmpi", []),
        ("mpich", ["--launcher=mpirun"]),
        ("openmpi", ["--launcher=mpirun"]),
        ("mpich", ["--bind-gpus"]),
    ],
    ids=["srun, MPICH", "srun, Open MPI", "mpirun, MPICH", "mpirun, Open MPI", "a card a task"],
)
def test_a_submitted_script_gives_the_serial_energies_with_a_card_a_rank(
    slurm, rig_environment, serial_rig_job, tmp_path, mpi, options
):
    resources = ["--gpus-per-node=2", "--memory=1G", "--time=10m", "--partition=gpu", *options]
    # Every Python process notes the cards that it starts with, before qmc-mpi narrows them.
    start_python_with(
        tmp_path,
        "import os\nif 'SLURM_JOB_ID' in os.environ:\n"
        "    print(os.environ['CUDA_VISIBLE_DEVICES'], file=open('given', 'a'))",
    )
    resources.append('--setup=export PYTHONPATH="$PWD"')
    arguments = ["batch", *RIG_JOB, "-o", "my $(run)", "--scheduler=slurm", *resources, "--submit"]
    receipt = qmc(*arguments, programs=rig_environment(mpi), environment=slurm, cwd=tmp_path).stdout
    status, log = finish(slurm, tmp_path, receipt)
    assert status == 0, log
    assert "rank 1 on" in "".join(log.splitlines()[:6])
    assert set((tmp_path / "given").read_text().split()) == (
        {"0", "1"} if "--bind-gpus" in options else {"0,1"}
    )
    placement = result(tmp_path / "my $(run)")["placement"]
    assert [(rank["local_rank"], rank["cuda_visible_devices"]) for rank in placement] == [(0, "0"), (1, "1")]
    assert_same_energies(tmp_path / "my $(run)", serial_rig_job)


@pytest.mark.parametrize(
    ("launcher", "expected", "text"),
    [("", 0, "1 process(es) found"), ("srun --mpi=none", 2, "Add --mpi=pmi2 to srun")],
    ids=["a lone process", "srun without MPI"],
)
def test_scripts_written_by_hand(slurm, rig_environment, tmp_path, launcher, expected, text):
    command = f"{launcher} {rig_environment('mpich') / 'qmc-mpi'} doctor"
    receipt = ask(
        slurm,
        "sbatch",
        "--ntasks=2",
        f"--output={tmp_path}/own-%j.log",
        f"--chdir={tmp_path}",
        "--wrap",
        command,
    )
    status, log = finish(slurm, tmp_path, receipt)
    assert status == expected, log
    assert text in log


@pytest.mark.parametrize(
    "options", [[], ["--directive=--no-requeue", "--launcher=mpirun"]], ids=["requeue", "chain"]
)
def test_a_run_that_needs_more_than_one_time_limit_finishes(slurm, unbroken, tmp_path, options):
    # Training alone then takes 70 s, and the limit is a minute.
    start_python_with(tmp_path, SLOW_TRAINING)
    shutil.copy(STORED_STEPS, tmp_path)
    resources = ["--ranks-per-node=2", "--time=1m", '--setup=export PYTHONPATH="$PWD"', *options]
    qmc(
        "batch",
        *STAGED_JOB,
        "-o",
        "run",
        "--scheduler=slurm",
        *resources,
        "--submit",
        environment=slurm,
        cwd=tmp_path,
    )

    def log():
        return "".join(path.read_text() for path in tmp_path.glob("*.log"))

    wait_until(lambda: not ask(slurm, "squeue", "-h").strip(), 500, log)
    print(
        *(line for line in log().splitlines() if re.match("qmc-mpi:|Carrying|The job will", line)), sep="\n"
    )
    assert len(list(tmp_path.glob("*.log"))) == 1
    assert log().count("Backend mpi") == log().count("stopped the job at") + 1 > 1, log()
    assert ("cannot be requeued" in log()) == bool(options)
    assert "Energy:" in log()
    assert_bit_identical(tmp_path / "run", unbroken)


def test_a_dmc_that_needs_more_than_one_time_limit_finishes(slurm, unbroken, finished, tmp_path):
    start_python_with(tmp_path, SLOW_TRAINING)
    shutil.copy(STORED_STEPS, tmp_path)
    walk, whole = (
        "dmc={time_step: 0.01, steps: 14, equilibration: 2}",
        shutil.copytree(unbroken, tmp_path / "whole"),
    )
    qmc("dmc", whole, walk, ranks=2)
    resources = ["--scheduler=slurm", "--ranks-per-node=2", "--time=1m", '--setup=export PYTHONPATH="$PWD"']
    receipt = qmc(
        "batch", "dmc", finished, walk, *resources, "--submit", environment=slurm, cwd=tmp_path
    ).stdout
    status, log = finish(slurm, tmp_path, receipt)
    assert (status, "restart 1 of" in log) == (0, True), log
    assert result(finished)["dmc"]["energy"] == result(whole)["dmc"]["energy"]


def test_a_sweep_times_both_backends_on_each_count(slurm, tmp_path):
    job = ["bench", "H", *TINY_RUN, "optimizer.name=adam", "--ranks=1,2", "--weak", "--steps=2"]
    resources = ["--scheduler=slurm", "--ranks-per-node=2", "--memory=1G", "--submit"]
    status, log = finish(
        slurm, tmp_path, qmc("batch", *job, *resources, environment=slurm, cwd=tmp_path).stdout
    )
    assert (status, "Efficiency" in log) == (0, True), log
    table = pd.read_csv(tmp_path / "H-scaling/scaling.csv")
    assert table[["backend", "shards", "walkers"]].to_numpy().tolist() == [
        [backend, shards, 8 * shards] for backend in ("mpi", "pmap") for shards in (1, 2)
    ]


def test_the_tasks_of_an_array_get_runs_of_their_own(slurm, tmp_path):
    job = ["H", *TINY_RUN, "train.steps=0", "optimizer.name=adam", "-o", "run"]
    qmc(
        "batch",
        *job,
        "--scheduler=slurm",
        "--directive=--array=0-1",
        "--submit",
        environment=slurm,
        cwd=tmp_path,
    )
    wait_until(
        lambda: not ask(slurm, "squeue", "-h").strip(),
        300,
        lambda: "".join(path.read_text() for path in tmp_path.glob("*.log")),
    )
    first, second = (result(path.parent) for path in tmp_path.glob("run/**/result.json"))
    assert {first["seed"], second["seed"]} == {0, 1}
    assert first["energy"] != second["energy"]


@pytest.mark.timeout(1500)
def test_a_grid_with_one_run_killed_and_one_diverged_is_finished_by_one_resume(slurm, tmp_path):
    start_python_with(tmp_path, WAITING_TO_BE_KILLED)
    shutil.copy(STORED_STEPS, tmp_path)
    inputs = ["H", *(f"h{n}.yaml" for n in range(2, 13))]
    for seed, name in enumerate(inputs[1:], 2):
        overflowing = "optimizer: {learning_rate: 1e30}\n" * (seed == 5)
        (tmp_path / name).write_text(f"molecule: {{preset: H}}\nrun: {{seed: {seed}}}\n{overflowing}")
    job = [
        *inputs,
        *TINY_RUN,
        "optimizer.name=adam",
        "train.steps=25",
        "run.checkpoint_every=5",
        "-o",
        "grid",
    ]
    resources = ["--scheduler=slurm", "--ranks-per-node=2", '--setup=export PYTHONPATH="$PWD"', "--submit"]
    receipt = qmc("batch", "campaign", *job, *resources, environment=slurm, cwd=tmp_path).stdout

    def log():
        return "".join(path.read_text() for path in tmp_path.glob("*.log"))

    def states():
        return {run.key: run.status for run in qmc_mpi.status(tmp_path / "grid")}

    wait_until((tmp_path / "ready").exists, 300, log)
    assert states() == {"H": "finished", "h2": "running"} | {f"h{n}": "waiting" for n in range(3, 13)}
    os.kill(int((tmp_path / "ready").read_text()), signal.SIGKILL)
    wait_until(lambda: not ask(slurm, "squeue", "-h", "-j", receipt.split()[-1]).strip(), 900, log)
    expected = dict.fromkeys(states(), "finished") | {"h5": "failed"}
    assert states() == expected | {"h2": "stopped"}, log()

    receipt = qmc("batch", "resume", "grid", *resources, environment=slurm, cwd=tmp_path).stdout
    status, shown = finish(slurm, tmp_path, receipt)
    assert (status, states()) == (1, expected), shown
    assert shown.count("Carrying on from") == shown.count("Backend mpi") == 1
    qmc("report", "grid", cwd=tmp_path)
    runs = pd.read_csv(tmp_path / "grid/report/runs.csv", index_col="key")
    assert runs.status.to_dict() == expected
    assert list(runs.drop("h5").ranks) == [2] * 11
    assert "20 updates in a row" in runs.cause["h5"]
