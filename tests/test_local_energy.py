from functools import partial

import folx
import jax
import numpy as np
import pytest
from systems import dense_derivatives, molecule, trial

from qmc_mpi import jets
from qmc_mpi.hamiltonian import coulomb
from qmc_mpi.hamiltonian.terms import forward_laplacian, loop_laplacian


def assert_same_derivatives(found, method, oracle):
    ours, theirs = (
        jax.jit(jax.vmap(partial(way, found.log_abs)))(found.positions) for way in (method, oracle)
    )
    for actual, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-8, atol=1e-8, equal_nan=False)


def test_forward_laplacian_equals_folx():
    def by_folx(log_abs, electrons):
        traced = folx.forward_laplacian(lambda flat: log_abs(flat.reshape(-1, 3)))(electrons.ravel())
        return traced.jacobian.dense_array, traced.laplacian

    assert_same_derivatives(trial("LiH"), forward_laplacian, by_folx)


def test_loop_laplacian_equals_the_forward_one():
    assert_same_derivatives(trial("Li", "ansatz.layers=2"), loop_laplacian, forward_laplacian)


def mixtures(electrons):
    """Combinations of sparsities that FermiNet does not use, but the next network may."""
    own = jets.tanh(electrons)
    pairs = jets.tanh(jets.electron_electron(electrons) + 0.3)
    shared = jets.mean_over_electrons(own, range(1, 3))
    first, last = jets.of_electrons(own, range(2)), jets.of_electrons(own, range(2, 4))
    return {
        "different electrons": first * last - first,
        "one electron against all": jets.of_electrons(own, range(1, 2)) * own,
        "shared row": shared * own + shared,
        "pairs and electrons": pairs * own + pairs * pairs,
        "dense pairs": jets.mean_over_partners(pairs * shared, range(1, 4)),
        "rows of pairs": jets.mean_over_electrons(pairs, range(2)),
        "joined rows": jets.concatenate([last, 2.0 - first], axis=0),
        "quotients": own / (2.0 + shared) + 1.5 / (3.0 + own),
        "any smooth function": jets.elementwise(jax.nn.gelu, pairs),
        "totals": jets.total(pairs) * jets.total(last) + jets.total(shared),
        "standardized": jets.standardize(jets.append_constant(own, np.arange(4.0)[:, None])),
        "constant with more axes": np.arange(6.0).reshape(2, 1, 3) * own,
    }


def test_jets_of_mixed_sparsity_equal_a_dense_hessian():
    electrons = np.random.default_rng(0).standard_normal((4, 3))

    @jax.jit
    def both(electrons):
        ours = {name: jet.dense() for name, jet in mixtures(jets.track(electrons)).items()}
        return {
            name: (
                (jet.gradient, jet.laplacian),
                dense_derivatives(lambda x, name=name: mixtures(x)[name], electrons),
            )
            for name, jet in ours.items()
        }

    for name, (ours, theirs) in both(electrons).items():
        for actual, expected in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-12, err_msg=name)


@pytest.mark.parametrize("laplacian", ["forward", "loop"])
@pytest.mark.parametrize(("name", "charge"), [("H", 1), ("He+", 2)])
def test_exact_hydrogen_wavefunction_has_a_constant_local_energy(name, charge, laplacian):
    found = trial(name, "ansatz={layers: 1, determinants: 1}", walkers=50)
    # With no weights the features are constant, which leaves the envelope exp(-Zr).
    found.parameters["single_0/weight"][:] = 0
    found.parameters["envelope_up/exponent"][:] = charge
    energies = jax.jit(jax.vmap(partial(found.local_energy, laplacian=laplacian)))
    np.testing.assert_allclose(energies(found.positions), -(charge**2) / 2, atol=1e-11)


def test_potential_of_a_worked_configuration():
    nuclei = molecule("LiH", "molecule={atoms: Li 0 0 -2; H 0 0 2, unit: bohr}").nuclei(np.float64)
    electrons = np.array([[0.0, 3, -2], [0, 0, 1]])
    expected = -(3 / 3 + 1 / 5) - (3 / 3 + 1 / 1) + 1 / np.sqrt(18) + 3 / 4
    np.testing.assert_allclose(sum(jax.jit(coulomb)(electrons, nuclei).values()), expected, rtol=1e-14)
