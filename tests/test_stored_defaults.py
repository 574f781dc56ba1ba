"""The command that began a run under other defaults carries it on, as the release that began it would."""

import shutil

import numpy as np
import pytest
from ase.units import Bohr
from processes import ROOT, columns, qmc, refusal

from qmc_mpi.config.carrying_on import carried_on
from qmc_mpi.config.loading import load
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.workflows.requests import REQUESTS, Command
from qmc_mpi.workflows.transfer import read_origin, with_earlier_settings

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


@pytest.mark.parametrize(("command", "more"), [("run", []), ("scan", ["scan.lengths=[4, 9]"])])
def test_a_geometry_that_took_its_inputs_unit_keeps_it_in_that_run_alone(tmp_path, command, more):
    (source := tmp_path / "h2.yaml").write_text("molecule: {atoms: H 0 0 0; H 0 0 1.4, unit: bohr}")
    overrides = ["molecule.atoms=H 0 0 0; H 0 0 4", *JOB[2:], *more]

    def length(directory):
        arguments = Command(command, str(source), overrides, str(directory))
        return np.ptp(REQUESTS[command](arguments)[0].molecule.coordinates)

    assert length(STORED / command) == pytest.approx(4)
    assert length(tmp_path / "new") == pytest.approx(4 / Bohr)


def test_a_new_run_can_start_from_a_network_without_the_cusp():
    asked = load(JOB[0], [*JOB[1:], f"run.start_from={STORED / 'scan/forward-000'}"])
    taken = with_earlier_settings(asked, None)
    assert (taken.settings.ansatz.cusp, taken.settings.sampler.jumps) == (False, 1)
    assert read_origin(taken, print).stage == "train"


def test_a_stated_setting_is_not_overruled_by_the_stored_one(tmp_path):
    directory = shutil.copytree(STORED / "run", tmp_path / "run")
    asked = load(JOB[0], [*JOB[1:], "sampler.jumps=2"])
    settings = carried_on(asked, RunDirectory(directory).stored_settings()).settings
    assert (settings.sampler.jumps, settings.sampler.exchanges, settings.ansatz.cusp) == (2, 0, False)
    assert "ansatz.cusp" in refusal("-m", "qmc_mpi", "run", *JOB, "ansatz.cusp=true", "-o", directory)
