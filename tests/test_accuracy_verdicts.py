"""Sound runs get no false warning, and spoiled ones get advice that helps."""

import math
import shlex

import pytest
from processes import qmc, result

from qmc_mpi.config.loading import load
from qmc_mpi.molecule.correlation import estimate_energy
from qmc_mpi.molecule.references import known_reference

pytestmark = [pytest.mark.accuracy, pytest.mark.timeout(3600)]

TINY_FERMINET = "ansatz={name: ferminet, layers: 1, width: 2, pair_width: 2, determinants: 1}"
# By the limit that the verdict should name.
SPOILED = {
    "steps": ["LiH", "train.steps=20", "evaluate.steps=300"],
    "walkers": ["Li", "sampler.walkers=8", "train.steps=500", "evaluate={steps: 300, walkers: 256}"],
    "network": ["He", TINY_FERMINET, "train.steps=1000", "evaluate.steps=500"],
}


def test_twenty_sound_short_runs_get_one_warning_at_most(tmp_path):
    grid = ["H", "He", "Li", "LiH", "--vary=run.seed=0..4", "train.steps=400", "evaluate.steps=300"]
    qmc("campaign", *grid, "-o", tmp_path, timeout=3500)
    found = {path.name: result(path) for path in sorted(tmp_path.iterdir())}
    for name, each in found.items():
        print(name, f"{each['energy']:.5f} {each['energy_error']:.5f}", each["verdict"]["limit"])
    warnings = [f"{name}: {text}" for name, each in found.items() for text in each["warnings"]]
    assert len(found) == 20
    assert len(warnings) <= 1, warnings


@pytest.mark.parametrize("limit", SPOILED)
def test_a_spoiled_run_gets_advice_that_helps(tmp_path, limit):
    qmc("run", *SPOILED[limit], "-o", tmp_path / "run", timeout=1500)
    before = result(tmp_path / "run")
    verdict = before["verdict"]
    assert verdict["limit"] == limit
    qmc(*shlex.split(verdict["command"])[1:], timeout=2000)
    after = result(tmp_path / ("run-wider" if limit == "network" else "run"))
    for each in (before, after):
        above = each["energy"] - verdict["target_energy"]
        print(f"{limit}: {1e3 * above:.2f} +/- {1e3 * each['energy_error']:.2f} mHa, {each['variance']:.3g}")
    print(verdict["command"], f"{verdict['seconds']:.0f} s foretold, {after['timings']['total']:.0f} s taken")
    assert before["energy"] - after["energy"] > 2 * math.hypot(before["energy_error"], after["energy_error"])
    assert after["variance"] < before["variance"] / 2


@pytest.mark.parametrize("method", ["ccsd(t)", "mp2"])
@pytest.mark.parametrize("system", ["He", "Li", "Be", "LiH", "N", "Ne", "H2O"])
def test_the_reference_in_the_smallest_bases_is_exact_within_its_uncertainty(system, method):
    molecule = load(system).molecule
    found = estimate_energy(molecule, method, 0, is_restricted=molecule.multiplicity == 1)
    miss = found.energy - known_reference(molecule).energy
    print(f"{system} {method}: {1e3 * miss:+.1f} mHa, uncertain by {1e3 * found.uncertainty:.1f}")
    assert abs(miss) < found.uncertainty
