from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from systems import molecule, positive_psi

from qmc_mpi.ansatz.psi import Context
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.sampling import mala
from qmc_mpi.sampling.metropolis import QUICK_ADAPTATION, Metropolis, adapted_width
from qmc_mpi.sampling.scaled import OneAtATime, ScaledMetropolis
from qmc_mpi.sampling.streams import Stream, stream_key, walker_keys
from qmc_mpi.sampling.sweeps import Sweeps
from qmc_mpi.sampling.walkers import Walkers, initial_walkers

SAMPLERS = {
    "metropolis": Metropolis(10),
    "mala": mala.Mala(10),
    "scaled": ScaledMetropolis(10),
    "single": OneAtATime(10),
    "sweep": Sweeps(5, 2),
}


def two_exponentials(electrons):
    return -jnp.linalg.norm(electrons, axis=1) @ jnp.array([1.0, 2.0])


def compiled_sweep(log_abs, sampler="metropolis"):
    move = partial(
        SAMPLERS[sampler].sweep,
        replace(positive_psi(log_abs), context=Context.of(molecule("He"), np.float64)),
    )

    @jax.jit
    def advance(walkers, width, step):
        keys = walker_keys(stream_key(0, Stream.BURN_IN), step, jnp.arange(len(walkers.ages)))
        return jax.vmap(partial(move, width=width))(keys, walkers)

    return advance


def equilibrated(sampler):
    """Positions that should follow two_exponentials, and how far the last acceptance is from its target."""
    advance = compiled_sweep(two_exponentials, sampler)
    target = SAMPLERS[sampler].target_acceptance
    walkers, width = Walkers(np.ones((5000, 2, 3)), np.zeros(5000, np.int32)), np.float64(5.0)
    for step in range(100):
        walkers, _, accepted, _ = advance(walkers, width, step)
        acceptance = np.mean(accepted) / 10
        width = adapted_width(width, acceptance, QUICK_ADAPTATION, target)
    return walkers.positions, acceptance - target


def radial_p_values(positions, stretch=1.0):
    """Under exp(-2ζr) the radius follows Gamma(3, 1/2ζ)."""
    radii = np.linalg.norm(positions, axis=-1).T
    laws = (stats.gamma(3, scale=stretch * 0.5 / exponent) for exponent in (1, 2))
    return [stats.kstest(found, law.cdf).pvalue for found, law in zip(radii, laws, strict=True)]


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_sampler_follows_psi_squared_and_tunes_its_width(sampler):
    positions, missed = equilibrated(sampler)
    assert abs(missed) < 0.02
    assert min(radial_p_values(positions)) > 1e-3
    assert max(radial_p_values(positions, stretch=1.1)) < 1e-6
    cosines = positions[:, 0, 2] / np.linalg.norm(positions[:, 0], axis=-1)
    assert stats.kstest(cosines, stats.uniform(-1, 2).cdf).pvalue > 1e-3


def test_mala_without_its_correction_term_follows_another_distribution(monkeypatch):
    monkeypatch.setattr(mala, "log_proposal_ratio", lambda *_: 0.0)
    assert max(radial_p_values(equilibrated("mala")[0])) < 1e-6


def test_mala_drift_is_bounded_at_a_node_and_stops_at_the_nucleus():
    nuclei, positions = molecule("Ar").nuclei(np.float64), np.array([[0, 0, 1e-3], [0, 0, 50.0], [1.0, 0, 0]])
    gradient = np.array([[0, 0, -18.0], [0, 0, 1e12], [0, 0, 0]])
    steps = 0.1 * mala.limited_drift(gradient, positions, nuclei, 0.1)
    np.testing.assert_allclose(steps, [[0, 0, -1e-3], [0, 0, (0.2 / 1.1) ** 0.5], [0, 0, 0]], rtol=1e-4)


def test_exchanges_find_the_weights_of_wells_that_small_moves_cannot_leave():
    """Two up electrons and one down, in three wells. Where the down one sits has odds of 1 : 2 : 5."""
    wells, odds = np.array([[-30.0, 0, 0], [0, 0, 0], [30, 0, 0]]), jnp.array([1.0, 2, 5])

    def log_abs(electrons):
        distances = jnp.linalg.norm(electrons[:, None] - wells, axis=-1)
        return -(distances.min(1) ** 2).sum() + jnp.log(odds[distances[2].argmin()]) / 2

    @partial(jax.jit, static_argnums=2)
    def advance(walkers, step, attempts):
        def move(key, walker):
            return Metropolis(2, exchanges=attempts).sweep(
                positive_psi(log_abs, n_up=2), key, walker, jnp.float64(0.3)
            )

        return jax.vmap(move)(walker_keys(stream_key(0, Stream.TRAIN), step, jnp.arange(4000)), walkers)

    def counts(attempts):
        walkers = Walkers(np.tile(wells, (4000, 1, 1)), np.zeros(4000, np.int32))
        for step in range(20):
            walkers, values, *_ = advance(walkers, step, attempts)
        np.testing.assert_allclose(values, jax.vmap(log_abs)(walkers.positions), atol=1e-12)
        return np.histogram(walkers.positions[:, 2, 0], [-45, -15, 15, 45])[0]

    assert counts(0).tolist() == [0, 0, 4000]
    assert stats.chisquare(counts(2), 500 * np.array(odds)).pvalue > 1e-3


@pytest.mark.parametrize("sampler", ["metropolis", "mala"])
def test_walkers_leave_and_never_enter_a_non_finite_region(sampler):
    advance = compiled_sweep(lambda x: jnp.where(x[0, 0] < 0, jnp.nan, two_exponentials(x)), sampler)
    positions = np.full((200, 2, 3), 0.5)
    positions[:100, 0, 0] = -0.01
    positions[0, 0, 0] = -1e3
    walkers = Walkers(positions, np.zeros(200, np.int32))
    for step in range(4):
        walkers = advance(walkers, np.float64(0.3), step).walkers
    assert (walkers.positions[1:, 0, 0] > 0).all()
    assert walkers.ages[0] == 40 > walkers.ages[1:].max()


def test_random_numbers_differ_by_seed_stream_repeat_step_and_walker():
    keys = [stream_key(0, Stream.TRAIN), stream_key(1, Stream.TRAIN), stream_key(0, Stream.EVALUATE)]
    keys.append(stream_key(0, Stream.EVALUATE, 1))
    draw = jax.jit(
        lambda key, step: jax.vmap(partial(jax.random.normal, shape=(4000,)))(
            walker_keys(key, step, jnp.arange(4))
        )
    )
    streams = np.vstack([draw(key, step) for key in keys for step in range(3)])
    assert np.abs(np.corrcoef(streams) - np.eye(len(streams))).max() < 5 / np.sqrt(4000)


@given(st.data())
def test_any_charge_and_multiplicity_gets_its_walkers(data):
    symbols = tuple(
        data.draw(st.lists(st.sampled_from(["H", "He", "Li", "N", "Ar"]), min_size=1, max_size=4))
    )
    coordinates = tuple((0.0, 0.0, 2.0 * index) for index in range(len(symbols)))
    protons = sum({"H": 1, "He": 2, "Li": 3, "N": 7, "Ar": 18}[symbol] for symbol in symbols)
    electrons = data.draw(st.integers(1, protons + 3))
    multiplicity = electrons + 1 - 2 * data.draw(st.integers(0, electrons // 2))
    found = Molecule(symbols, coordinates, protons - electrons, multiplicity)
    positions = initial_walkers(found, 3, 0, np.float32).positions
    assert positions.shape == (3, electrons, 3)
    assert np.isfinite(positions).all()
    np.testing.assert_array_equal(initial_walkers(found, 2, 0, np.float32).positions, positions[:2])


def test_a_stretched_bond_starts_with_neutral_atoms_or_as_hartree_fock_has_it():
    stretched = molecule("N2", "molecule={atoms: N 0 0 0; N 0 0 60, unit: bohr}")
    on_first = initial_walkers(stretched, 50, 0, np.float64).positions[..., 2] < 0
    assert (on_first.sum(1) == 7).all()
    on_first = initial_walkers(stretched, 50, 0, np.float64, np.array([[5, 2], [2, 5]])).positions[..., 2] < 0
    assert (on_first[:, :7].sum(1) == 5).all()
    assert (on_first[:, 7:].sum(1) == 2).all()
