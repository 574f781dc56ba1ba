import jax
import numpy as np
import pytest
from processes import TINY_RUN, qmc, result

from qmc_mpi.optimizers.kronecker import Factors, damped_cholesky

SHORT = [*TINY_RUN, "train.steps=2", "evaluate.steps=2", "run.debug=true"]


@pytest.mark.parametrize("ranks", [None, pytest.param(2, marks=pytest.mark.accuracy)])
def test_a_whole_job_runs_without_jit(tmp_path, ranks):
    stages = ["pretrain={steps: 1, basis: sto-3g}", "sampler.burn_in=1", "evaluate.observables=[density]"]
    # Its thousand tiny programs would slow every later write to the tests' cache.
    stages.append("run.compilation_cache=null")
    done = qmc(
        "run", "He", "-o", tmp_path, *SHORT, *stages, ranks=ranks, environment={"JAX_LOG_COMPILES": "1"}
    )
    assert np.isfinite(result(tmp_path)["energy"])
    # Single operations are still compiled, one by one; no step is.
    assert "Compiling jit(add)" in done.stderr
    assert "_step" not in done.stderr


def test_the_first_nan_stops_the_run_with_its_place(tmp_path):
    done = qmc("run", "H", "-o", tmp_path, *SHORT, "sampler.initial_width=1e38", status=1)
    assert "FloatingPointError: invalid value (nan)" in done.stderr
    assert "ferminet.py" in done.stderr
    assert len(done.stderr.splitlines()) < 150


def test_a_curvature_of_zeros_makes_no_nan_on_the_way():
    with jax.debug_nans(True):
        found = damped_cholesky(Factors(np.zeros((3, 3)), np.zeros((2, 2))), 2, 0.25)
    np.testing.assert_allclose(np.kron(*found), 0.5 * np.eye(6))
