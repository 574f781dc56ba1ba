"""DMC against exact energies, and its error bars against the scatter. Run with: ci/test -m accuracy -s"""

import numpy as np
import pytest
from processes import ROOT, TRIAL_FUNCTIONS, python, qmc, result

pytestmark = [pytest.mark.accuracy, pytest.mark.timeout(3600)]

EXAMPLE, THREE = ROOT / "examples/lih.yaml", "dmc.time_step=[0.04, 0.02, 0.01]"
FIXED = ["sampler.walkers=256", "train.steps=0", "evaluate.steps=500"]


def above(directory, exact):
    """DMC's energy above `exact`, and its error."""
    found = result(directory)
    for name, each in [
        ("\nVMC", found),
        *((x["time_step"], x) for x in found["dmc"]["time_steps"]),
        ("DMC", found["dmc"]),
    ]:
        print(f"{name}: {1e3 * (each['energy'] - exact):.2f} +/- {1e3 * each['energy_error']:.2f} mHa")
    print(
        {
            key: found["dmc"][key]
            for key in ("acceptance", "weight_spread", "max_age", "warning_kinds", "timings")
        }
    )
    return found["dmc"]["energy"] - exact, found["dmc"]["energy_error"]


@pytest.mark.parametrize(("system", "exact"), [("He", -2.903724377), ("H2", -1.174475714)])
def test_a_short_training_extrapolates_to_the_exact_energy(tmp_path, system, exact):
    qmc("run", EXAMPLE, "-o", tmp_path, f"molecule.preset={system}", "train.steps=40")
    qmc("dmc", tmp_path, THREE, "dmc.steps=20000", timeout=3000)
    excess, error = above(tmp_path, exact)
    assert abs(excess) < 4 * error < 4e-3


@pytest.mark.parametrize(
    ("system", "exact", "largest_error"),
    [
        (["molecule.preset=Ne", "molecule.charge=8"], -93.906807, 5e-3),
        (["molecule.preset=Li"], -7.478060, 1e-3),
    ],
    ids=["Ne8+", "Li"],
)
def test_the_defaults_give_the_exact_energy(tmp_path, system, exact, largest_error):
    qmc("run", EXAMPLE, "-o", tmp_path, *system)
    qmc("dmc", tmp_path, timeout=3000)
    excess, error = above(tmp_path, exact)
    assert abs(excess) < 4 * error
    assert error < largest_error
    assert "dmc_growth" not in result(tmp_path)["dmc"]["warning_kinds"]


def test_hydrogen_from_a_wrong_exponent(tmp_path):
    python(TRIAL_FUNCTIONS, "wrong_exponent", "run", "H", *FIXED, "-o", tmp_path)
    python(TRIAL_FUNCTIONS, "wrong_exponent", "dmc", tmp_path, THREE, "dmc.steps=80000", timeout=3000)
    excess, error = above(tmp_path, -0.5)
    assert abs(excess) < 4 * error < 4e-3


def test_lithium_hydride(tmp_path):
    qmc("run", EXAMPLE, "-o", tmp_path)
    qmc("dmc", tmp_path, "dmc.time_step=0.01", "dmc.steps=20000", timeout=3000)
    excess, error = above(tmp_path, -8.070548)
    assert abs(excess) < 1.6e-3 + 2 * error
    assert error < 5e-4


def test_two_far_atoms_have_twice_the_energy_of_one(tmp_path):
    for name, atoms in (("one", "He 0 0 0"), ("two", "He 0 0 0; He 0 0 25")):
        python(
            TRIAL_FUNCTIONS,
            "helium_atoms",
            "run",
            "H",
            f"molecule.atoms={atoms}",
            *FIXED,
            "-o",
            tmp_path / name,
        )
        asked = "dmc={time_step: 0.04, steps: 60000}"
        python(TRIAL_FUNCTIONS, "helium_atoms", "dmc", tmp_path / name, asked, timeout=3000)
    (one, error), (two, other_error) = (
        above(tmp_path / "one", -2.903724),
        above(tmp_path / "two", -2 * 2.903724),
    )
    assert abs(two - 2 * one) < 4 * np.hypot(2 * error, other_error) < 4e-3


def test_the_scatter_between_seeds_is_that_of_the_error_bars(tmp_path):
    small = "ansatz={layers: 1, width: 8, determinants: 1}"
    qmc("run", EXAMPLE, "-o", tmp_path, "molecule.preset=He", small, "train.steps=300")
    found = []
    for seed in range(1, 21):
        qmc("evaluate", tmp_path, f"run.seed={seed}", "evaluate.steps=1000")
        qmc("dmc", tmp_path, f"run.seed={seed}", "dmc={time_step: 0.02, steps: 4000}")
        found.append(
            [[each["energy"], each["energy_error"]] for each in (result(tmp_path), result(tmp_path)["dmc"])]
        )
    energies, errors = np.moveaxis(found, -1, 0)
    ratios = energies.std(0, ddof=1) / np.sqrt((errors**2).mean(0))
    print(f"\nscatter over error bar, VMC and DMC: {ratios.round(2)}; error bars {errors.mean(0)}")
    assert ((ratios > 0.6) & (ratios < 1.5)).all()
