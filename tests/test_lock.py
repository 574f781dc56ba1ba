"""One writer for a run directory."""

import contextlib
import json
import os
import shutil
import signal
import time

import pytest
from processes import PLANTED, STAGED_JOB, contents, qmc, refusal, result, started

from qmc_mpi.errors import InputError
from qmc_mpi.storage import lock
from qmc_mpi.storage.lock import DirectoryLock

CONTENDER = """
import sys, time
from pathlib import Path
from qmc_mpi.errors import InputError
from qmc_mpi.storage.lock import DirectoryLock
print("ready", flush=True)
time.sleep(max(0, float(sys.stdin.readline()) - time.time()))
try:
    DirectoryLock(Path(sys.argv[1])).acquire(print)
    print("taken", flush=True)
except InputError:
    print("refused", flush=True)
sys.stdin.read()
"""


def test_a_second_job_is_refused_and_a_dead_ones_lock_is_taken_at_once(finished, tmp_path):
    with started(PLANTED, "hang@train:22:0", "resume", finished, "train.steps=24") as live:
        assert live.stderr.readline().startswith("planted")
        before = contents(finished)
        (tmp_path / "link").symlink_to(finished)
        for command in (["run", *STAGED_JOB, "-o", finished], ["evaluate", tmp_path / "link"]):
            assert f"is in use by process {live.pid} on" in refusal("-m", "qmc_mpi", *command, ranks=2)
        assert contents(finished) == before
        with DirectoryLock(shutil.copytree(finished, tmp_path / "copy")) as copied:
            copied.acquire(pytest.fail)
        live.send_signal(signal.SIGKILL)
        os.waitid(os.P_PID, live.pid, os.WEXITED | os.WNOWAIT)  # it stays a zombie
        assert "Waiting" not in qmc("resume", finished).stdout
    assert result(finished)["train_steps"] == 24
    assert not list(finished.glob(".lock*"))


def test_of_many_contenders_for_a_dead_lock_one_wins(tmp_path):
    # Each round's winner exits without releasing.
    for _ in range(3):
        with contextlib.ExitStack() as stack:
            contenders = [stack.enter_context(started("-c", CONTENDER, tmp_path, stdin=-1)) for _ in range(6)]
            assert all(process.stdout.readline() == "ready\n" for process in contenders)
            moment = time.time() + 0.2
            for process in contenders:
                print(moment, file=process.stdin, flush=True)
            answers = sorted(process.stdout.readline().strip() for process in contenders)
        assert answers == ["refused"] * 5 + ["taken"]


@pytest.fixture
def other_host(monkeypatch):
    """Locks that are taken inside this context are signed by another host."""
    monkeypatch.setattr(lock, "LEASE", 2.0)

    @contextlib.contextmanager
    def context():
        with monkeypatch.context() as patch:
            patch.setattr(lock.socket, "gethostname", lambda: "node7")
            yield

    return context


def test_another_hosts_lock_holds_while_it_is_touched_and_its_job_is_fenced_off_after(tmp_path, other_host):
    said = []
    with DirectoryLock(tmp_path) as first, DirectoryLock(tmp_path) as second:
        with other_host():
            first.acquire(pytest.fail)
        with pytest.raises(InputError, match=r"in use by process \d+ on node7"):
            second.acquire(said.append)
        first.confirm()
        first._released.set()  # as if it were suspended
        time.sleep(0.3)
        second.acquire(said.append)
        assert "Waiting up to" in said[-1]
        with pytest.raises(InputError, match="taken over"):
            first.confirm()
        first.release()
        second.confirm()
    assert not any(tmp_path.iterdir())


def edit_lock(directory, change):
    (path,) = directory.glob(".lock-*")
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


def as_first_released(holder):
    """With the start time in clock ticks."""
    return {key: value for key, value in holder.items() if key != "created"} | {"started": "12345"}


def with_clock_set(seconds):
    return lambda holder: holder | {"created": holder["created"] + seconds}


@pytest.mark.parametrize(
    ("change", "waits"),
    [(with_clock_set(1), False), (with_clock_set(-3600), True), (as_first_released, True)],
)
def test_a_live_job_keeps_its_lock_whatever_its_start_time_reads(tmp_path, monkeypatch, change, waits):
    monkeypatch.setattr(lock, "LEASE", 10.0)
    said = []
    with DirectoryLock(tmp_path) as first, DirectoryLock(tmp_path) as second:
        first.acquire(pytest.fail)
        edit_lock(tmp_path, change)
        with pytest.raises(InputError, match=f"in use by process {os.getpid()} "):
            second.acquire(said.append)
    assert bool(said) == waits


@pytest.mark.parametrize("is_number_reused", [False, True])
def test_a_dead_jobs_lock_goes_at_once_or_with_its_lease_if_its_number_lives_on(tmp_path, is_number_reused):
    with started("-c", "") as ended:
        ended.wait()
    with DirectoryLock(tmp_path) as first, DirectoryLock(tmp_path) as second:
        first.acquire(pytest.fail)
        first._released.set()  # as if it were killed
        if is_number_reused:
            edit_lock(tmp_path, with_clock_set(-3600))
            os.utime(tmp_path / ".lock-1", (0, 0))
        else:
            edit_lock(tmp_path, lambda holder: as_first_released(holder) | {"pid": ended.pid})
        second.acquire(pytest.fail)
        assert os.listdir(tmp_path) == [".lock-2"]


@pytest.mark.parametrize("text", [json.dumps({"host": "node7", "pid": 1}), "", "[1, 2"])
def test_an_old_or_unsigned_lock_does_not_block(tmp_path, text):
    (tmp_path / ".lock-4").write_text(text)
    os.utime(tmp_path / ".lock-4", (0, 0))
    with DirectoryLock(tmp_path) as mine:
        mine.acquire(pytest.fail)
        assert os.listdir(tmp_path) == [".lock-5"]


@pytest.mark.timeout(30)
def test_a_directory_that_goes_while_its_lock_is_waited_for_is_made_again(tmp_path):
    (directory := tmp_path / "run").mkdir()
    (directory / ".lock-1").write_text(json.dumps({"host": "node7", "pid": 1}))
    with DirectoryLock(directory) as mine:
        mine.acquire(lambda _: shutil.rmtree(directory))
        assert os.listdir(directory) == [".lock-1"]
