import numpy as np
from processes import TINY_RUN, qmc, result

SHORT = [*TINY_RUN, "train.steps=2", "evaluate.steps=2", "run.debug=true"]


def test_a_whole_job_runs_on_two_ranks_without_jit(tmp_path):
    stages = ["pretrain={steps: 1, basis: sto-3g}", "sampler.burn_in=1"]
    done = qmc("run", "He", "-o", tmp_path, *SHORT, *stages, ranks=2, environment={"JAX_LOG_COMPILES": "1"})
    assert np.isfinite(result(tmp_path)["energy"])
    # Single operations are still compiled, one by one; no step is.
    assert "Compiling jit(add)" in done.stderr
    assert "_step" not in done.stderr


def test_the_first_nan_stops_the_run_with_its_place(tmp_path):
    done = qmc("run", "H", "-o", tmp_path, *SHORT, "sampler.initial_width=1e38", status=1)
    assert "FloatingPointError: invalid value (nan)" in done.stderr
    assert "ferminet.py" in done.stderr
    assert len(done.stderr.splitlines()) < 150
