"""Trained networks' observables, a scan and a pseudopotential. Run with: ci/test -m accuracy -s"""

import csv

import numpy as np
import pytest
from ase.io.cube import read_cube
from ase.units import Bohr
from processes import ROOT, qmc, result
from pyscf import cc, gto, scf
from scipy.spatial.transform import Rotation

pytestmark = [pytest.mark.accuracy, pytest.mark.timeout(3600)]


def run(directory, *settings, example="lih"):
    qmc("run", ROOT / f"examples/{example}.yaml", "-o", directory, *settings, timeout=3000)
    return result(directory)


# The slope of Pachucki's (2010) curve, in Ha/bohr.
@pytest.mark.parametrize(("length", "exact"), [(1.0, 0.322465), (1.4, 0.000401), (2.0, -0.088793)])
def test_forces_of_hydrogen_in_any_orientation(tmp_path, length, exact):
    axis = Rotation.random(rng=np.random.default_rng(round(10 * length))).apply([0, 0, 1])
    atoms = "; ".join("H {} {} {}".format(*place) for place in ([2, -1, 3], [2, -1, 3] + length * axis))
    asked = "evaluate={steps: 4000, observables: [forces]}"
    forces = run(tmp_path, f"molecule.atoms={atoms}", asked, example="h2")["observables"]["forces"]
    value, error = np.array(forces["value"]), np.array(forces["error"])
    miss = np.linalg.norm(value[1] - exact * axis)
    print(f"\n{length}: along {value[1] @ axis:.4f}, off by {miss:.5f}, errors {error[1].round(5)}")
    print(f"sum {np.abs(value.sum(0)).max():.1e}")
    assert miss < 3e-3
    assert (np.abs(value.sum(0)) < 4 * np.linalg.norm(error, axis=0)).all()


def test_dipole_and_density_of_lithium_hydride(tmp_path):
    observed = run(tmp_path, "evaluate={steps: 2000, observables: [dipole, density]}")["observables"]
    mole = gto.M(atom="Li 0 0 0; H 0 0 3.015", unit="bohr", basis="aug-cc-pvtz", verbose=0)
    solver = scf.RHF(mole).run()
    expected = solver.dip_moment(dm=cc.CCSD(solver).run().make_rdm1(ao_repr=True), unit="au", verbose=0)
    with (tmp_path / "density.cube").open() as file:
        cube = read_cube(file)
    electrons = cube["data"].sum() * np.linalg.det(cube["spacing"] / Bohr)
    print(f"\ndipole {observed['dipole']}, CCSD {expected[2]:.4f}; {electrons:.5f} electrons")
    assert np.linalg.norm(observed["dipole"]["value"] - expected) < 0.03 * np.linalg.norm(expected)
    assert electrons == pytest.approx(4, abs=1e-3)


@pytest.mark.parametrize(("atom", "multiplicity", "expected"), [("He", 1, 0), ("He", 3, 2), ("Li", 2, 0.75)])
def test_spin_of_atoms(tmp_path, atom, multiplicity, expected):
    found = run(tmp_path, f"molecule.preset={atom}", f"molecule.multiplicity={multiplicity}")
    print(f"\n{atom}: {found['observables']['spin_squared']}")
    assert found["observables"]["spin_squared"]["value"] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    "atoms",
    ["C 0 0 0", "H 0 0 0; H 0 0 6", "C 0 0 0; H 1.6244 1.3154 0; H -1.6244 1.3154 0"],
    ids=["C", "H2", "CH2"],
)
def test_a_singlet_near_or_above_its_triplet_stays_a_singlet(tmp_path, atoms):
    found = run(tmp_path, f"molecule={{atoms: {atoms}, unit: bohr, multiplicity: 1}}")
    spin = found["observables"]["spin_squared"]
    print(f"\n{atoms}: {spin}, {found['energy']:.4f} Ha, {found['warning_kinds']}")
    assert abs(spin["value"]) < 0.05


def scanned(directory, example, *settings):
    qmc("scan", ROOT / f"examples/{example}.yaml", "-o", directory, *settings, timeout=3000)
    with (directory / "scan.csv").open() as file:
        return list(csv.DictReader(file))


def test_the_scan_of_hydrogen(tmp_path):
    rows = scanned(tmp_path, "h2-scan")
    excess = np.array([float(row["energy"]) - float(row["reference_energy"]) for row in rows])
    print(f"\n{(1e3 * excess).round(2)} mHa above exact")
    assert len(rows) == 10
    assert np.abs(excess).max() < 1e-3


# Pachucki's (2010) energies, by length in bohr; from 20 bohr on, those of two atoms.
HYDROGEN = {1.4: -1.174476, 2: -1.138133, 3: -1.057326, 4: -1.016390, 5: -1.003786, 6: -1.000836}
HYDROGEN |= {10: -1.000009, 20: -1.0, 100: -1.0}


@pytest.mark.parametrize("lengths", [list(HYDROGEN), [1.4, 2, 3, 10, 100], [1.4, 20]], ids=str)
def test_hydrogen_comes_apart_into_atoms(tmp_path, lengths):
    rows = scanned(tmp_path, "h2", f"scan={{lengths: {lengths}, unit: bohr}}")
    excess = np.array([float(row["energy"]) - HYDROGEN[x] for row, x in zip(rows, lengths, strict=True)])
    spins = np.array([float(row["spin_squared"]) for row in rows])
    print(f"\n{(1e3 * excess).round(2)} mHa above exact; S^2 {spins.round(4)}")
    assert np.abs(excess).max() < 1e-3
    assert np.abs(spins).max() < 0.05


def test_water_with_a_pseudopotential_beats_coupled_cluster(tmp_path):
    found = run(tmp_path, "train.steps=2000", example="water-ecp")
    mole = gto.M(atom=str(ROOT / "examples/water.xyz"), ecp="ccecp", basis="ccecp-cc-pvdz", verbose=0)
    solver = cc.CCSD(scf.RHF(mole).run()).run()
    expected = solver.e_tot + solver.ccsd_t()
    print(f"\n{found['energy']:.4f} +/- {found['energy_error']:.4f} Ha; CCSD(T) {expected:.4f}")
    assert found["energy"] + 4 * found["energy_error"] < expected
