"""DMC's defaults follow the nuclear charge, and a stored walk keeps those that it began with."""

import shutil

import numpy as np
import pytest
from processes import ROOT, TRIAL_FUNCTIONS, columns, python, qmc, result

from qmc_mpi.config.loading import load
from qmc_mpi.stages.dmc_scales import equilibration, with_lengths
from qmc_mpi.stages.dmc_walk import settled
from qmc_mpi.workflows.requests import REQUESTS, Command

STORED = ROOT / "tests/stored/stopped_dmc"
BEGAN_WITH = ["dmc.time_step=[0.02, 0.01]", "dmc.steps=10", "dmc.equilibration=5"]


@pytest.fixture
def stopped(tmp_path):
    return shutil.copytree(STORED / "run", tmp_path / "run")


def chosen(*words):
    found = load(words[0], words[1:])
    return found.molecule, with_lengths(found.molecule, found.settings.dmc)


def asked_of(directory, command, *words):
    calculation, run = REQUESTS[command](Command(command, str(directory), words))
    parameters = result(directory)["parameters_sha256"]
    return settled(calculation.settings, calculation.molecule, run, parameters).dmc


@pytest.mark.optimised
def test_a_highly_charged_ion_reaches_its_exact_energy(tmp_path):
    """Ne9+ from exp(-8r), which is 2 Ha too high. Its local energy has a standard deviation of 16 Ha."""
    fixed = ["molecule.charge=9", "sampler.walkers=256", "train.steps=0", "evaluate.steps=20"]
    python(TRIAL_FUNCTIONS, "wrong_exponent", "run", "Ne", *fixed, "-o", tmp_path)
    python(TRIAL_FUNCTIONS, "wrong_exponent", "dmc", tmp_path, "dmc.steps=3000")
    found = result(tmp_path)["dmc"]
    print(found["energy"], found["energy_error"])
    assert abs(found["energy"] + 50) < 4 * found["energy_error"] < 1
    assert found["extrapolated"]
    assert abs(found["growth_energy"] + 50) < 4 * found["energy_error"]


@pytest.mark.parametrize(("symbol", "charge"), [("Li", 3), ("Ne", 10), ("Ar", 18)])
def test_a_move_is_shorter_than_the_innermost_orbital(symbol, charge):
    _, dmc = chosen(symbol)
    assert 0.1 < max(dmc.time_step) * charge**2 < 1 / 3
    assert len(dmc.time_step) == 3
    assert dmc.steps * min(dmc.time_step) >= 30


def test_pseudopotentials_and_ions_are_cheaper_and_stated_values_hold():
    (atom, bare), (ion, stripped) = chosen("Ne"), chosen("Ne", "molecule.charge=8")
    assert min(chosen("Ne", "molecule.ecp=ccecp")[1].time_step) > max(bare.time_step)
    assert equilibration(ion, stripped, 0.001) < equilibration(atom, bare, 0.001) / 5
    assert chosen("Ne", "dmc.time_step=auto")[1] == bare
    stated = chosen("Ne", "dmc={time_step: 0.004, steps: 70}")[1]
    assert (stated.time_step, stated.steps) == ((0.004,), 70)


def test_the_command_that_began_a_stored_walk_carries_it_on(stopped):
    assert "has 7 of its 15 steps" in qmc("dmc", stopped, *BEGAN_WITH).stdout
    for found in result(stopped)["dmc"]["time_steps"]:
        table = columns(stopped / found["table"])
        for name, expected in columns(STORED / f"{found['time_step']}.csv").items():
            np.testing.assert_allclose(table[name], expected, rtol=0, atol=1e-8, err_msg=name)


@pytest.mark.parametrize(
    ("words", "scales"),
    [
        (["resume"], "fixed"),
        (["dmc", "dmc.steps=99"], "fixed"),
        (["dmc", "dmc.walkers=11"], "fixed"),
        (["dmc", "dmc.walkers=64"], "nuclear"),
        (["dmc", "run.seed=5"], "nuclear"),
        (["dmc", "dmc.time_step=0.001"], "nuclear"),
        (["dmc", "dmc.time_step=auto"], "nuclear"),
        (["dmc", *BEGAN_WITH, "dmc.scales=nuclear"], "nuclear"),
    ],
)
def test_only_a_walk_that_was_begun_keeps_the_fixed_scales(stopped, words, scales):
    assert asked_of(stopped, *words).scales == scales


def test_a_first_dmc_on_a_stored_run_takes_todays_defaults_and_what_the_run_stated(stopped):
    shutil.rmtree(stopped / "dmc")
    config = stopped / "config.yaml"
    config.write_text(config.read_text().replace("steps: 10000", "steps: 123"))
    found = asked_of(stopped, "dmc")
    assert (found.time_step, found.steps, found.scales) == (chosen("Li")[1].time_step, 123, "nuclear")
