"""Training hands on the mean of its parameters, and goes on from the last step's."""

import numpy as np
from processes import TINY_RUN, arrays, columns, qmc, result

import qmc_mpi

STEPS, MEMORY = 25, 2


def test_the_result_is_of_the_running_mean_which_leaves_the_training_as_it_is(tmp_path):
    def run(name, *changes):
        job = [*TINY_RUN, "run={precision: float64, checkpoint_every: 1, keep_last: 99}", *changes]
        qmc("run", "He", *job, "-o", tmp_path / name)
        return [arrays(path) for path in sorted((tmp_path / name).glob("checkpoints/train-*.h5"))][-STEPS:]

    plain = run("plain", f"train={{steps: {STEPS}, average_steps: 1}}")
    run("mean", f"train={{steps: 16, average_steps: {MEMORY}}}")
    found = run("mean", f"train={{steps: {STEPS}, average_steps: {MEMORY}}}")[-1]

    for name in (name for name in plain[0] if name.startswith("parameters/")):
        mean = 0
        for step, saved in enumerate(plain, 1):
            mean += (saved[name] - mean) / np.clip(step / 10, 1, MEMORY)
        np.testing.assert_allclose(found[name], mean, rtol=1e-9, atol=1e-12)
        np.testing.assert_allclose(found[f"last_{name}"], plain[-1][name], rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(*(columns(tmp_path / x / "train.csv")["energy"] for x in ("mean", "plain")))
    assert result(tmp_path / "mean")["energy"] != result(tmp_path / "plain")["energy"]
    mean, last = (qmc_mpi.load_wavefunction(tmp_path / name) for name in ("mean", "plain"))
    assert not np.allclose(mean(mean.walkers)[1], last(mean.walkers)[1])
