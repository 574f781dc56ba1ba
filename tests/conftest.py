import os
import shutil
from pathlib import Path

# The tests in this process are of the mathematics; those in processes.py choose their own devices.
os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import pytest
from hypothesis import settings
from processes import CHEMISTRY_JOB, RIG_JOB, STAGED_JOB, qmc

pytest_plugins = ["economies", "scheduling"]
jax.config.update("jax_enable_x64", True)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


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
def unbroken(tmp_path_factory):
    """STAGED_JOB on two ranks. Tests must not change it."""
    directory = tmp_path_factory.mktemp("unbroken")
    qmc("run", *STAGED_JOB, "-o", directory, ranks=2)
    return directory


@pytest.fixture
def finished(unbroken, tmp_path):
    """A copy of it, to change."""
    return shutil.copytree(unbroken, tmp_path / "moved run")


@pytest.fixture(scope="session")
def chemistry_run(tmp_path_factory):
    """CHEMISTRY_JOB on one process. Tests must not change it."""
    directory = tmp_path_factory.mktemp("chemistry")
    qmc("run", *CHEMISTRY_JOB, "-o", directory)
    return directory
