"""The mathematics of periodic cells, against exact constants, finite differences and brute force."""

from dataclasses import replace
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from periodic_systems import DIAMOND, GAS, HYDROGEN, LIH, sampled_hartree_fock
from systems import CHUNKS, dense_derivatives, molecule, one_key, positive_psi, psi_from, trial

from qmc_mpi.ansatz.bloch import ModulusOrPhase
from qmc_mpi.estimators.periodic import pair_correlations, potential_corrections, structure_factors
from qmc_mpi.hamiltonian.local_energy import Hamiltonian
from qmc_mpi.hamiltonian.periodic import periodic_coulomb
from qmc_mpi.hamiltonian.pseudopotential import POINTS, pseudopotentials_of
from qmc_mpi.hamiltonian.spin import local_spin_squared
from qmc_mpi.molecule.ewald import Ewald
from qmc_mpi.molecule.free_electrons import plane_waves
from qmc_mpi.molecule.hartree_fock import solve_hartree_fock
from qmc_mpi.molecule.lattice import Lattice
from qmc_mpi.molecule.twists import distinct_twists
from qmc_mpi.steps.periodic_observables import density_waves, pair_counts

FCC = 1 - np.eye(3)
BCC = (1 - 2 * np.eye(3)) * (8 * np.pi / 3) ** (1 / 3) / 2  # one charge to a sphere of radius 1
SKEW = np.array([[1, 0, 0], [5, 1, 0], [-3, 7, 1]])
TRICLINIC = np.array([[3.0, 0.2, 0.1], [1.4, 2.7, 0.3], [-0.9, 1.2, 6.0]])


@pytest.mark.parametrize(
    ("rows", "positions", "charges", "exact"),
    [
        (np.eye(3), [[0, 0, 0]], [1], -2.837297479481 / 2),
        (FCC, [[0, 0, 0], [1, 1, 1]], [1, -1], -1.747564594633),
        (BCC, [[0, 0, 0]], [-1], -0.895929255682),
    ],
    ids=["cube", "rock salt", "Wigner"],
)
def test_ewalds_sum_gives_the_constants_however_it_is_split_and_written(rows, positions, charges, exact):
    for written, splitting in product((rows, SKEW @ rows), (None, 1.1, 4.0)):
        found = Ewald(Lattice.of(written), splitting=splitting).energy(
            np.array(positions, float), np.array(charges)
        )
        assert found == pytest.approx(exact, abs=2e-12)


def test_the_nearest_lattice_point_is_found_in_a_skewed_cell():
    places = np.random.default_rng(0).normal(size=(300, 3)) * 4
    every = np.array([*product(range(-9, 10), repeat=3)]) @ TRICLINIC
    expected = every[np.linalg.norm(places[:, None] - every, axis=-1).argmin(1)]
    np.testing.assert_allclose(Lattice.of(SKEW @ TRICLINIC).nearest_points(places), expected, atol=1e-9)


def test_the_terms_of_a_supercell_add_up_to_the_sum_over_all_its_charges():
    crystal = molecule(LIH, "crystal.supercell=[[1, 1, 0], [0, 1, 0], [0, -1, 3]]")
    electrons = np.random.default_rng(0).normal(size=(12, 3)) * 9
    terms = jax.jit(periodic_coulomb)(electrons, crystal.nuclei(np.float64))
    charges = np.r_[-np.ones(12), [3, 1] * 3]
    whole = Ewald(crystal.cell.simulation).energy(np.vstack([electrons, crystal.tiled_coordinates]), charges)
    assert sum(terms.values()) == pytest.approx(whole, abs=1e-6)
    assert terms["nucleus_nucleus"] == pytest.approx(3 * -3.4132007, abs=1e-6)


def test_a_pseudopotential_acts_from_every_image_as_from_a_clusters_atoms():
    crystal = molecule(*DIAMOND, "crystal.lattice=0 1.9 1.9; 1.9 0 1.9; 1.9 1.9 0")
    shifts = crystal.cell.primitive.points(7.0)
    places = (shifts[:, None] + crystal.centred_coordinates).reshape(-1, 3)
    cluster = replace(crystal, symbols=("C",) * len(places), coordinates=tuple(map(tuple, places)), cell=None)
    electrons = np.random.default_rng(0).uniform(-1.5, 1.5, size=(4, 3, 3))
    found = []
    for each, positions in ((crystal, crystal.centred_coordinates), (cluster, places)):
        psi = positive_psi(lambda x: jnp.sin(x).sum(), each.nuclei(np.float64)._replace(positions=positions))
        found.append(pseudopotentials_of(each).energies(psi, electrons, jnp.tile(POINTS, (4, 1, 1)), 16))
    np.testing.assert_allclose(*found, atol=1e-6)


def test_the_sampled_determinant_of_a_gas_has_its_exact_energy():
    formula, sampled, error = sampled_hartree_fock(molecule(GAS), walkers=256, rounds=8, width=0.3)
    assert formula == pytest.approx(8.491480604, abs=1e-8)
    assert 4 * error < 0.25  # the exchange energy is 2.1 Ha, and Madelung's 5.1
    assert sampled == pytest.approx(formula, abs=4 * error)


def test_a_supercell_has_the_hartree_fock_energy_of_its_atoms_written_out():
    tiled = molecule("He", "crystal={lattice: 4, supercell: 1 1 0; 1 -1 0; 0 0 1}")
    whole = molecule(
        "He", "molecule={atoms: He 0 0 0; He 4 0 0, unit: bohr}", "crystal.lattice=4 4 0; 4 -4 0; 0 0 4"
    )
    energies = [solve_hartree_fock(each, "rhf", "sto-3g")[0].energy for each in (tiled, whole)]
    assert energies[0] == pytest.approx(energies[1], abs=1e-4)


def test_the_spins_of_far_atoms_part():
    apart = molecule("H", "molecule={atoms: H 0 0 0; H 5 5 5, unit: bohr}", "crystal.lattice=10")
    solution = solve_hartree_fock(apart, "uhf", "sto-3g")[0]
    # Two free atoms have -0.933 Ha in this basis.
    assert (solution.energy, solution.spin_squared) == pytest.approx((-0.933, 1), abs=0.015)


def test_an_imaginary_share_of_a_triplet_shows_in_the_local_spin():
    def amplitude(electrons):
        psi = 1 + 0.1j * (electrons[0, 0] - electrons[1, 0])
        return psi / abs(psi), jnp.log(abs(psi))

    found = local_spin_squared(psi_from(amplitude), jnp.eye(2, 3), jnp.array(0))
    assert complex(found) == pytest.approx(2 * 0.1j / (1 + 0.1j))


SMALL_GAS = [GAS, "electron_gas={rs: 2, n_up: 2, n_down: 1}"]
TWO_CELLS = [*HYDROGEN, "crystal={lattice: 3 0 0; 1 3.5 0; 0 1 4, supercell: 2 1 1}"]


@pytest.mark.parametrize(
    ("network", "system", "twist"),
    [
        ("anchored", TWO_CELLS, [0.3, -0.1, 0.2]),
        ("anchored", SMALL_GAS, [0.5, 0, 0.5]),
        ("ferminet", SMALL_GAS, [0.3, -0.1, 0.2]),
        ("psiformer", TWO_CELLS, [0.5, 0.5, 0]),
    ],
)
def test_psi_obeys_blochs_theorem_and_its_energy_is_its_laplacians(network, system, twist):
    made = trial(*system, f"crystal.twist={twist}", network=network)
    electrons, rows = 2 * made.positions[0], np.array(made.molecule.cell.simulation.vectors)

    @jax.jit
    def psi(x):
        sign, log_abs = made.psi.amplitude(x)
        return sign * jnp.exp(log_abs)

    moved = electrons.copy()
    moved[1] += np.array([1, -2, 3]) @ rows
    assert psi(moved) / psi(electrons) == pytest.approx(np.exp(2j * np.pi * np.dot([1, -2, 3], twist)))

    step, axes = 1e-3, np.eye(electrons.size).reshape(-1, *electrons.shape)
    laplacian = sum(psi(electrons + step * x) + psi(electrons - step * x) - 2 * psi(electrons) for x in axes)
    expected = -laplacian / (2 * step**2 * psi(electrons)) + sum(
        periodic_coulomb(electrons, made.nuclei).values()
    )
    found = jax.jit(lambda x: Hamiltonian(CHUNKS).local(made.psi, x[None], one_key())[0])(electrons)
    imaginary = 0 if found.imaginary is None else found.imaginary[0]
    assert found.energy[0] + 1j * imaginary == pytest.approx(complex(expected), rel=1e-4)

    # A kink, at a cell's face or an atom's reach, would hold kinetic energy that no walker meets.
    line = np.linspace(0, 1, 4001)[:, None, None] * np.eye(len(electrons))[0][:, None] * rows.sum(0)
    values = jax.jit(jax.vmap(psi))(electrons + line)
    assert abs(np.diff(values, 3)).max() < 0.2 * abs(np.diff(values, 2)).max()


def test_an_optimizer_gets_the_slopes_of_the_modulus_and_of_the_phase():
    made = trial(*SMALL_GAS, "crystal.twist=0.2", network="anchored")
    rng, doubled = np.random.default_rng(2), ModulusOrPhase(made.wavefunction)
    along = {
        name: rng.normal(size=x.shape) * (name not in doubled.untrained)
        for name, x in made.parameters.items()
    }
    amplitude = jax.jit(made.wavefunction.amplitude)
    after, before = (
        amplitude(
            jax.tree.map(lambda x, y, step=step: x + step * y, made.parameters, along),
            made.context,
            made.positions[0],
        )
        for step in (1e-6, -1e-6)
    )

    @jax.jit
    def slope(kind):
        marked = jnp.vstack([made.positions[0], jnp.full(3, kind)])
        gradient = jax.grad(lambda x: doubled.amplitude(x, made.context, marked).log_abs)(made.parameters)
        return sum((gradient[name] * along[name]).sum() for name in along) / 2**0.5

    assert slope(0.0) == pytest.approx(float(after.log_abs - before.log_abs) / 2e-6, rel=1e-5)
    assert slope(1.0) == pytest.approx(np.angle(after.sign / before.sign) / 2e-6, rel=1e-5)


@pytest.mark.parametrize("twist", [0, [0.5, 0, 0.5]])
def test_the_real_waves_of_an_open_shell_are_independent(twist):
    gas = molecule(GAS, "electron_gas={n_up: 6, n_down: 6}", f"crystal.twist={twist}")
    orbitals, electrons = plane_waves(gas.cell, 6, 6)[1], np.random.default_rng(0).normal(size=(6, 3))

    def log_abs(x):
        return jnp.linalg.slogdet(orbitals.values(np.zeros((0, 3)), x)[:, :6])[1]

    gradient, laplacian = jax.jit(lambda x: dense_derivatives(log_abs, x))(electrons)
    assert -(laplacian + gradient @ gradient) == pytest.approx((orbitals.wavevectors[:6] ** 2).sum())


def test_symmetry_joins_only_twists_that_are_alike():
    eighths = {(0, 0, 0): 1, (0, 0, 0.5): 3, (0, 0.5, 0.5): 3, (0.5, 0.5, 0.5): 1}
    assert {x: 8 * y for x, y in distinct_twists(molecule(GAS), (2, 2, 2)).items()} == eighths
    assert sorted(distinct_twists(molecule(LIH), (2, 2, 2)).values()) == [1 / 8, 3 / 8, 4 / 8]

    def band(cell, twist):
        return (replace(cell, twist=twist).wavevectors(replace(cell, twist=twist).lowest_waves(5)) ** 2).sum()

    for system in ([LIH], [LIH, "crystal.supercell=2 1 1"], [*TWO_CELLS, "crystal.twist=0.1"]):
        crystal = molecule(*system)
        every = [
            tuple(np.divide(x, (3, 3, 2)) + crystal.cell.twist) for x in product(range(3), range(3), range(2))
        ]
        found = sum(
            weight * band(crystal.cell, x) for x, weight in distinct_twists(crystal, (3, 3, 2)).items()
        )
        assert found == pytest.approx(np.mean([band(crystal.cell, x) for x in every]))


def test_electrons_that_ignore_one_another_have_no_structure():
    crystal, rng = molecule(LIH), np.random.default_rng(0)
    psi, rows = positive_psi(None, crystal.nuclei(np.float64), 2), np.array(crystal.cell.simulation.vectors)
    even = rng.random((20, 5000, 4, 3)) @ rows

    def by_step(function, positions):
        return np.asarray(jax.jit(jax.vmap(jax.vmap(lambda x: function(psi, x))))(positions)).mean(1)

    pairs = pair_correlations(crystal, by_step(pair_counts, even))[1].mean(0)
    # Of two like electrons, each has one partner where the density would give it two.
    np.testing.assert_allclose(pairs[:, 10:].mean(1), [0.5, 1], atol=0.01)
    # Round one site, they make Bragg peaks, and the rest is Debye and Waller's.
    lengths, factors = structure_factors(crystal, by_step(density_waves, 0.5 * rng.normal(size=even.shape)))
    np.testing.assert_allclose(factors.mean(0), 1 - np.exp(-0.25 * lengths**2), atol=0.01)
    correction = potential_corrections(crystal, lengths[0], factors[:, 0]).mean()
    assert correction == pytest.approx(2 * np.pi * 4 / crystal.cell.simulation.volume * 0.25, rel=0.02)
