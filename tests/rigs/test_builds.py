"""Both MPIs and both ends of the JAX range, in the environments that ci/rigs builds."""

import json
import re
import shutil
import signal
import subprocess

import pytest
from processes import (
    PLANTED,
    RIG_JOB,
    ROOT,
    SMALL_NETWORK,
    STAGED_JOB,
    assert_same_energies,
    python,
    qmc,
    refusal,
    result,
    started,
)
from test_hangs import ended_job

pytestmark = pytest.mark.rig

OLDEST_JAX, NEWEST_JAX = re.search(r"jax>=([\d.]+),<=([\d.]+)", (ROOT / "setup.cfg").read_text()).groups()


@pytest.mark.optimised
@pytest.mark.parametrize(
    ("mpi", "library", "jax"), [("mpich", "MPICH", OLDEST_JAX), ("openmpi", "Open MPI", NEWEST_JAX)]
)
def test_two_ranks_give_the_serial_energies(rig_environment, serial_rig_job, tmp_path, mpi, library, jax):
    report = json.loads(qmc("doctor", "--json", ranks=2, programs=rig_environment(mpi)).stdout)
    assert (report["launcher"], report["versions"]["jax"]) == (library, jax)
    assert report["mpi_library"].startswith(library)
    qmc("run", *RIG_JOB, "-o", tmp_path, ranks=2, programs=rig_environment(mpi))
    assert result(tmp_path)["ranks"] == 2
    assert_same_energies(tmp_path, serial_rig_job)


@pytest.mark.parametrize(("build", "other"), [("mpich", "openmpi"), ("openmpi", "mpich")])
def test_each_launcher_refuses_the_others_build(rig_environment, tmp_path, build, other):
    launcher = [rig_environment(other) / "mpirun", "-n", 2]
    message = refusal(
        "-m", "qmc_mpi", "run", "He", "-o", tmp_path, programs=rig_environment(build), launcher=launcher
    )
    assert "started 2 processes, but MPI sees 1" in message
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("launcher", "sizes"), [("mpirun.mpich", "2 2"), ("mpirun.openmpi", "1 1"), ("false", "")]
)
def test_the_set_up_tells_whether_two_ranks_meet(rig_program, launcher, sizes):
    words = [
        "bash",
        "-c",
        'source ci/common.sh; world_sizes "$@"',
        "",
        *map(rig_program, ("mpicc.mpich", launcher)),
    ]
    assert (
        subprocess.run(words, cwd=ROOT, capture_output=True, text=True, timeout=100).stdout.strip() == sizes
    )


@pytest.fixture(scope="module")
def four_ranks(rig_environment, tmp_path_factory):
    directory = tmp_path_factory.mktemp("four")
    qmc("run", *RIG_JOB, "-o", directory, ranks=4, programs=rig_environment("mpich"))
    return directory


@pytest.mark.parametrize("mpi", ["mpich", "openmpi"])
def test_pmap_on_two_processes_of_two_devices_equals_four_ranks(rig_environment, four_ranks, tmp_path, mpi):
    arguments = [
        "run",
        *RIG_JOB,
        "run.backend=pmap",
        "run.local_devices=2",
        "run.checkpoint_every=3",
        "-o",
        tmp_path,
    ]
    done = qmc(*arguments, ranks=2, programs=rig_environment(mpi))
    assert "Gloo" not in done.stdout
    assert [result(tmp_path)[name] for name in ("backend", "ranks", "shards")] == ["pmap", 2, 4]
    assert_same_energies(tmp_path, four_ranks)

    (tmp_path / result(tmp_path)["checkpoint"]).unlink()
    assert (
        "Carrying on from training step 3" in qmc(*arguments, ranks=2, programs=rig_environment(mpi)).stdout
    )
    assert_same_energies(tmp_path, four_ranks, tables=["train.csv"])


@pytest.mark.parametrize("precision", ["highest", "default"])
def test_the_training_step_lowers_for_cuda(rig_environment, tmp_path, precision):
    programs = rig_environment("openmpi")
    if not shutil.which("nvcc"):
        pytest.skip("there is no CUDA toolkit")
    stages = ["pretrain.steps=0", "sampler={walkers: 16, burn_in: 0}", "evaluate.steps=0", "run.chunk_size=4"]
    arguments = ["run", "LiH", "-o", tmp_path / "run", *SMALL_NETWORK, *stages]
    arguments += ["run.matmul_precision=default"] * (precision == "default")
    python(
        ROOT / "tests/scripts/lower_for_cuda.py",
        tmp_path / "found.json",
        *arguments,
        ranks=2,
        programs=programs,
        # The network's operations are known by their source files.
        environment={"JAX_TRACEBACK_IN_LOCATIONS_LIMIT": None},
    )
    found = json.loads((tmp_path / "found.json").read_text())
    assert found["bridge"]
    assert [call for call in found["calls"] if "mpi" in call] == ["mpi_allgather_ffi", "mpi_allreduce_ffi"]
    assert any(call.startswith("cusolver") for call in found["calls"])
    assert not [call for call in found["calls"] if "callback" in call or "lapack" in call]
    assert list(found["network_dtypes"]) == ["f32"]
    assert "f64" in found["other_dtypes"]
    assert (found["highest_matmuls"] > 0, found["other_matmuls"] > 0) == (
        precision == "highest",
        precision != "highest",
    )


def test_open_mpi_stops_on_a_signal_and_ends_a_job_whose_rank_fails_or_freezes(rig_environment, tmp_path):
    options = {"programs": rig_environment("openmpi"), "ranks": 2}
    command = ["run", *STAGED_JOB, "-o", tmp_path]
    with started(PLANTED, "dawdle@pretrain_burn_in:1:0", *command, **options) as job:
        assert job.stderr.readline().startswith("planted")
        job.send_signal(signal.SIGUSR1)
        assert job.wait(100) == 75
        assert "SIGUSR1 stopped the job" in job.stderr.read()
    for plant, cause in (("exception", "rank 1 of 2 failed"), ("SIGSTOP", "rank 1 of 2 has frozen")):
        errors, seconds = ended_job(f"{plant}@pretrain_burn_in:4:1", tmp_path, "run.watchdog=15s", **options)
        assert errors.count(cause) == 1
        assert seconds < (10 if plant == "exception" else 15)
