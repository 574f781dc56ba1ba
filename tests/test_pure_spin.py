"""The multiplicity that was asked for is the one found: a pure start, and a penalty that turns itself on."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from processes import columns, qmc, result
from systems import molecule, psi_from

from qmc_mpi.estimators.spin_hold import SpinHold
from qmc_mpi.hamiltonian.spin import local_spin_squared
from qmc_mpi.molecule.hartree_fock import solve_hartree_fock
from qmc_mpi.molecule.spin_projection import StartingState


@pytest.mark.parametrize(
    ("atoms", "multiplicity"),
    [
        ("H 0 0 0; H 0 0 6", 1),
        ("H 0 0 0; H 0 0 5; H 0 0 10", 2),
        ("H 0 0 0; H 0 0 5; H 0 0 10; H 0 0 15", 1),
        ("H 0 0 0; H 0 0 5; H 0 0 10; H 0 0 15", 3),
        ("H 0 0 0; H 0 0 5; H 0 0 10; H 0 0 15; H 0 0 20; H 0 0 25", 1),
    ],
)
def test_the_projected_start_has_one_spin_at_every_position(atoms, multiplicity):
    found = molecule("H", f"molecule={{atoms: {atoms}, unit: bohr, multiplicity: {multiplicity}}}")
    solution, nuclei = solve_hartree_fock(found, "puhf", "sto-3g")[0], found.centred_coordinates
    electrons = jnp.asarray(nuclei + np.random.default_rng(0).standard_normal(nuclei.shape))

    def amplitude(start, electrons):
        # Three, so that the copies of a determinant are of unequal number.
        matrices = start.orbitals.values(nuclei, electrons)[:, None] * start.for_network(3)
        psi = jnp.linalg.det(matrices.swapaxes(0, 1)).sum()
        return jnp.sign(psi), jnp.log(abs(psi))

    def excess(projects):
        psi = psi_from(partial(amplitude, StartingState.of(solution, 3, projects=projects)), n_up=found.n_up)
        return jax.jit(lambda x: local_spin_squared(psi, x, 0))(electrons) - pure

    pure = (multiplicity**2 - 1) / 4
    assert abs(excess(projects=False)) > 0.1
    assert abs(excess(projects=True)) < 1e-8


def test_the_penalty_turns_on_grows_while_it_fails_and_never_falls():
    def penalties(excesses, error=0.0):
        return jax.lax.scan(
            lambda hold, x: (hold.after(x, error), hold.penalty), SpinHold(), jnp.array(excesses)
        )[1]

    assert not penalties([0.01, np.inf] * 50).any()
    assert penalties([0.05, *[0.0] * 99])[-1] == 0.2
    assert not penalties([0.05, *[0.0] * 99], error=0.015).any()
    assert penalties([0.05] * 10, error=0.015)[-1] == 0.2
    grown = penalties([1.0] * 400 + [0.0] * 100)
    assert (np.diff(grown) >= 0).all()
    assert grown[-1] == 2


@pytest.mark.parametrize("start", ["pretrain.steps=100", "pretrain={steps: 100, method: uhf}"])
def test_a_stretched_singlet_stays_one_by_default(tmp_path, start):
    settings = ["molecule={atoms: H 0 0 0; H 0 0 6, unit: bohr}", "train.steps=200", "evaluate.steps=50"]
    settings += [
        "ansatz={layers: 1, width: 8, determinants: 2}",
        "sampler={walkers: 128, moves: 4, burn_in: 20}",
    ]
    qmc("run", "H", *settings, start, "-o", tmp_path)
    assert result(tmp_path)["hf_spin_squared"] > 0.9
    assert abs(result(tmp_path)["observables"]["spin_squared"]["value"]) < 0.05
    if "uhf" in start:
        training = columns(tmp_path / "train.csv")
        assert training["spin_penalty"][0] == 0 < training["spin_penalty"][-1]
