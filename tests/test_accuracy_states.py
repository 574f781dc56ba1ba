"""Excited states against exact values and QUEST. Run with: ci/test -m accuracy -s"""

import numpy as np
import pytest
from processes import ROOT, qmc, result

pytestmark = [
    pytest.mark.accuracy,
    pytest.mark.timeout(3600),
    pytest.mark.parametrize("seed", range(3), ids="seed{}".format),
]
ELECTRONVOLTS = 27.211386
WRONG_STATES = {"collapse", "large_overlap", "missing_state", "above_ionization", "spin_contamination"}


def states(directory, seed, *job):
    qmc("run", *job, "recipe=quick", f"run.seed={seed}", "-o", directory, ranks=2, timeout=3500)
    found = result(directory)
    print("\n" + (directory / "run.log").read_text().rpartition("Energy: ")[2], found["timings"])
    assert not WRONG_STATES & set(found["warning_kinds"])
    return found["states"]


def values(states, key):
    return [each[key] for each in states]


def test_hydrogen_atom(tmp_path, seed):
    found = states(tmp_path, seed, "H", "states.count=5", "train.steps=1500")
    assert values(found, "energy") == pytest.approx([-0.5, *[-0.125] * 4], abs=5e-4)
    assert sum(values(found, "oscillator_strength")) == pytest.approx(2**13 / 3**9, rel=0.03)


# Helium's levels are Drake's.
def test_helium_singlets(tmp_path, seed):
    _, *excited = states(tmp_path, seed, "He", "states.count=5")
    assert values(excited, "energy") == pytest.approx([-2.145974, *[-2.123843] * 3], abs=1e-3)
    assert sum(values(excited[1:], "oscillator_strength")) == pytest.approx(0.2762, rel=0.1)


def test_helium_triplets(tmp_path, seed):
    found = states(tmp_path, seed, "He", "molecule.multiplicity=3", "states.count=2")
    assert values(found, "energy") == pytest.approx([-2.175229, -2.133164], abs=1e-3)


def test_b_state_of_hydrogen(tmp_path, seed):
    """Kolos and Wolniewicz's energy. Full CI in aug-cc-pVTZ gives -0.7046."""
    assert states(tmp_path, seed, "H2", "states.count=2")[1]["energy"] == pytest.approx(-0.7058, abs=2e-3)


def test_beryllium(tmp_path, seed):
    """The last level, 2p², is doubly excited."""
    found = states(tmp_path, seed, "Be", "states.count=10", "train.steps=8000", "evaluate.steps=2000")
    levels = [each.mean() for each in np.split(values(found, "excitation_energy"), [1, 4, 5])[1:]]
    assert levels == pytest.approx([0.193905, 0.249116, 0.259120], abs=0.05 / ELECTRONVOLTS)


def test_water(tmp_path, seed):
    _, *excited = states(tmp_path, seed, ROOT / "examples/water-states.yaml", "evaluate.steps=2000")
    found = [ELECTRONVOLTS * each for each in values(excited, "excitation_energy")]
    assert found == pytest.approx([7.672, 9.449], abs=0.15)
