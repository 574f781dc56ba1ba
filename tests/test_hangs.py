"""Whatever happens to one rank, the whole job ends, with one message that names it."""

import contextlib
import os
import re
import signal
import sys
import time

import pytest
from processes import (
    FAULTY,
    PLANTED,
    PROGRAMS,
    STAGED_JOB,
    USUAL_MEMORY,
    USUAL_WAITING,
    assert_bit_identical,
    free_port,
    messages,
    python,
    refusal,
    result,
    started,
    wait_until,
)

pytestmark = pytest.mark.usefixtures("unbroken")


def ended_job(plant, directory, *overrides, ranks=2, **options):
    """Its error output, and the seconds from the planted act until every rank was gone."""
    with started(
        PLANTED, plant, "run", *STAGED_JOB, "-o", directory, *overrides, ranks=ranks, **options
    ) as job:
        output, errors = job.communicate(timeout=120)
    assert job.returncode not in (0, 75), errors
    pids = re.findall(r"process (\d+)$", output, re.MULTILINE)
    assert len(pids) == ranks
    # The launcher does not wait for the ranks that it has killed.
    wait_until(lambda: not any(map(is_alive, pids)), 10, lambda: f"a rank lives on\n{errors}")
    return errors, time.time() - float(re.search(r"planted at (\S+)", errors)[1])


def is_alive(pid):
    with contextlib.suppress(FileNotFoundError), open(f"/proc/{pid}/stat") as file:
        return file.read().rpartition(")")[2].split()[0] != "Z"
    return False


@pytest.mark.parametrize(
    ("plant", "rank", "cause"),
    [
        ("exception@train:3:1", "1", "ZeroDivisionError: planted"),
        ("exception@hartree_fock:1:1", "1", "ZeroDivisionError: planted"),
        ("exception@pretrain:2:0", "0", "ZeroDivisionError: planted"),
        ("exception@burn_in:2:01", "[01]", "ZeroDivisionError: planted"),
        ("exit@evaluate:2:1", "1", "SystemExit: 0"),
    ],
)
def test_an_exception_or_exit_on_any_rank_ends_the_job_in_ten_seconds(tmp_path, plant, rank, cause):
    errors, seconds = ended_job(plant, tmp_path / "run")
    print(f"\n{plant}: gone in {seconds:.1f} s")
    assert seconds < 10
    assert re.search(f"rank {rank} of 2 failed", errors)
    assert errors.count("qmc-mpi:") == errors.count(cause) == 1
    assert "hartree_fock" in plant or (tmp_path / "run/run.log").read_text().count(cause) == 1


def test_a_rank_that_vanishes_without_a_word_ends_the_job(tmp_path):
    assert ended_job("vanish@train:3:1", tmp_path, "run.watchdog=10s")[1] < 10


@pytest.mark.parametrize(
    ("plant", "cause"),
    [
        ("SIGSTOP@train:3:1", "rank 1 of 2 has frozen"),
        ("SIGSTOP@hartree_fock:1:0", "rank 0 of 2 has frozen"),
        ("hang@train:5:1", "a device, the disk or the network hangs"),
        ("hang@after_train:5:1", "rank 1 of 2 has not begun it"),
    ],
)
def test_a_frozen_rank_ends_the_job_within_the_watchdogs_limit(tmp_path, plant, cause):
    errors, seconds = ended_job(plant, tmp_path, "run.watchdog=10s", environment=USUAL_WAITING)
    print(f"\n{plant}: gone in {seconds:.1f} s")
    assert 5 < seconds < 10
    assert errors.count("qmc-mpi:") == errors.count(cause) == 1, errors


def test_hartree_fock_and_compilations_that_outlast_the_limit_are_no_freeze(tmp_path, unbroken):
    arguments = ["run", *STAGED_JOB, "-o", tmp_path, "run.watchdog=5s"]
    # With no cache, this also shows that compiled and cached steps give the same bits.
    plants = "dawdle@hartree_fock:1:0,slow_compilation@train:1:1"
    done = python(PLANTED, plants, *arguments, "run.compilation_cache=null", ranks=2)
    assert max(map(float, re.findall(r"compiled in (\S+) s", done.stderr))) > 5
    assert result(tmp_path)["timings"]["hartree_fock"] > 5
    assert_bit_identical(tmp_path, unbroken)
    python(PLANTED, "dawdle@train:21:1", *arguments, "train.steps=22", ranks=2)


def test_a_job_that_is_suspended_as_a_whole_lives_on(finished):
    with started(
        PLANTED, "SIGSTOP@train:23:01", "resume", finished, "train.steps=30", "run.watchdog=5s", ranks=2
    ) as job:
        assert all(job.stderr.readline().startswith("planted") for _ in range(2))
        time.sleep(7)
        for pid in re.findall(r"process (\d+)$", (finished / "run.log").read_text(), re.MULTILINE)[-2:]:
            os.kill(int(pid), signal.SIGCONT)
        assert job.wait(100) == 0, job.stderr.read()


@pytest.mark.parametrize(
    ("plant", "cause"), [("exception", "rank 1 of 2 failed"), ("SIGSTOP", "rank 1 of 2 has frozen")]
)
def test_processes_started_by_hand_end_together_too(tmp_path, plant, cause):
    launch = [f"run.coordinator=127.0.0.1:{free_port()}", "run.processes=2", "run.watchdog=8s"]
    arguments = [PLANTED, f"{plant}@hartree_fock:1:1", "run", *STAGED_JOB, *launch, "-o", tmp_path]
    with started(*arguments, "run.process_id=0") as first, started(*arguments, "run.process_id=1") as second:
        assert first.wait(60) == 1
        assert first.stderr.read().count(cause) == 1
        if plant == "SIGSTOP":
            second.kill()  # no launcher is there to do it
        else:
            assert second.wait(10) == 1
            assert "qmc-mpi" not in second.stderr.read()


def two_programs(*first):
    """A launcher whose rank 0 runs `first`, and whose rank 1 runs what follows."""
    return [PROGRAMS / "mpirun", "-n", 1, sys.executable, *first, ":", "-n", 1]


def test_ranks_that_read_different_settings_or_versions_are_caught_at_the_start(tmp_path):
    for name, steps in (("a.yaml", 5), ("b.yaml", 6)):
        (tmp_path / name).write_text(f"molecule: {{preset: He}}\ntrain: {{steps: {steps}}}")
    options = {"launcher": two_programs("-m", "qmc_mpi", "run", "a.yaml"), "cwd": tmp_path}
    assert "train.steps is 5 on rank 0, but 6 on rank 1" in refusal(
        "-m", "qmc_mpi", "run", "b.yaml", **options
    )
    assert "but 0.0.1 on rank 1" in refusal(FAULTY, "other_jax", "run", "a.yaml", **options)
    assert "run.sede=1 on rank 1" in refusal("-m", "qmc_mpi", "run", "a.yaml", "run.sede=1", **options)
    assert not (tmp_path / "runs").exists()


def test_a_rank_that_never_starts_mpi_ends_in_a_timeout(tmp_path):
    launcher = two_programs("-m", "qmc_mpi", "run", "He", "-o", tmp_path, "run.connect_timeout=2s")
    with started("-c", "import time; time.sleep(600)", launcher=launcher) as job:
        _, errors = job.communicate(timeout=60)
    assert job.returncode != 0
    assert errors.count("rank 0 timed out after 2s") == 1


def test_running_out_of_memory_names_the_setting_to_lower(tmp_path):
    # The Laplacian of all these walkers at once would take terabytes.
    huge = ["ansatz={layers: 1, width: 1e6, determinants: 1}", "sampler={walkers: 2e4, burn_in: 0}"]
    settings = [*huge, "pretrain.steps=0", "train.steps=0", "optimizer.name=adam", "run.chunk_size=1e5"]
    # jemalloc would be granted the terabytes, and be killed as it fills them.
    words = [FAULTY, "unknown_memory", "run", "He", "-o", tmp_path, *settings]
    done = python(*words, ranks=2, status=1, environment=USUAL_MEMORY)
    (message,) = messages(done)
    assert "out of memory" in message
    assert "Lower run.chunk_size" in message
    assert "Traceback" not in done.stderr


@pytest.mark.accuracy
def test_resident_memory_is_flat_over_5000_steps(finished):
    overrides = ["train.steps=5020", "run.checkpoint_every=100"]
    done = python(
        FAULTY,
        "resident_memory",
        "resume",
        finished,
        *overrides,
        ranks=2,
        environment=USUAL_MEMORY,
        fresh=True,
    )
    for rank in range(2):
        sizes = [int(size) / 2**20 for size in re.findall(rf"resident {rank} \d+ (\d+)", done.stderr)]
        print(f"\nrank {rank}, MB at steps 500 to 5000: {' '.join(f'{size:.1f}' for size in sizes)}")
        assert len(sizes) == 10
        # Under half a kilobyte a step: keeping one array of each step's report would be more.
        assert sizes[-1] - sizes[0] < 2
