"""A pytest plugin: what makes the tests quicker than the same jobs would be for a user."""

import gc
import os
import shutil
import subprocess
import sys
from ctypes.util import find_library

import jax
import jaxlib.version
import pytest
from processes import FORK_SERVERS, GIVEN, ROOT, WORKERS
from threadpoolctl import threadpool_limits

STARTUP = ROOT / "tests/startup"
# Compiling a program in parts, on several threads, takes a third more work, and no core is idle.
ONE_PART = "--xla_cpu_parallel_codegen_split_count=1"
# Most tests spend their time compiling, which these flags make three times quicker.
UNOPTIMISED = "--xla_backend_optimization_level=0"
QUICK_FLAGS = [UNOPTIMISED]
if jaxlib.version.__version_info__ < (0, 11):
    QUICK_FLAGS.append("--xla_cpu_use_fusion_emitters=false")
# These take no shortcut: no flags, workers, fork servers or stored steps.
AS_USERS_RUN_IT = ("accuracy", "gpu")


def is_marked(item, *markers):
    return any(map(item.get_closest_marker, markers))


def set_flags(*flags):
    os.environ["XLA_FLAGS"] = " ".join([GIVEN["XLA_FLAGS"], *flags]).strip()


def pytest_collection_finish(session):
    gc.freeze()
    gc.set_threshold(100_000, 50, 100)
    # XLA reads its flags when a process first computes, which must not depend on the order of the tests.
    if not any(is_marked(item, *AS_USERS_RUN_IT) for item in session.items):
        set_flags(ONE_PART, *QUICK_FLAGS)
        jax.numpy.zeros(1)
        jax.config.update("jax_traceback_in_locations_limit", 0)
        # PySCF's and BLAS's threads spin while they wait for one that has no core.
        threadpool_limits(1)


def pytest_runtest_setup(item):
    if is_marked(item, *AS_USERS_RUN_IT):
        set_flags()
    elif is_marked(item, "optimised"):
        set_flags(ONE_PART)
    elif is_marked(item, "rig"):
        # Their environments have other versions of JAX, which refuse a flag that they do not know.
        set_flags(ONE_PART, UNOPTIMISED)
    else:
        set_flags(ONE_PART, *QUICK_FLAGS)
    os.environ["QMC_TEST_SHORTCUTS"] = "" if is_marked(item, *AS_USERS_RUN_IT) else "1"


def spare_the_cores(patch, folder):
    patch.setenv("PYTHONPATH", os.pathsep.join(filter(None, [str(STARTUP), GIVEN["PYTHONPATH"]])))
    patch.setenv("OMPI_MCA_mpi_yield_when_idle", "1")
    patch.setenv("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
    if sys.platform == "linux" and shutil.which("cc"):
        library = folder / "idle_ranks.so"
        build = ["cc", "-O2", "-shared", "-fPIC", STARTUP / "idle_ranks.c", "-o", library, "-ldl"]
        subprocess.run(build, check=True, timeout=60)
        preloaded = [str(library), GIVEN["LD_PRELOAD"], find_library("jemalloc")]
        patch.setenv("LD_PRELOAD", " ".join(filter(None, preloaded)))


@pytest.fixture(scope="session", autouse=True)
def economical_processes(request, tmp_path_factory):
    """The tests' jobs share what they compile with one another, and not with the user's."""
    own = tmp_path_factory.getbasetemp()
    common = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(common / "cache"))
        if not any(is_marked(item, *AS_USERS_RUN_IT) for item in request.session.items):
            spare_the_cores(patch, own)
        yield
        FORK_SERVERS.finish()
        WORKERS.finish()
