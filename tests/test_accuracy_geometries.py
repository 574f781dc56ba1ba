"""Curves from one network, and relaxed geometries. Run with: ci/test -m accuracy -s

The CCSD(T) values are PySCF's, with quadruple-zeta Hartree-Fock and correlation extrapolated from triple
and quadruple zeta: cc-pCVXZ on lithium, and ccECP's own bases with ccECP.
"""

import csv
import json

import numpy as np
import pytest
from processes import ROOT, qmc

import qmc_mpi

pytestmark = [pytest.mark.accuracy, pytest.mark.timeout(3600)]
# Pachucki (2010), by the length in bohr.
H2_BETWEEN = {1.1: -1.150057, 1.3: -1.172347, 1.5: -1.172855, 1.8: -1.155069, 2.2: -1.120132, 2.7: -1.078028}
H2_BETWEEN |= {3.5: -1.031858, 4.4: -1.009257, 5.4: -1.002065}
LIH = {2: -8.00074, 2.5: -8.05822, 3: -8.07050, 3.5: -8.06468, 4: -8.05218, 5: -8.02420, 6: -8.00143}
LIH |= {7: -7.98736, 8: -7.98174}
STRETCHED_H2 = ["H2", "molecule={atoms: H 0 0 0; H 0 0 1.8, unit: bohr}"]


def job(command, directory, *words):
    shown = qmc(command, *words, "recipe=quick", "-o", directory, ranks=2, timeout=3500).stdout
    print("\n" + shown.rpartition("Verdict")[2])
    return directory


def curve(directory, *words):
    with (job("scan", directory, *words, "scan.shared=true") / "scan.csv").open() as file:
        rows = list(csv.DictReader(file))
    names = ("energy", "energy_error", "reference_energy", "difference", "difference_error")
    return {name: np.array([float(row[name] or "nan") for row in rows]) for name in names}


def structure(directory):
    return qmc_mpi.report(directory, quiet=True).structure[directory.name]


def test_hydrogen_at_its_points_and_between_them(tmp_path):
    lengths = "scan.lengths=[1, 1.2, 1.4, 1.6, 2, 2.4, 3, 4, 5, 6]"
    trained = curve(tmp_path / "curve", "H2", lengths)
    reused = ["H2", f"run.start_from={tmp_path / 'curve'}"]
    between = curve(tmp_path / "between", *reused, f"scan.lengths={[*H2_BETWEEN]}")
    print("above exact, in mHa:", (1e3 * (between["energy"] - [*H2_BETWEEN.values()])).round(2))
    close = curve(tmp_path / "close", *reused, "scan.lengths=[1.4, 1.45, 1.5]")
    apart = np.hypot(close["energy_error"][1:], close["energy_error"][:-1])
    assert (5 * close["difference_error"][1:] < apart).all()
    assert (abs(close["difference"][1:] - np.diff(close["energy"])) < 4 * apart).all()
    assert trained["energy"] == pytest.approx(trained["reference_energy"], abs=5e-4)
    assert between["energy"] == pytest.approx([*H2_BETWEEN.values()], abs=5e-4)


def test_lithium_hydride_is_parallel_to_coupled_clusters(tmp_path):
    excess = curve(tmp_path, "LiH", f"scan.lengths={[*LIH]}")["energy"] - [*LIH.values()]
    print("above CCSD(T), in mHa:", (1e3 * excess).round(2))
    assert np.ptp(excess) < 1.6e-3


def test_the_barrier_of_the_hydrogen_exchange(tmp_path):
    curve(tmp_path, ROOT / "examples/h3-path.xyz")
    assert structure(tmp_path)["barrier"].value == pytest.approx(9.6, abs=0.3)


def test_the_bond_length_and_the_frequency_of_nitrogen(tmp_path):
    curve(tmp_path, "N2", "molecule.ecp=ccecp", "scan.lengths=[1.9, 2, 2.1, 2.2, 2.3]", "train.steps=6000")
    found = structure(tmp_path)
    assert found["bond length"].value == pytest.approx(2.0737, abs=0.01)
    assert found["harmonic frequency"].value == pytest.approx(2373, rel=0.02)


def relaxed(directory, *words):
    found = json.loads((job("relax", directory, *words) / "relax.json").read_text())
    print(found["steps"], "steps")
    return np.array([(each["value"], each["error"]) for each in found["bonds"] + found["angles"]]).T


def test_hydrogen_relaxes(tmp_path):
    assert relaxed(tmp_path, *STRETCHED_H2)[0] == pytest.approx([1.4011], abs=0.005)


def test_relaxations_scatter_as_their_error_bars_say(tmp_path):
    """Short ones, whose training leaves the more noise."""
    short = [*STRETCHED_H2, "train.steps=600", "evaluate.steps=100"]
    found, errors = np.hstack([relaxed(tmp_path / str(x), *short, f"run.seed={x}") for x in range(10)])
    ratio = found.std(ddof=1) / np.sqrt((errors**2).mean())
    print(f"mean {found.mean():.5f}, scatter {found.std(ddof=1):.5f}, over the error bar {ratio:.2f}")
    # 99% of such ratios lie within these bounds.
    assert 0.44 < ratio < 1.62
    assert found.mean() == pytest.approx(1.4011, abs=0.005)


def test_water_relaxes(tmp_path):
    (*bonds, angle), _ = relaxed(tmp_path, ROOT / "examples/water-bent.xyz", "molecule.ecp=ccecp")
    assert bonds == pytest.approx([1.8096] * 2, abs=0.01)
    assert angle == pytest.approx(104.3, abs=1)
