"""Crystals and the electron gas, against exact and published energies. Run with: ci/test -m accuracy -s"""

import time

import pytest
from periodic_systems import DIAMOND, GAS, HYDROGEN, LIH, sampled_hartree_fock
from processes import qmc, result
from systems import molecule

pytestmark = [pytest.mark.accuracy, pytest.mark.timeout(3600)]
# Of 14 electrons at rs = 1: plane waves, and transcorrelated FCIQMC (Liao and others, 2021).
GAS_HARTREE_FOCK, GAS_BEST = 8.491481, 7.9605


def measured(directory, *words):
    began = time.monotonic()
    qmc("run", *words, "recipe=quick", "-o", directory, ranks=2, timeout=3500)
    found = result(directory)
    print(f"\n{found['energy']:.7f} +/- {found['energy_error']:.7f} Ha in {time.monotonic() - began:.0f} s")
    print(f"Hartree-Fock {found['hf_energy']:.6f} Ha; warnings: {found['warning_kinds']}")
    return found


@pytest.mark.parametrize(
    ("system", "walkers", "rounds", "width"),
    [([GAS], 1024, 100, 0.2), ([LIH], 256, 60, 0.25), (DIAMOND, 128, 24, 0.35)],
    ids=["gas", "LiH", "diamond"],
)
def test_a_sampled_determinant_has_hartree_focks_energy(system, walkers, rounds, width):
    expected, sampled, error = sampled_hartree_fock(molecule(*system), walkers, rounds, width)
    print(f"\n{sampled:.4f} +/- {error:.4f} Ha, against {expected:.4f}")
    assert sampled == pytest.approx(expected, abs=4 * error)


# These five are by plane waves, extrapolated in their number.
@pytest.mark.parametrize(("twist", "exact"), [(0, -0.784995), (0.25, -0.586757), (0.5, -0.306289)])
def test_hydrogen_in_a_cube(tmp_path, twist, exact):
    found = measured(
        tmp_path, *HYDROGEN, f"crystal.twist={twist}", f"train.steps={3000 if twist == 0.5 else 1000}"
    )
    assert found["energy"] == pytest.approx(exact, abs=5e-4)


@pytest.mark.parametrize(("rs", "exact"), [(1, -1.4164809), (5, -0.2936030)])
def test_two_electrons_in_a_cube(tmp_path, rs, exact):
    found = measured(tmp_path, GAS, f"electron_gas={{rs: {rs}, n_up: 1, n_down: 1}}", "train.steps=1000")
    assert found["energy"] == pytest.approx(exact, abs=2e-4)


def test_fourteen_electrons(tmp_path):
    energy = measured(tmp_path, GAS, "train.steps=500", "evaluate.steps=300")["energy"]
    assert 0.95 < (GAS_HARTREE_FOCK - energy) / (GAS_HARTREE_FOCK - GAS_BEST) < 1.01


def test_lithium_hydrides_primitive_cell(tmp_path):
    # DeepSolid's (Li, Li and Chen, 2022).
    assert measured(tmp_path, LIH)["energy"] == pytest.approx(-8.5165, abs=3e-3)


def test_eight_cells_of_lithium_hydride(tmp_path):
    atoms = "molecule={atoms: Li 0 0 0; H 3.8 3.8 3.8, unit: bohr}"
    cell = "crystal={lattice: 0 3.8 3.8; 3.8 0 3.8; 3.8 3.8 0, supercell: 2}"
    found = measured(tmp_path, LIH, atoms, cell, "train.steps=150", "evaluate.steps=100")
    # DeepErwin's long training reaches -8.1531 for each primitive cell (Scherbela and others, 2024).
    assert 8 * -8.16 < found["energy"] < found["hf_energy"] - 4 * found["energy_error"]
