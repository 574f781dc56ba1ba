import jax
import numpy as np
import pytest
from pyscf import gto, scf
from systems import molecule

from qmc_mpi.errors import InputError
from qmc_mpi.molecule import pyscf_bridge
from qmc_mpi.molecule.hartree_fock import solve_hartree_fock


def solve(*arguments):
    return solve_hartree_fock(*arguments)[0]


def diatomic(symbol, length):
    return molecule("H2", f"molecule={{atoms: {symbol} 0 0 0; {symbol} 0 0 {length}, unit: bohr}}")


@pytest.mark.parametrize(("basis", "highest"), [("6-31g*", 2), ("cc-pvtz", 3), ("cc-pvqz", 4)])
def test_orbitals_equal_pyscf_for_every_shell(basis, highest):
    mole = gto.M(atom="O 0.1 0.2 0.3; H 1.4 -0.9 0.2; Li -1.5 -1 2", unit="bohr", basis=basis)
    assert max(map(mole.bas_angular, range(mole.nbas))) == highest
    # One orbital for each basis function, so that no shell hides behind a zero coefficient.
    orbitals = pyscf_bridge.gaussian_orbitals(mole, np.eye(mole.nao), np.zeros((mole.nao, 0)))
    points = np.vstack([np.random.default_rng(0).standard_normal((40, 3)), mole.atom_coords()])
    ours = jax.jit(orbitals.basis_values)(mole.atom_coords(), points) @ orbitals.up
    np.testing.assert_allclose(ours, mole.eval_gto("GTOval_sph", points), atol=1e-11)


def test_slater_matrix_is_block_diagonal_in_the_spins():
    lithium = molecule("Li")
    solver, _ = pyscf_bridge.run_scf(lithium, "uhf", "cc-pvdz")
    orbitals = solve(lithium, "uhf", "cc-pvdz").orbitals
    electrons = np.random.default_rng(0).standard_normal((3, 3))
    values = solver.mol.eval_gto("GTOval_sph", electrons)
    expected = np.zeros((3, 3))
    expected[:2, :2] = values[:2] @ solver.mo_coeff[0][:, :2]
    expected[2:, 2:] = values[2:] @ solver.mo_coeff[1][:, :1]
    np.testing.assert_allclose(jax.jit(orbitals.matrix)(np.zeros((1, 3)), electrons), expected, atol=1e-10)


@pytest.mark.parametrize(("symbol", "length", "unpaired"), [("H", 8, 1), ("N", 6, 3)])
def test_a_stretched_bond_breaks_symmetry_into_two_atoms(symbol, length, unpaired):
    solution = solve(diatomic(symbol, length), "uhf", "cc-pvdz")
    atom = scf.UHF(gto.M(atom=symbol, basis="cc-pvdz", spin=unpaired, verbose=0)).kernel()
    assert solution.converged
    assert solution.stable
    assert solution.energy == pytest.approx(2 * atom, abs=2e-3)
    assert solution.spin_squared == pytest.approx(unpaired, abs=0.05)
    np.testing.assert_allclose(
        sorted(solution.populations[0] - solution.populations[1]), [-unpaired, unpaired], atol=0.05
    )


def test_restricted_methods_keep_a_pure_spin_state():
    assert solve(diatomic("H", 8), "rhf", "cc-pvdz").spin_squared == 0
    nitrogen = solve(molecule("N"), "rohf", "cc-pvdz")
    assert nitrogen.spin_squared == 3.75
    assert (nitrogen.orbitals.up.shape[1], nitrogen.orbitals.down.shape[1]) == (5, 2)


@pytest.mark.parametrize("method", ["uhf", "rohf"])
@pytest.mark.parametrize(
    ("system", "basis"),
    [
        (("H",), "cc-pvdz"),
        (("H2+",), "sto-3g"),
        (("He", "molecule.multiplicity=3"), "cc-pvdz"),
        (("He",), "sto-3g"),
    ],
)
def test_one_electron_an_empty_channel_and_no_virtual_orbitals(system, basis, method):
    found = molecule(*system)
    solution = solve(found, method, basis)
    assert solution.converged
    np.testing.assert_allclose(solution.populations.sum(1), [found.n_up, found.n_down], atol=1e-9)


@pytest.mark.parametrize("method", ["uhf", "rohf"])
def test_auto_adds_diffuse_functions_only_for_an_unbound_electron(method):
    triplet = molecule("He", "molecule.multiplicity=3")
    solution, basis = solve_hartree_fock(triplet, method, "auto")
    assert (basis, solution.energy < -2.1) == ("aug-cc-pvdz", True)
    assert solve_hartree_fock(triplet, method, "cc-pvdz")[1] == "cc-pvdz"
    for bound in ("H", "Li", "LiH"):
        assert solve_hartree_fock(molecule(bound), method, "auto")[1] == "cc-pvdz"


def test_a_run_out_of_cycles_is_marked(monkeypatch):
    monkeypatch.setattr(pyscf_bridge, "_MOST_CYCLES", 1)
    assert not solve(diatomic("N", 4), "rhf", "sto-3g").converged


@pytest.mark.parametrize(
    ("system", "basis", "message"),
    [
        (("He",), "cc-pvdzz", "no basis"),
        (("He",), "6-99g", "no basis"),
        (("H", "molecule.atoms=Rb 0 0 0"), "def2-svp", "pseudopotential"),
        (("C",), "ccecp-cc-pvdz", "pseudopotential"),
        (("He", "molecule.multiplicity=3"), "sto-3g", "too few"),
    ],
)
def test_unusable_bases_are_refused(system, basis, message):
    with pytest.raises(InputError, match=message):
        solve(molecule(*system), "uhf", basis)


@pytest.mark.parametrize(
    ("atoms", "charge", "parts"),
    [
        ("H 0 0 0; F 0 0 30", 0, [("H", 0, 1), ("F", 0, 1)]),
        ("N 0 0 0; N 0 0 16", 0, [("N", 0, 3), ("N", 0, 3)]),
        ("O 0 0 0; C 0 0 16", 0, [("O", 0, 2), ("C", 0, 2)]),
        ("H 0 0 0; O 0 0 16; H 0 16 16", 0, [("H", 0, 1), ("O", 0, 2), ("H", 0, 1)]),
        ("F 0 0 0; Li 0 0 30", 1, [("F", 0, 1), ("Li", 1, 0)]),
    ],
)
def test_far_fragments_start_as_their_own_ground_states(atoms, charge, parts):
    apart = molecule("H", f"molecule={{atoms: {atoms}, unit: angstrom, charge: {charge}}}")
    alone = [gto.M(atom=x, charge=q, spin=spin, basis="cc-pvdz", verbose=0) for x, q, spin in parts]
    expected = sum(scf.UHF(mole).run().e_tot for mole in alone)
    assert solve(apart, "puhf", "auto").energy == pytest.approx(expected, abs=1e-4)


def test_a_far_fragment_with_no_net_spin_is_not_left_a_closed_shell():
    def energy(length):
        return solve(
            molecule("H", f"molecule={{atoms: O 0 0 0; O 0 0 {length}, unit: bohr}}"), "uhf", "auto"
        ).energy

    assert energy(30) == pytest.approx(energy(14), abs=1e-4)


def test_far_fragments_that_fill_their_basis_need_no_second_start():
    assert solve(molecule("H", "molecule.atoms=He 0 0 0; He 0 0 3"), "uhf", "sto-3g").converged
