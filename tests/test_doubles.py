"""The double excitations are CISD's, and keep the spin pure."""

from functools import partial
from itertools import product

import jax
import numpy as np
import pytest
from pyscf import ao2mo, fci, scf
from scipy.stats import ortho_group
from systems import molecule

from qmc_mpi import jets
from qmc_mpi.ansatz.doubles import with_doubles
from qmc_mpi.molecule.excitations import solve_excitations
from qmc_mpi.molecule.pyscf_bridge import run_scf


def ci_vector(amplitudes, count, electrons, rotation):
    """Over the determinants of rotated orbitals: ψ with each electron in one of them, as if at a place."""
    strings = [fci.cistring.gen_occslst(range(count), each).tolist() for each in electrons]
    places = np.array([up + down for up, down in product(*strings)])
    of_one = partial(with_doubles, amplitudes=jax.numpy.asarray(amplitudes), n_up=electrons[0])
    signs, logs = jax.jit(jax.vmap(of_one))(rotation[places])
    vector = np.reshape(signs * np.exp(logs), [*map(len, strings)])
    return vector / np.linalg.norm(vector)


@pytest.mark.parametrize(
    ("atoms", "multiplicity"),
    [("O 0 0 0; H 0 0 1; H 0 1 0", 1), ("N 0 0 0", 4), ("N 0 0 0; H 0 0 1", 3), ("Be 0 0 0", 3)],
)
def test_the_start_has_the_energy_of_pyscfs_cisd(atoms, multiplicity):
    found = molecule("H", f"molecule={{atoms: {atoms}, multiplicity: {multiplicity}, ecp: ccecp}}")
    start, electrons = solve_excitations(found, "puhf", "auto", 4), (found.n_up, found.n_down)
    count = start.coefficients.shape[1]
    rotation = ortho_group.rvs(count, random_state=0)
    orbitals = start.coefficients @ rotation.T
    mole = run_scf(found, "rohf", "auto")[0].mol
    integrals = orbitals.T @ scf.hf.get_hcore(mole) @ orbitals, ao2mo.full(mole, orbitals)

    def energy(amplitudes):
        vector = ci_vector(amplitudes, count, electrons, rotation)
        return fci.direct_spin1.energy(*integrals, vector, count, electrons) + mole.energy_nuc()

    without = energy(0 * start.amplitudes)
    np.testing.assert_allclose(without, scf.ROHF(mole).run().e_tot, atol=1e-6)
    # A closed shell's single excitations are left out.
    share = (without - energy(start.amplitudes)) / (without - start.energy)
    assert 0.99 < share < 1 + 1e-6


@pytest.mark.parametrize("electrons", [(3, 3), (3, 2), (4, 1), (2, 0)])
def test_any_amplitudes_keep_the_spin_pure(electrons):
    count, spin = electrons[0] + 3, (electrons[0] - electrons[1]) / 2
    amplitudes = np.random.default_rng(0).normal(size=(electrons[0], count - electrons[1]) * 2)
    vector = ci_vector(amplitudes, count, electrons, ortho_group.rvs(count, random_state=0))
    np.testing.assert_allclose(fci.spin_square(vector, count, electrons)[0], spin * (spin + 1), atol=1e-10)


@pytest.mark.parametrize(("n_up", "n_down"), [(2, 2), (3, 1), (1, 0)])
def test_the_forward_laplacian_is_the_hessians_trace(n_up, n_down):
    rng, count = np.random.default_rng(0), n_up + n_down
    weights, amplitudes = rng.normal(size=(3, n_up + 2)), rng.normal(size=(n_up, n_up + 2 - n_down) * 2)

    def log_abs(electrons):
        own = jets.per_feature(lambda x: x @ weights, electrons)
        orbitals = jets.tanh(own + jets.mean_over_electrons(own * own, range(count)) * 0.1)
        return with_doubles(orbitals, jax.numpy.asarray(amplitudes), n_up).log_abs

    electrons = rng.normal(size=(count, 3)) / 2
    jet = jax.jit(lambda x: vars(log_abs(jets.track(x))) | {"sparsity": None})(electrons)
    hessian = jax.jit(jax.hessian(log_abs))(electrons).reshape(3 * count, -1)
    np.testing.assert_allclose(jet["gradient"], jax.jit(jax.grad(log_abs))(electrons).ravel(), rtol=1e-8)
    np.testing.assert_allclose(jet["laplacian"], np.trace(hessian), rtol=1e-8)
