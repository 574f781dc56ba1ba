"""With many walkers, no shard gathers their energies or SPRING's kernel. Real shards must still agree."""

import numpy as np
import pytest
from processes import columns, qmc

from qmc_mpi.optimizers.kernel_solve import panel_count
from qmc_mpi.steps.train import MOST_GATHERED

JOB = [
    "He",
    "ansatz={layers: 1, width: 4, determinants: 1}",
    "sampler={moves: 1, burn_in: 0}",
    "pretrain.steps=0",
    "train={steps: 3, spin_penalty: 0.1}",
    "evaluate.steps=0",
    "run.precision=float64",
    # So narrow that the median shows in every figure.
    "optimizer={clip: 0.5, clip_floor: null}",
]


@pytest.mark.parametrize(("optimizer", "walkers"), [("adam", MOST_GATHERED + 1), ("spring", 1537)])
def test_two_shards_give_the_serial_run(tmp_path, optimizer, walkers):
    assert panel_count(walkers, 2) > 2
    job = [*JOB, f"optimizer.name={optimizer}", f"sampler.walkers={walkers}"]
    qmc("run", *job, "-o", tmp_path / "serial")
    qmc("run", *job, "-o", tmp_path / "mpi", ranks=2)
    qmc("run", *job, "run.local_devices=2", "-o", tmp_path / "pmap")
    expected = columns(tmp_path / "serial/train.csv")
    assert not expected["skipped"].any()
    for launch in ("mpi", "pmap"):
        found = columns(tmp_path / launch / "train.csv")
        for name in expected.keys() - {"seconds"}:
            np.testing.assert_allclose(found[name], expected[name], 1e-9, 1e-9, False, f"{launch}: {name}")
