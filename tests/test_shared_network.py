"""One network for many geometries: its mathematics, its start, and correlated sampling between them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from qmc_mpi import make_molecule
from qmc_mpi.ansatz import build_wavefunction
from qmc_mpi.ansatz.psi import Context
from qmc_mpi.ansatz.shared import WithOwnNuclei
from qmc_mpi.config.scanning import load_scan
from qmc_mpi.estimators.differences import neighbour_sums, steps_along
from qmc_mpi.hamiltonian.forces import warped_slope
from qmc_mpi.hamiltonian.warp import warped
from qmc_mpi.molecule.excitations import excitations_along, solve_excitations
from qmc_mpi.molecule.orbital_path import solve_along
from qmc_mpi.molecule.shapes import fitted_terms, is_between, path_axes, path_nuclei, placed, terms_at
from qmc_mpi.optimizers.kernel_solve import coefficients
from qmc_mpi.parallel.collectives import Collectives
from qmc_mpi.workflows.path_states import state_changes

SMALL = {
    "anchored": "ansatz={name: anchored, width: 4, pair_width: 2, determinants: 2}",
    "ferminet": "ansatz={layers: 1, width: 4, determinants: 1}",
}


def diatomic(atoms, length, **options):
    return make_molecule(f"{atoms[0]} 0 0 0; {atoms[1]} 0 0 {length}", unit="bohr", **options)


def water(length, angle):
    x, z = length * np.sin(np.radians(angle / 2)), length * np.cos(np.radians(angle / 2))
    return np.array([[0, 0, 0], [x, 0, z], [-x, 0, z]])


def as_water(coordinates):
    text = "; ".join(f"{name} {x} {y} {z}" for name, (x, y, z) in zip("OHH", coordinates, strict=True))
    return make_molecule(text, unit="bohr")


@pytest.fixture(scope="module", params=SMALL)
def shared(request):
    """With as many terms as geometries, through three unlike sets of parameters."""
    scan = load_scan("H2", [SMALL[request.param], "scan={lengths: [1.2, 1.6, 2.4], shared: true}"])
    network, rng = build_wavefunction(scan.settings.ansatz, scan.molecule), np.random.default_rng(0)
    first = network.inner.initial_parameters(rng, np.float64)
    starts = [
        first | {x: first[x] + 0.1 * rng.normal(size=first[x].shape) for x in network._varying}
        for _ in range(3)
    ]
    parameters = network.through(starts, path_nuclei(scan.geometries, path_axes(scan.geometries)))
    return scan, network, parameters, starts, rng.normal(size=(2, 3))


def test_at_each_geometry_it_is_the_network_that_it_was_fitted_to(shared):
    scan, network, parameters, starts, electrons = shared
    for molecule, start in zip(scan.geometries, starts, strict=True):
        context = Context.of(molecule, np.float64)
        found = jax.jit(network.log_abs)(parameters, context, electrons)
        assert found == pytest.approx(
            float(jax.jit(network.inner.log_abs)(start, context, electrons)), abs=1e-9
        )


def test_the_optimizers_backward_pass_is_the_gradient_at_the_walkers_own_nuclei(shared):
    scan, network, parameters, _, electrons = shared
    first, own = (Context.of(scan.geometries[number], np.float64) for number in (0, 2))
    expected = jax.jit(jax.grad(network.log_abs))(parameters, own, electrons)
    pooled = WithOwnNuclei(network.inner, scan.settings.ansatz, 2)
    found = jax.jit(pooled.sensitivities)(parameters, first, np.vstack([electrons, own.nuclei.positions]))
    for layer in network.dense_layers:
        rows = np.vstack([expected[name] for name in layer.parameter_names])
        np.testing.assert_allclose(found.inputs[layer.name].T @ found.cotangents[layer.name], rows, atol=1e-9)
    for name in network.free_parameters:
        np.testing.assert_allclose(found.free[name], expected[name], atol=1e-9, err_msg=name)


def test_the_forces_derivative_follows_the_parameters_and_agrees_with_the_warp(shared):
    _, network, parameters, _, electrons = shared
    context = Context.of(diatomic("HH", 1.9), np.float64)
    here, shift = context.nuclei.positions, 1e-5 * np.array([[0.3, 0, -1], [0, 0.2, 0.7]])

    @jax.jit
    def carried(there):
        moved = context._replace(nuclei=context.nuclei._replace(positions=there))
        return network.log_abs(parameters, moved, warped(here, there, jnp.asarray(electrons))[0])

    slope = jax.jit(
        lambda x: warped_slope(lambda psi, y: psi.log_abs(y), network.bind(parameters, context), x)
    )
    change = (carried(here + shift) - carried(here - shift)) / 2
    assert np.vdot(slope(electrons), shift) == pytest.approx(float(change), rel=1e-5)


def test_the_warp_is_undone_by_its_reverse_and_has_the_jacobian_that_it_says():
    rng, carry = np.random.default_rng(1), jax.jit(warped)
    here, electrons = water(1.8, 104), rng.normal(size=(5, 3))
    there = here + 0.05 * rng.normal(size=(3, 3))
    moved, log_jacobian = carry(here, there, electrons)
    back, reverse = carry(there, here, moved)
    np.testing.assert_allclose(back, electrons, atol=1e-9)
    assert reverse == pytest.approx(-float(log_jacobian), abs=1e-9)
    slopes = jax.jacfwd(lambda x: carry(here, there, x)[0])(electrons).reshape(15, 15)
    assert np.linalg.slogdet(slopes)[1] == pytest.approx(float(log_jacobian), abs=1e-8)
    np.testing.assert_allclose(carry(here, there, here)[0], there, atol=1e-9)
    shifted, none = carry(here, here + 0.3, electrons)
    np.testing.assert_allclose([*(shifted - electrons).ravel(), none + 0.3], 0.3, atol=1e-12)
    # Two nuclei that pass one another fold space over between them.
    assert np.isnan(carry(here, here[[0, 2, 1]] * [0.8, 1, 1], np.array([[0.0, 0, 3]]) / 2.5)[1])


def test_spring_centres_each_geometry_apart():
    rng, groups, count = np.random.default_rng(2), 3, 18
    slopes, residuals, included = rng.normal(size=(count, 7)), rng.normal(size=count), np.arange(count) != 4
    own = (np.arange(count)[:, None] % groups == np.arange(groups)) & included[:, None]
    centring = np.diag(included) - own / own.sum(0) @ own.T
    centred, walkers = centring @ slopes, included.sum()
    expected = np.linalg.solve(
        centred.T @ centred / walkers + 0.1 * np.eye(7), centred.T @ residuals / walkers
    )
    # Each geometry's own norm, and its own energy.
    slopes, residuals = slopes + own @ rng.normal(size=(groups, 7)), residuals + own @ rng.normal(size=groups)
    found, _ = coefficients(Collectives(), slopes @ slopes.T, residuals, included, 0.1, groups)
    np.testing.assert_allclose(slopes.T @ found, expected, atol=1e-10)


def sampled_pair(rng, norm):
    """First excited states of two oscillators, whose nodes differ. Their energies are 0.3 apart."""
    centres, results = (0, 0.08), []
    for own, other in ((0, 1), (1, 0)):
        x = centres[own] + rng.choice([-1, 1], (200, 20)) * np.sqrt(rng.gamma(1.5, size=(200, 20)))
        densities = [norm**n * (x - c) ** 2 * np.exp(-((x - c) ** 2)) for n, c in enumerate(centres)]
        # The last two terms average to zero.
        energies = [-5 + 0.3 * n + (x - c) ** 2 - 1.5 + np.sin(x - c) for n, c in enumerate(centres)]
        share = densities[other] / sum(densities)
        parts = {"share": share, "kept": (1 - share) * energies[own], "lent": share * energies[other]}
        series = {f"neighbours/{name}": values.mean(1)[:, None] for name, values in parts.items()}
        series |= {"energy": energies[own].mean(1)} | dict.fromkeys(
            ("samples", "neighbours/samples"), np.ones(1)
        )
        energy, error = series["energy"].mean(), series["energy"].std() / 200**0.5
        sums = neighbour_sums([str(other)], series)
        results.append({"energy": energy, "energy_error": error, "neighbours": sums, "parameters_sha256": ""})
    return results


@pytest.mark.parametrize("norm", [1, 5])
def test_a_correlated_difference_is_unbiased_and_scatters_as_its_error_bar_says(norm):
    rng = np.random.default_rng(3)
    pairs = [sampled_pair(rng, norm) for _ in range(200)]
    found, errors = np.array([steps_along("01", pair).between(0, 1) for pair in pairs]).T
    assert found.mean() == pytest.approx(0.3, abs=4 * found.std() / 200**0.5)
    assert found.std() / errors.mean() == pytest.approx(1, abs=0.2)
    apart = steps_along("01", [pairs[0][0], pairs[0][1] | {"parameters_sha256": "another"}])
    assert apart.overlaps == [None]
    assert apart.errors[0] == pytest.approx(np.hypot(*(each["energy_error"] for each in pairs[0])), rel=0.2)
    assert apart.errors[0] > 2 * errors.mean()


def test_the_terms_are_orthogonal_and_follow_a_smooth_function_between_the_geometries():
    def nuclei(length):
        return np.array([[0, 0, -length / 2], [0, 0, length / 2]])

    lengths = np.array([1, 1.2, 1.4, 1.4, 1.6, 2, 2.4, 3, 4, 5, 6])
    trained = np.array([*map(nuclei, lengths)])
    fitted = fitted_terms(trained, 5)
    terms = np.array([terms_at(each, trained, *fitted) for each in trained])
    np.testing.assert_allclose(terms.T @ terms / len(terms), np.diag(0.25 ** np.arange(5)), atol=1e-8)
    weights = np.linalg.lstsq(terms, np.exp(-lengths / 2))[0]
    for length in (1.1, 2.7, 5.5):
        assert terms_at(nuclei(length), trained, *fitted) @ weights == pytest.approx(
            np.exp(-length / 2), abs=5e-3
        )


def test_frames_are_turned_onto_one_another_and_a_new_geometry_onto_them():
    turns = Rotation.random(5, rng=4).as_matrix()
    frames = [
        as_water(water(1.8, angle) @ turn + 3) for angle, turn in zip((90, 105, 120), turns, strict=False)
    ]
    trained = path_nuclei(frames, path_axes(frames))
    assert abs(np.diff(trained, axis=0)).max() < 0.25
    again = placed(as_water(water(1.8, 120) @ turns[3]), trained)
    assert (again.nearest, again.distance) == (2, pytest.approx(0, abs=1e-5))
    shapes = [(1.8, 97.5), (1.8, 121), (1.8, 130), (2.0, 105)]
    found = [is_between(placed(as_water(water(*x) @ turns[4]), trained), trained) for x in shapes]
    assert found == [True, True, False, False]


def test_orbitals_change_smoothly_through_a_broken_bond_and_a_degenerate_shell():
    for path in (
        [diatomic("HH", x) for x in (1.6, 2.0, 2.4, 2.8, 3.2, 3.6)],
        [diatomic("OH", x, multiplicity=2) for x in (1.7, 1.8, 1.9, 2.0)],
    ):
        found = solve_along(path, "uhf", "6-31g")
        assert not found.changes
        for spin in ("up", "down"):
            assert abs(np.diff([getattr(x.orbitals, spin) for x in found.solutions], axis=0)).max() < 0.2


def test_excitations_keep_their_meaning_along_a_path():
    path = [diatomic(("Li", "H"), x) for x in (2.9, 3.0, 3.1)]
    found = excitations_along(path, "rhf", "6-31g", 20)
    assert abs(np.diff([each.amplitudes for each in found], axis=0)).max() < 0.01
    assert found[0].energy == pytest.approx(solve_excitations(path[0], "rhf", "6-31g", 20).energy, abs=1e-7)


def test_a_change_of_state_is_found():
    """H4 from a wide rectangle to a tall one. Its two pairs of electrons change partners."""
    frames = [f"H 0 0 0; H {x} 0 0; H 0 {4.4 - x:g} 0; H {x} {4.4 - x:g} 0" for x in (1.4, 1.6, 2.8, 3.0)]
    scan = load_scan(
        "H2", [f"molecule={{atoms: {frames[0]}, unit: bohr}}", f"scan.frames={frames}", "recipe=quick"]
    )
    (warning,) = state_changes(scan)
    assert "between points 1 and 2" in warning


def test_an_open_shell_that_may_point_anywhere_is_no_change_of_state():
    assert not solve_along([diatomic("FH", x) for x in (1.7, 3, 5, 6, 7, 8)], "uhf", "6-31g").changes
