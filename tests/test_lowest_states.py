"""The starts of several states, against exact levels and PySCF's own CIS."""

import numpy as np
import pytest
from pyscf import cc, scf, tdscf

import qmc_mpi
from qmc_mpi.molecule import lowest_states
from qmc_mpi.molecule.diffuse_field import diffuse_field
from qmc_mpi.molecule.lowest_states import solve_lowest_states
from qmc_mpi.molecule.roots import levels
from qmc_mpi.molecule.singles import solve_singles
from qmc_mpi.stages.comparing import root_amplitudes

WATER = qmc_mpi.make_molecule("O 0 0 -0.132; H 0 1.432 0.98; H 0 -1.432 0.98", unit="bohr", ecp="ccecp")


def assert_singlets(roots, molecule):
    """Its spatial part is even when the up and the down spins change places."""
    points = np.random.default_rng(0).normal(0, 2, (6, 1, molecule.n_electrons, 3))
    both = np.concatenate([points, np.roll(points, molecule.n_up, 2)], 1)
    signs, logs = root_amplitudes(roots, molecule.n_up, molecule.centred_coordinates, both)
    np.testing.assert_allclose(*(signs * np.exp(logs - logs[:, :1])).swapaxes(0, 1), atol=1e-3)


@pytest.mark.parametrize(
    ("atom", "multiplicity", "count", "exact", "ionization"),
    [
        ("H", 2, 5, [0.375] * 4, 0.5),
        ("He", 1, 3, [0.7578, *[0.7799] * 3], 0.9037),
        ("He", 3, 2, [0.0421] * 3, 0.1752),
        ("Be", 1, 6, [*[0.1939] * 3, 0.2491, *[0.2591] * 5], 0.3426),
    ],
)
def test_an_atom_starts_near_its_exact_levels_and_takes_them_whole(
    atom, multiplicity, count, exact, ionization
):
    molecule = qmc_mpi.make_molecule(f"{atom} 0 0 0", multiplicity=multiplicity)
    roots, _ = solve_lowest_states(molecule, "auto", count, 8)
    np.testing.assert_allclose(roots.excitations[1:], exact, atol=0.01)
    assert roots.ionization == pytest.approx(ionization, abs=0.025)
    if multiplicity == 1:
        assert_singlets(roots, molecule)


def test_singles_are_pyscfs():
    field = diffuse_field(WATER, "ccecp-cc-pvdz")
    solver = tdscf.TDA(scf.RHF(field.mole).run()).run(nstates=5)
    np.testing.assert_allclose(solve_singles(field, 3).energies[:3], solver.e[:3], atol=1e-3)


@pytest.mark.parametrize("method", ["CI in", "CIS", "State-averaged"])
def test_each_method_gives_singlets_in_a_molecule(monkeypatch, method):
    if method == "CIS":
        monkeypatch.setattr(lowest_states, "_LEAST_HELD", 2)
    options = {"relaxes": True, "size": (4, 4)} if method == "State-averaged" else {}
    roots, name = solve_lowest_states(WATER, "ccecp-cc-pvdz", 3, 4, **options)
    assert name.startswith(method)
    assert levels(roots.excitations).tolist() == [0, 1, 2]
    np.testing.assert_allclose(roots.excitations, [0, 0.3, 0.38], atol=0.05)
    assert_singlets(roots, WATER)


def test_nitrogens_lowest_level_is_that_of_coupled_clusters_and_not_that_of_cis():
    nitrogen = qmc_mpi.make_molecule("N2", ecp="ccecp")
    field = diffuse_field(nitrogen, "ccecp-cc-pvdz")
    exact = cc.CCSD(scf.RHF(field.mole).run()).run().eomee_ccsd_singlet(nroots=8)[0][:5]
    singles = solve_singles(field, 5)
    assert levels(singles.estimates[:5]).tolist() == [0, 0, 1, 2, 2]
    assert singles.energies[2] < singles.energies[0]
    np.testing.assert_allclose(singles.estimates[:5], exact, atol=0.015)
    roots, _ = solve_lowest_states(nitrogen, "ccecp-cc-pvdz", 2, 4)
    np.testing.assert_allclose(roots.excitations[1:], exact[:2], atol=0.015)
    assert not roots.rivals


@pytest.mark.parametrize(("count", "rivals"), [(3, 2), (5, 0)])
def test_a_level_that_the_start_splits_is_reported(count, rivals):
    """Carbon's lowest singlet level has five states, and a closed shell singles some of them out."""
    roots, _ = solve_lowest_states(qmc_mpi.make_molecule("C 0 0 0", multiplicity=1), "auto", count, 4)
    assert (len(roots.excitations), roots.rivals) == (count, rivals)
