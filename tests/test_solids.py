"""Whole jobs in periodic cells."""

import csv
import shutil

import numpy as np
import pytest
from periodic_systems import GAS, HYDROGEN, LIH
from processes import (
    arrays,
    assert_same_energies,
    columns,
    qmc,
    refusal,
    result,
    timeless,
)

import qmc_mpi

SMALL = "ansatz={width: 4, pair_width: 2, determinants: 1}"
# A complex ψ, a non-local pseudopotential, and eleven walkers, which divide among no shards.
TWISTED = [
    LIH,
    SMALL,
    "molecule.ecp={Li: ccecp}",
    "crystal.twist=[0.3, 0.1, -0.2]",
    "pretrain.basis=sto-3g",
    "sampler={walkers: 11, moves: 2, burn_in: 2}",
    "train={steps: 6, spin_penalty: 0.2}",
    "evaluate={steps: 4, observables: [structure_factor, pair_correlation]}",
    "run.precision=float64",
]


@pytest.fixture(scope="module")
def twisted(tmp_path_factory):
    directory = tmp_path_factory.mktemp("twisted")
    qmc("run", *TWISTED, "-o", directory, ranks=2)
    return directory


@pytest.fixture(scope="module")
def halfway(tmp_path_factory):
    directory = tmp_path_factory.mktemp("halfway")
    qmc("run", *TWISTED, "train.steps=3", "-o", directory, ranks=2)
    return directory


def test_a_resumed_run_is_the_unbroken_one(twisted, halfway, tmp_path):
    directory = shutil.copytree(halfway, tmp_path / "run")
    qmc("resume", directory, "train.steps=6", ranks=2)
    found, expected = (timeless(result(x)) for x in (directory, twisted))
    assert found == expected
    np.testing.assert_equal(*(arrays(x / found["checkpoint"]) for x in (directory, twisted)))


def test_three_devices_of_pmap_agree_with_two_ranks(twisted, halfway, tmp_path):
    directory = shutil.copytree(halfway, tmp_path / "run")
    qmc("resume", directory, "train.steps=6", "run.local_devices=3")
    assert (result(directory)["backend"], result(directory)["shards"]) == ("pmap", 3)
    assert_same_energies(directory, twisted)
    for name in ("structure_factor", "pair_correlation"):
        np.testing.assert_allclose(*(result(x)["observables"][name]["value"] for x in (directory, twisted)))


def test_dmc_refuses_a_complex_psi(twisted):
    assert "real wavefunction" in refusal("-m", "qmc_mpi", "dmc", twisted)


def test_hydrogen_learns_its_phase_by_spring(tmp_path):
    job = [
        *HYDROGEN,
        "recipe=quick",
        SMALL,
        "crystal.twist=1/4",
        "optimizer.name=spring",
        "sampler.walkers=64",
    ]
    qmc("run", *job, "train.steps=200", "evaluate.steps=100", "-o", tmp_path)
    # By plane waves, extrapolated in their number.
    assert result(tmp_path)["energy"] == pytest.approx(-0.586757, abs=2e-3)
    psi = qmc_mpi.load_wavefunction(tmp_path)
    energies = psi.local_energy(psi.walkers)
    assert 0 < energies.imag.std() < 0.03


def test_a_twist_average_weighs_its_twists_by_vmc_and_by_dmc(tmp_path):
    job = [GAS, SMALL, "electron_gas={n_up: 1, n_down: 1}", "crystal.twists=2 1 1", "sampler.walkers=64"]
    shown = qmc("scan", *job, "train.steps=60", "evaluate.steps=100", "-o", tmp_path / "scan").stdout
    with (tmp_path / "scan/scan.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [(float(x["twist_1"]), float(x["weight"])) for x in rows] == [(0, 0.5), (0.5, 0.5)]
    assert "twist average per electron" in shown
    # The relative motion, solved in plane waves.
    assert float(rows[0]["energy"]) == pytest.approx(-1.4164809, abs=4 * float(rows[0]["energy_error"]))
    assert float(rows[0]["energy_error"]) < 2e-3  # Hartree-Fock lies 0.019 Ha higher

    runs = [tmp_path / "scan" / row["run"] for row in rows]
    for run in runs:
        qmc("dmc", run, "dmc={time_step: 0.02, steps: 400, equilibration: 50}")
        # Walkers cross the cell many times. At a twist of a half, each crossing flips ψ's sign.
        assert columns(next(run.rglob("dmc*.csv")))["acceptance"].mean() > 0.9
    found = qmc_mpi.report(tmp_path / "scan", quiet=True).structure["scan"]
    energies, errors = np.array([[result(x)["energy"], result(x)["energy_error"]] for x in runs]).T
    assert found["twist average"].value == pytest.approx(energies.mean())
    assert found["twist average per electron"].error == pytest.approx(np.hypot(*errors) / 4)
    assert found["twist average by DMC"].value == pytest.approx(
        np.mean([result(x)["dmc"]["energy"] for x in runs])
    )
