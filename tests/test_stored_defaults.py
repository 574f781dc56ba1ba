"""The command that began a run under other defaults carries it on, as the release that began it would."""

import shutil

import numpy as np
import pytest
from processes import ROOT, columns, qmc, refusal

from qmc_mpi.config.carrying_on import carried_on
from qmc_mpi.config.loading import load
from qmc_mpi.storage.run_directory import RunDirectory

STORED = ROOT / "tests/stored/former_defaults"
JOB = [
    "H2",
    "molecule={atoms: H 0 0 0; H 0 0 4, unit: bohr}",
    "ansatz={layers: 1, width: 4, determinants: 2}",
    "sampler={walkers: 24, moves: 2, burn_in: 2}",
    "pretrain={steps: 4, basis: sto-3g}",
    "train.steps=12",
    "evaluate.steps=3",
    "run.precision=float64",
]


@pytest.mark.parametrize(
    ("command", "more", "last"), [("run", [], "."), ("scan", ["scan.lengths=[4, 9]"], "forward-001")]
)
def test_the_same_command_ends_where_the_earlier_release_does(tmp_path, command, more, last):
    directory = shutil.copytree(STORED / command, tmp_path / command)
    assert "keeps its own" in qmc(command, *JOB, *more, "-o", directory).stdout
    found, expected = columns(directory / last / "evaluate.csv"), columns(STORED / f"{command}.csv")
    np.testing.assert_allclose(found["energy"], expected["energy"], rtol=0, atol=1e-8)


def test_a_stated_setting_is_not_overruled_by_the_stored_one(tmp_path):
    directory = shutil.copytree(STORED / "run", tmp_path / "run")
    asked = load(JOB[0], [*JOB[1:], "sampler.jumps=2"])
    settings = carried_on(asked, RunDirectory(directory).stored_settings()).settings
    assert (settings.sampler.jumps, settings.sampler.exchanges, settings.ansatz.cusp) == (2, 0, False)
    assert "ansatz.cusp" in refusal("-m", "qmc_mpi", "run", *JOB, "ansatz.cusp=true", "-o", directory)
