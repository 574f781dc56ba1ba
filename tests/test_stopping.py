"""A job that is stopped or killed, and started again, ends where an unbroken one does."""

import contextlib
import os
import random
import signal
import time

import pytest
from processes import (
    PLANTED,
    ROOT,
    STAGED_JOB,
    assert_bit_identical,
    columns,
    messages,
    python,
    qmc,
    started,
    wait_until,
)

from qmc_mpi.parallel.allocation import seconds_left

KILLED = ROOT / "tests/scripts/killed.py"
ENDLESS = [*STAGED_JOB, "train.steps=1e6", "run.checkpoint_every=1h"]


def test_stopped_in_every_stage_by_one_ranks_signal_a_run_is_bit_identical(unbroken, tmp_path):
    # A signal during a step stops the job after the next, and never on a multiple of checkpoint_every.
    stops = [
        ("SIGTERM@hartree_fock:1:0", "SIGTERM", "pretraining's burn-in step 0"),
        ("SIGUSR1@pretrain_burn_in:2:1", "SIGUSR1", "pretraining's burn-in step 3"),
        ("SIGINT@pretrain:1:0", "Ctrl-C", "pretraining step 2"),
        ("SIGTERM@burn_in:2:1", "SIGTERM", "burn-in step 3"),
        ("SIGUSR1@train:6:1", "SIGUSR1", "training step 7"),
        ("SIGUSR1@evaluate_burn_in:1:0", "SIGUSR1", "evaluation's burn-in step 2"),
        ("SIGINT@evaluate:5:1", "Ctrl-C", "evaluation step 6"),
    ]
    for number, (plant, name, place) in enumerate(stops):
        command = ["resume", tmp_path] if number % 2 else ["run", *STAGED_JOB, "-o", tmp_path]
        done = python(PLANTED, plant, *command, ranks=2, status=75)
        assert done.stderr.count(f"{name} stopped the job at {place}.") == 1, done.stderr
        assert number == 0 or f"Carrying on from {stops[number - 1][2]}\n" in done.stdout
        assert not (tmp_path / "result.json").exists()
    qmc("resume", tmp_path, ranks=2)
    assert_bit_identical(tmp_path, unbroken)
    assert sorted(os.listdir(tmp_path)) == sorted(os.listdir(unbroken))


def last_step(directory):
    """Of training: the log's, which must be the checkpoint's too."""
    step = int(columns(directory / "train.csv")["step"][-1])
    assert max((directory / "checkpoints").iterdir()).name == f"train-{step:010d}.h5"
    return step


def test_signals_to_the_launcher_and_time_limits_stop_a_run_that_would_go_on(finished, tmp_path):
    steps, log = [20], finished / "run.log"
    # The ranks tell their own status: MPICH's mpirun can report 0 once it has passed a signal on.
    program = "import os, qmc_mpi.cli, stored_steps; stored_steps.install(); s = qmc_mpi.cli.main()\n"
    program += "os.write(2, b'status %d\\n' % s); exit(s)"
    for number in (signal.SIGUSR1, signal.SIGINT):
        with started("-c", program, "run", *ENDLESS, "-o", finished, ranks=2, cwd=KILLED.parent) as process:
            wait_until(
                lambda: len((finished / "train.csv").read_text().split()) > steps[-1] + 9, 100, log.read_text
            )
            process.send_signal(number)
            _, errors = process.communicate(timeout=60)
        steps.append(last_step(finished))
        assert f"stopped the job at training step {steps[-1]}." in errors
        assert errors.count("status 75\n") == 2

    # This limit is over before the job has started, and the job still takes a step.
    done = qmc("resume", finished, "run.walltime=1s", ranks=2, status=75)
    assert "run.walltime (1s) stopped" in done.stderr
    assert last_step(finished) == steps[-1] + 1

    (tmp_path / "squeue").write_text("#!/bin/sh\necho '7 0:22'\n")
    (tmp_path / "squeue").chmod(0o755)
    slurm = {"SLURM_JOB_ID": "7", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = qmc("resume", finished, ranks=2, status=75, environment=slurm)
    assert "Slurm's time limit stopped" in messages(done)[0]
    assert list(columns(finished / "train.csv")["step"]) == list(range(1, last_step(finished) + 1))


def test_a_second_ctrl_c_ends_a_job_that_cannot_reach_its_next_step(finished):
    with started(PLANTED, "hang@train:22:0", "resume", finished, "train.steps=30") as process:
        assert process.stderr.readline().startswith("planted")
        process.send_signal(signal.SIGINT)
        assert "Another Ctrl-C" in process.stderr.readline() + process.stderr.readline()
        time.sleep(1.5)
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 1


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("7 5:03", 303),
        ("7 2:00:01", 7201),
        ("8 0:10\n7 1-00:00:00", 86400),
        ("7 UNLIMITED", None),
        ("", None),
    ],
)
def test_slurms_time_left_is_read(tmp_path, monkeypatch, answer, expected):
    (tmp_path / "squeue").write_text(f"#!/bin/sh\necho '{answer}'\n")
    (tmp_path / "squeue").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.delenv("SLURM_JOB_END_TIME", raising=False)
    assert seconds_left() == expected
    monkeypatch.setenv("SLURM_JOB_END_TIME", str(int(time.time()) + 1000))
    assert seconds_left() == pytest.approx(expected or 1000, abs=0 if expected else 30)


@pytest.fixture(scope="module")
def moments(tmp_path_factory, unbroken):
    """The events of a whole job, and its length in seconds."""
    folder, began = tmp_path_factory.mktemp("moments"), time.monotonic()
    python(KILLED, folder, 0, -1, 0, "run", *STAGED_JOB, "-o", folder / "run", ranks=2)
    return (folder / "events").read_text().splitlines(), time.monotonic() - began


@pytest.mark.parametrize(
    "seed", [seed if seed < 5 else pytest.param(seed, marks=pytest.mark.accuracy) for seed in range(30)]
)
def test_after_sigkill_at_a_random_moment_the_same_command_gives_the_same_result(
    unbroken, moments, tmp_path, seed
):
    (events, seconds), rng = moments, random.Random(seed)
    victim, kind = rng.randrange(2), ("inside a checkpoint write", "at any event", "by the clock")[seed % 3]
    writes = [index for index, event in enumerate(events) if event.startswith("os.rename") and ".h5" in event]
    event = {0: rng.choice(writes), 1: rng.randrange(len(events)), 2: -1}[seed % 3]
    command = ["run", *STAGED_JOB, "-o", tmp_path / "run"]
    with started(KILLED, tmp_path, victim, event, rng.random(), *command, ranks=2) as process:
        if event < 0:
            pid = tmp_path / f"pid-{victim}"
            wait_until(lambda: pid.exists() and pid.read_text(), 60, lambda: "no rank started")
            # Short of the end, since a job may run faster than the one that was timed.
            time.sleep(delay := rng.uniform(0, 0.7) * seconds)
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid.read_text()), signal.SIGKILL)
        process.communicate(timeout=120)
    moment = events[event] if event >= 0 else f"{delay:.1f} s"
    print(f"\nrank {victim}, {kind}: {moment}, status {process.returncode}")
    assert process.returncode != 0 or event < 0
    assert seed % 3 or list((tmp_path / "run/checkpoints").glob(".*.partial"))
    qmc(*command, ranks=2)
    assert_bit_identical(tmp_path / "run", unbroken)
