"""The pooled overlaps, the transition dipoles and the doubts about a spectrum, against analytic states."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from qmc_mpi.estimators.pooling import FIRST_TURNS, Values, products
from qmc_mpi.estimators.spectra import ionization_doubts, missing_roots, overlap_doubts, with_transitions
from qmc_mpi.estimators.state_columns import by_state, picked
from qmc_mpi.molecule.roots import Roots
from qmc_mpi.reporting.branches import Branches
from qmc_mpi.stages.comparing import overlaps_with

SCALES = np.array([0.0, 40.0, -25.0])  # of log|ψ|, which no overlap may depend on
MIXING = 0.3


def hydrogen_states(points):
    """1s, 2p_z, and a 1s function that is too wide. Each is (..., state)."""
    radii = np.linalg.norm(points, axis=-1)
    values = np.stack([np.exp(-radii), points[..., 2] * np.exp(-radii / 2), np.exp(-MIXING * radii)], -1)
    return np.sign(values), np.log(np.abs(values)) + SCALES


def samples(rng, count):
    """(walker, state, 3), drawn directly from the three densities."""
    radii = np.stack([rng.gamma(3, 0.5, count), rng.gamma(5, 1, count), rng.gamma(3, 0.5 / MIXING, count)], 1)
    cosines, angles = rng.uniform(-1, 1, (count, 3)), rng.uniform(0, 2 * np.pi, (count, 3))
    cosines[:, 1] = np.cbrt(cosines[:, 1])
    sines = np.sqrt(1 - cosines**2)
    return radii[..., None] * np.stack([sines * np.cos(angles), sines * np.sin(angles), cosines], -1)


@jax.jit
def integrals(signs, logs, points):
    values = Values.of(signs, logs)
    reduced = values.reduced(values.bridged(values.guessed_norms(), FIRST_TURNS // 10))
    return products(reduced), jnp.stack([products(reduced, points[..., axis]) for axis in range(3)], -1)


def pooled(points, shift=0):
    return [*map(np.array, integrals(*hydrogen_states(points), points + shift))]


def spectrum(shift=0):
    rng = np.random.default_rng(0)
    overlaps, positions = map(
        np.array, zip(*(pooled(samples(rng, 2000), shift) for _ in range(24)), strict=True)
    )
    states = [
        {"number": x, "energy": y, "energy_error": 0.0} for x, y in ((0, -0.5), (2, -0.255), (1, -0.125))
    ]
    return with_transitions(states, {"pool/overlaps": overlaps, "pool/positions": positions})


def test_overlaps_and_strengths_are_the_analytic_ones_wherever_the_origin_is():
    (ground, wide, bright), moved = spectrum(), spectrum(shift=50)
    exact = (2 * MIXING**0.5 / (1 + MIXING)) ** 3
    assert abs(wide["overlaps"][0] - exact) < 4 * wide["overlap_errors"][0] < 0.01
    assert abs(bright["overlaps"][0]) < 4 * bright["overlap_errors"][0] < 0.01
    assert ground["overlaps"][0] == pytest.approx(1)
    assert abs(bright["oscillator_strength"] - 2**13 / 3**10) < 4 * bright["oscillator_strength_error"] < 0.01
    assert wide["oscillator_strength"] < 4 * wide["oscillator_strength_error"] < 1e-3
    for here, there in zip((ground, wide, bright), moved, strict=True):
        np.testing.assert_allclose(here["transition_dipole"], there["transition_dipole"], atol=1e-9)


def test_a_lost_walker_leaves_the_others_overlaps():
    points = samples(np.random.default_rng(1), 4000)
    whole = pooled(points)[0]
    points[:400, 2] = np.nan
    np.testing.assert_allclose(pooled(points)[0], whole, atol=0.02, equal_nan=False)


def test_a_function_that_no_walker_samples_gets_its_overlap_too():
    points = samples(np.random.default_rng(2), 8000)
    logs = -0.6 * np.linalg.norm(points, axis=-1, keepdims=True) + 700
    exact = [(2 * (0.6 * x) ** 0.5 / (0.6 + x)) ** 3 if x else 0 for x in (1, 0, MIXING)]
    found = overlaps_with(hydrogen_states(points), (np.ones_like(logs), logs))
    np.testing.assert_allclose(found, [exact], atol=0.03)


@pytest.mark.parametrize(
    ("overlap", "error", "kinds"),
    [(0.02, 0.002, []), (0.1, 0.002, ["large_overlap"]), (0.1, 0.05, []), (-0.9, 0.002, ["collapse"])],
)
def test_an_overlap_is_doubted_by_its_size(overlap, error, kinds):
    states = [{"energy": -1.0}, {"energy": -0.8, "overlaps": [overlap, 1], "overlap_errors": [error, 0]}]
    assert [doubt.kind for doubt in overlap_doubts(states, None)] == kinds


def test_a_state_above_ionization_is_doubted():
    states = [{"excitation_energy": gap} for gap in (0, 0.3, 0.52)]
    assert "From state 2 on" in next(ionization_doubts(states, 0.5)).text
    assert not [*ionization_doubts(states, 0.53)]


def test_any_mixture_of_a_level_stands_for_it_but_no_other_state():
    roots = Roots(None, None, None, np.array([0, 0.2, 0.3, 0.3, 0.3]), 0.5)
    held = 0.9 * np.array([[1, 0, 0], [0, 0, 1], [0, 0.58, 0], [0, 0.58, 0], [0, -0.58, 0]])
    assert not [*missing_roots(roots, held)]
    held[:, 2] = [0, 0, 0.6, -0.6, 0]
    (doubt,) = missing_roots(roots, held)
    assert "1 state(s) at 0.200 Ha" in doubt.text


def test_a_branch_keeps_its_character_through_a_crossing():
    swap, lose = np.array([[0.9, 0, 0], [0, 0.1, -0.9], [0, 0.9, 0.1]]), np.diag([0.9, 0.9, 0.1])
    found = Branches.of(3, [np.eye(3), swap, lose])
    assert found.ranks.tolist() == [[0, 1, 2], [0, 1, 2], [0, 2, 1], [0, 2, 1]]
    assert [*found.breaks()] == [(3, 1)]


def test_columns_are_told_apart_by_state():
    report = {"state10_energy": 3, "state0_acceptance": 0, "energy": 1, "state2_energy": 2, "own/state1_x": 4}
    assert by_state(report, 1) == {
        0: {"acceptance": 0},
        1: {"energy": 1, "own/state1_x": 4},
        2: {"energy": 2},
        10: {"energy": 3},
    }
    assert [*picked(report, ["energy"])] == ["energy", "state2_energy", "state10_energy"]
