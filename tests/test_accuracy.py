"""Full training runs on two ranks against exact energies. Run with: ci/test -m accuracy -s"""

import numpy as np
import pytest
from processes import ROOT, qmc, result

# Overrides of examples/lih.yaml, training steps, the exact energy and the allowed excess, in hartree.
SYSTEMS = {
    "LiH": ([], 1000, -8.070548, 7e-3),
    "He": (["molecule.preset=He"], 500, -2.903724377, 1e-3),
    "H2": (["molecule.preset=H2"], 500, -1.174475714, 1e-3),
    "He+": (["molecule.preset=He+"], 1000, -2.0, 2e-3),
    "triplet-He": (["molecule.preset=He", "molecule.multiplicity=3"], 1000, -2.175229378, 2e-3),
    "stretched-H2": (["molecule.atoms=H 0 0 0; H 0 0 6", "molecule.unit=bohr"], 1000, -1.000835708, 2e-3),
}


@pytest.mark.accuracy
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("system", SYSTEMS)
def test_three_seeds_reach_the_exact_energy(system, tmp_path):
    overrides, steps, exact, allowed = SYSTEMS[system]
    found = []
    for seed in range(3):
        directory = tmp_path / str(seed)
        settings = [*overrides, f"train.steps={steps}", "evaluate.steps=2000", f"run.seed={seed}"]
        qmc("run", ROOT / "examples/lih.yaml", "-o", directory, *settings, ranks=2, timeout=1200)
        found.append(result(directory))
    excess = np.array([run["energy"] - exact for run in found])
    errors = np.array([run["energy_error"] for run in found])
    seeds = ", ".join(
        f"{1e3 * gap:.2f} +/- {1e3 * error:.2f}" for gap, error in zip(excess, errors, strict=True)
    )
    print(f"\n{system}: {seeds}; mean {1e3 * excess.mean():.2f} mHa above exact")

    assert abs(excess.mean()) < allowed
    assert (excess > -4 * errors).all()


TWO_ELECTRONS = {"He": -2.903724377, "H-": -0.527751017, "Li+": -7.279913413}
METHODS = {
    "ferminet": [],
    "psiformer": ["ansatz.name=psiformer", "ansatz.layers=2"],
    "lapnet": ["ansatz.name=lapnet", "ansatz.layers=2"],
    "spring": ["optimizer.name=spring"],
}


@pytest.mark.accuracy
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("system", TWO_ELECTRONS)
def test_every_method_solves_two_electrons(system, method, tmp_path):
    settings = [f"molecule.preset={system}", *METHODS[method]]
    qmc("run", ROOT / "examples/lih.yaml", "-o", tmp_path, *settings, ranks=2, timeout=550)
    excess, error = result(tmp_path)["energy"] - TWO_ELECTRONS[system], result(tmp_path)["energy_error"]
    print(f"\n{system}, {method}: {1e3 * excess:.2f} +/- {1e3 * error:.2f} mHa above exact")
    assert -4 * error < excess < 5e-3


@pytest.mark.accuracy
@pytest.mark.parametrize("seed", range(3))
def test_no_walker_stays_in_a_far_pocket_of_a_cation(seed, tmp_path):
    settings = ["molecule.preset=Li+", "ansatz.layers=2", "optimizer.name=spring", f"run.seed={seed}"]
    qmc("run", ROOT / "examples/lih.yaml", "-o", tmp_path, *settings, timeout=550)
    excess, error = result(tmp_path)["energy"] - TWO_ELECTRONS["Li+"], result(tmp_path)["energy_error"]
    print(f"\nLi+, seed {seed}: {1e3 * excess:.2f} +/- {1e3 * error:.2f} mHa above exact")
    assert -4 * error < excess < 1e-3
