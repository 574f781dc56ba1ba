"""A wheel, an sdist and a git URL, each installed by pip and run from another folder."""

import os
import shutil
import subprocess
import sys
from importlib.metadata import distribution, distributions

import pytest
from economies import STARTUP
from processes import RIG_JOB, ROOT, assert_same_energies, qmc, refusal, result, started

pytestmark = [pytest.mark.rig, pytest.mark.timeout(1500)]
KINDS = ["wheel", "sdist", "git"]
OUTSIDE = {"PYTHONPATH": str(STARTUP)}


def call(*words, **variables):
    environment = {name: x for name, x in os.environ.items() if name != "PYTHONPATH"} | variables
    done = subprocess.run(words, env=environment, capture_output=True, text=True, timeout=1200, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist", "runs")
    clone = shutil.copytree(ROOT, folder / "clone", ignore=ignored)
    git = ["git", "-C", clone, "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    for words in (["init"], ["add", "."], ["commit", "-m", "The working tree"]):
        call(*git, *words)
    # The wheel is built from the sdist.
    call(sys.executable, "-m", "build", "--outdir", folder, clone)
    return {
        "wheel": next(folder.glob("*.whl")).as_uri(),
        "sdist": next(folder.glob("*.tar.gz")).as_uri(),
        "git": f"git+{clone.as_uri()}",
    }


@pytest.fixture(scope="module")
def install(sources, tmp_path_factory):
    """Into one environment, so that the dependencies are installed once. It has MPI only with the extra."""
    programs = tmp_path_factory.mktemp("environment") / "bin"
    call(sys.executable, "-m", "venv", programs.parent)

    def replace(kind, extra="", **variables):
        call(programs / "pip", "uninstall", "-y", "qmc_mpi", "mpi4py", "mpi4jax")
        requirement = f"qmc_mpi{extra} @ {sources[kind]}" if extra else sources[kind]
        call(programs / "pip", "install", "--no-compile", "--no-binary", "mpi4py", requirement, **variables)
        return programs

    return replace


@pytest.mark.parametrize("kind", KINDS)
def test_alone_without_mpi(install, serial_rig_job, tmp_path, kind):
    programs = install(kind)
    options = {"programs": programs, "cwd": tmp_path, "environment": OUTSIDE}
    for words in (["run", *RIG_JOB], ["report", "runs/He"]):
        with started(programs / "qmc-mpi", *words, **options) as process:
            assert process.wait(400) == 0, process.stderr.read()
    assert_same_energies(tmp_path / "runs/He", serial_rig_job)
    assert "mpi4py" not in result(tmp_path / "runs/He")["versions"]
    assert (tmp_path / "runs/He/report/energy.png").exists()
    assert list(programs.parent.glob("lib/*/site-packages/qmc_mpi/py.typed"))
    (installed,) = distributions(name="qmc_mpi", path=map(str, programs.parent.glob("lib/*/site-packages")))
    assert sorted(installed.requires) == sorted(distribution("qmc_mpi").requires)
    assert "MPI cannot be used" in refusal(
        "-m", "qmc_mpi", "run", "He", "run.backend=mpi", "-o", "x", **options
    )


def test_under_mpirun_with_the_extra(install, rig_program, serial_rig_job, tmp_path):
    """One kind stands for all, since they require the same."""
    compiler, launcher = rig_program("mpicc.mpich"), [rig_program("mpirun.mpich"), "-n", 2]
    # As docs/launching.md says. -O0 only saves time, and so does an empty cache in place of none.
    variables = {
        "MPICC": compiler,
        "MPI4JAX_BUILD_MPICC": compiler,
        "CFLAGS": "-O0",
        "CXXFLAGS": "-O0",
        "PIP_CACHE_DIR": str(tmp_path / "cache"),
        "CUDA_PATH": str(tmp_path),
    }
    programs = install("wheel", "[mpi]", **variables)
    qmc("run", *RIG_JOB, programs=programs, launcher=launcher, cwd=tmp_path, environment=OUTSIDE)
    assert [result(tmp_path / "runs/He")[key] for key in ("backend", "ranks")] == ["mpi", 2]
    assert_same_energies(tmp_path / "runs/He", serial_rig_job)
