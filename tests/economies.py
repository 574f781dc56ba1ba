"""A pytest plugin: what makes the tests quicker than the same jobs would be for a user."""

import gc
import os
import shutil
import subprocess
import sys

import jax
import jaxlib.version
import pytest
from processes import FORK_SERVERS, GIVEN, ROOT, WORKERS

STARTUP = ROOT / "tests/startup"
# Most tests spend their time compiling, which these flags make three times quicker.
QUICK_FLAGS = ["--xla_backend_optimization_level=0"]
if jaxlib.version.__version_info__ < (0, 11):
    QUICK_FLAGS.append("--xla_cpu_use_fusion_emitters=false")
# Tests with these markers keep the code that users get.
OPTIMISED_SUITES = ("accuracy", "rig", "gpu")


def is_marked(item, *markers):
    return any(map(item.get_closest_marker, markers))


def choose_flags(*, optimised):
    os.environ["XLA_FLAGS"] = " ".join([GIVEN["XLA_FLAGS"], *([] if optimised else QUICK_FLAGS)]).strip()


def pytest_collection_finish(session):
    gc.freeze()
    gc.set_threshold(100_000, 50, 100)
    # XLA reads its flags when a process first computes, which must not depend on the order of the tests.
    if not any(is_marked(item, *OPTIMISED_SUITES) for item in session.items):
        choose_flags(optimised=False)
        jax.numpy.zeros(1)


def pytest_runtest_setup(item):
    choose_flags(optimised=is_marked(item, "optimised", *OPTIMISED_SUITES))
    # Workers, fork servers and stored steps.
    os.environ["QMC_TEST_SHORTCUTS"] = "" if is_marked(item, "accuracy", "gpu") else "1"


@pytest.fixture(scope="session", autouse=True)
def economical_processes(tmp_path_factory):
    """The tests' jobs share what they compile with one another, and not with the user's."""
    own = tmp_path_factory.getbasetemp()
    common = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(common / "cache"))
        patch.setenv("PYTHONPATH", os.pathsep.join(filter(None, [str(STARTUP), GIVEN["PYTHONPATH"]])))
        patch.setenv("OMPI_MCA_mpi_yield_when_idle", "1")
        if sys.platform == "linux" and shutil.which("cc"):
            library = own / "idle_ranks.so"
            build = ["cc", "-O2", "-shared", "-fPIC", STARTUP / "idle_ranks.c", "-o", library, "-ldl"]
            subprocess.run(build, check=True, timeout=60)
            patch.setenv("LD_PRELOAD", f"{library} {GIVEN['LD_PRELOAD']}".strip())
        yield
        FORK_SERVERS.finish()
        WORKERS.finish()
