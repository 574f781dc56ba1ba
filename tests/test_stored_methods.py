"""A released run of each optimizer, and one with a pseudopotential, opens and carries on as it did then."""

import json
import shutil

import numpy as np
import pytest
from processes import ROOT, python, result
from stored_cases import ALL_STEPS, CASES

import qmc_mpi

STORED = ROOT / "tests/stored/methods"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.mark.parametrize("name", CASES)
def test_a_stored_run_opens_with_its_values(name):
    psi, expected = qmc_mpi.load_wavefunction(STORED / name), EXPECTED[name]
    assert qmc_mpi.load_result(STORED / name).energy == expected["stored_energy"]
    np.testing.assert_allclose(psi(psi.walkers)[1], expected["log_abs"], rtol=1e-9)
    np.testing.assert_allclose(psi.local_energy(psi.walkers), expected["local_energy"], rtol=1e-9)


def test_the_commands_that_began_them_carry_them_on(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "methods")
    python(ROOT / "tests/scripts/stored_methods.py", folder)
    for name in CASES:
        found = result(folder / name)
        assert found["train_steps"] == ALL_STEPS, name
        assert found["energy"] == pytest.approx(EXPECTED[name]["final_energy"], abs=1e-8), name
