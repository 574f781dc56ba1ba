import os
import shutil
from pathlib import Path

# The tests in this process are of the mathematics; those in processes.py choose their own devices.
os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import jaxlib.version
import pytest
from hypothesis import settings
from processes import CHEMISTRY_JOB, RIG_JOB, STAGED_JOB, qmc

GIVEN_FLAGS = os.environ.get("XLA_FLAGS", "")
jax.config.update("jax_enable_x64", True)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    """Most tests spend their time compiling, which these flags make three times quicker.

    The others keep the code that users get. XLA reads the flags when a process first computes.
    """
    flags = ["--xla_backend_optimization_level=0"]
    if jaxlib.version.__version_info__ < (0, 11):
        flags.append("--xla_cpu_use_fusion_emitters=false")
    is_as_users_run_it = any(map(item.get_closest_marker, ("accuracy", "rig", "gpu", "optimised")))
    os.environ["XLA_FLAGS"] = " ".join([GIVEN_FLAGS] if is_as_users_run_it else [GIVEN_FLAGS, *flags]).strip()


@pytest.fixture(scope="session", autouse=True)
def own_cache_home(tmp_path_factory):
    """The tests' jobs share what they compile with one another, and not with the user's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


def unavailable(reason):
    """CI must run every rig; a user's machine need not."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


@pytest.fixture(scope="session")
def rig_program():
    def find(name, *, as_root=False):
        if as_root and os.geteuid() != 0:
            unavailable(f"this rig runs {name} as root")
        return shutil.which(name) or unavailable(
            f"{name} is not installed; ci/rigs installs it when run as root"
        )

    return find


@pytest.fixture(scope="session")
def rig_environment():
    """The bin folder of the environment that ci/rigs builds for 'mpich' or 'openmpi'."""

    def find(name):
        programs = Path(__file__).parent.parent / ".rigs" / name / "bin"
        return (
            programs
            if (programs / "mpirun").exists()
            else unavailable(f"ci/rigs has not built {programs.parent}")
        )

    return find


@pytest.fixture(scope="session")
def serial_rig_job(tmp_path_factory):
    directory = tmp_path_factory.mktemp("serial")
    qmc("run", *RIG_JOB, "-o", directory)
    return directory


@pytest.fixture(scope="session")
def compilation_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("compiled")


@pytest.fixture
def compiled_once(compilation_cache, monkeypatch):
    """For tests that start the same job many times: its processes share JAX's compilation cache."""
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(compilation_cache))
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory, compilation_cache):
    """STAGED_JOB on two ranks. Tests must not change it."""
    directory = tmp_path_factory.mktemp("unbroken")
    cache = {
        "JAX_COMPILATION_CACHE_DIR": str(compilation_cache),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    qmc("run", *STAGED_JOB, "-o", directory, ranks=2, environment=cache)
    return directory


@pytest.fixture
def finished(unbroken, tmp_path, compiled_once):
    """A copy of it, to change."""
    return shutil.copytree(unbroken, tmp_path / "moved run")


@pytest.fixture(scope="session")
def chemistry_run(tmp_path_factory):
    """CHEMISTRY_JOB on one process. Tests must not change it."""
    directory = tmp_path_factory.mktemp("chemistry")
    qmc("run", *CHEMISTRY_JOB, "-o", directory)
    return directory
