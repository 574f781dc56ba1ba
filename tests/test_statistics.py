import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from mock_shards import on_shards
from scipy.signal import lfilter

from qmc_mpi.chunks import map_in_chunks, sum_in_chunks
from qmc_mpi.estimators.reblocking import blocking_errors, reblock
from qmc_mpi.estimators.trust import doubts
from qmc_mpi.steps.objective import clipping
from qmc_mpi.steps.samples import Samples

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # that pyblock cannot plot
    from pyblock import blocking


def ar1(rng, length, correlation):
    """Unit variance, and an autocorrelation time of (1 + ρ)/(1 - ρ)."""
    noise = rng.standard_normal(length + 500) * np.sqrt(1 - correlation**2)
    return lfilter([1], [1, -correlation], noise)[500:]


@pytest.mark.parametrize(
    ("length", "correlation"), [(100, 0), (777, 0.5), (2000, 0.9), (4096, -0.3), (50, 0.99)]
)
def test_reblocking_equals_pyblock(length, correlation):
    series = ar1(np.random.default_rng(0), length, correlation) - 8
    levels = blocking.reblock(series)
    errors = [float(level.std_err) for level in levels]
    np.testing.assert_allclose(blocking_errors(series), errors, rtol=1e-10)
    (optimal,) = blocking.find_optimal_block(length, levels)
    estimate = reblock(series)
    assert estimate.settled == (not np.isnan(optimal))
    assert estimate.error == pytest.approx(errors[optimal] if estimate.settled else max(errors), rel=1e-10)


@pytest.mark.parametrize("correlation", [0, 0.5, 0.9])
def test_reblocking_finds_the_known_error_of_an_ar1_series(correlation):
    rng, length, time = np.random.default_rng(0), 2**15, (1 + correlation) / (1 - correlation)
    estimates = [reblock(ar1(rng, length, correlation)) for _ in range(40)]
    assert np.mean([estimate.error for estimate in estimates]) == pytest.approx(
        np.sqrt(time / length), rel=0.05
    )
    assert np.mean([estimate.autocorrelation_time for estimate in estimates]) == pytest.approx(time, rel=0.1)


def test_a_constant_series_has_no_error():
    assert (reblock(np.full(9, -0.5)).mean, reblock(np.full(9, -0.5)).error) == (-0.5, 0)


@pytest.mark.parametrize("count", [40, 41])
def test_clipped_weights_follow_the_median_and_ignore_invalid_walkers(count):
    energies = np.append(np.random.default_rng(0).standard_normal(count - 2), [300, -50])
    centre = np.median(energies)
    reach = 5 * np.abs(energies - centre).mean()
    clipped = np.clip(energies, centre - reach, centre + reach)
    assert (clipped != energies).sum() == 2
    with_invalid, valid = np.append([np.nan, -np.inf, 7], energies), np.arange(count + 3) >= 3
    for window, expected in ((5.0, clipped), (None, energies)):
        found = jax.jit(lambda *given, window=window: clipping(Samples(*given), window))(with_invalid, valid)
        np.testing.assert_allclose(found.weights(energies), expected - expected.mean(), atol=1e-12)


@pytest.mark.parametrize("shards", [1, 5])
def test_the_median_is_exact_without_a_gather(shards):
    def statistics(collectives, _, values, valid):
        samples = Samples(values, valid, collectives)
        return samples.median(), samples.mean(), samples.count()

    compiled, rng = on_shards(statistics, shards), np.random.default_rng(0)
    for turn in range(60):
        # Values of both signs, those that differ in their last bits alone, and ties.
        normal, valid = rng.standard_normal(23), np.append(rng.random(22) < rng.random(), True)
        values = [normal * 1e3 ** rng.normal(size=23), -76 + 1e-13 * normal, normal.round()][turn % 3]
        median, mean, count = compiled(None, np.where(valid, values, np.nan), valid)
        assert (median, count) == (np.median(values[valid]), valid.sum())
        assert mean == pytest.approx(values[valid].mean())
    with jax.disable_jit():
        assert compiled(None, values, valid)[0] == median


@pytest.mark.parametrize("largest", [1, 3, 4, 10])
def test_chunks_change_nothing(largest):
    values, mask = np.arange(20.0).reshape(10, 2), np.arange(10) != 4
    np.testing.assert_array_equal(map_in_chunks(jnp.sum, values, largest), values.sum(1))
    total = sum_in_chunks(lambda chunk, included: included @ chunk, values, mask, largest)
    np.testing.assert_array_equal(total, values[mask].sum(0))


def kinds(
    seed=0, steps=2000, drift=0.0, masked=0, trained=1000, fall=0.0, offset=0.0, hf=-0.9, correlation=0.5
):
    rng = np.random.default_rng(seed)
    evaluation = {
        "energy": -1 + 0.01 * ar1(rng, steps, correlation) + np.linspace(-drift, drift, steps) / 2,
        "masked": np.where(np.arange(steps) == 0, masked, 0),
        "samples": np.full(steps, 256),
    }
    energies = -1 + offset + 0.01 * ar1(rng, trained, 0.5) + np.linspace(fall, 0, trained)
    return [doubt.kind for doubt in doubts(evaluation, {"energy": energies, "clipped_energy": energies}, hf)]


@pytest.mark.parametrize(
    ("flaw", "kind"),
    [
        ({"steps": 60}, "too_short"),
        ({"steps": 300, "correlation": 0.98}, "too_short"),
        ({"drift": 0.012}, "drift"),
        ({"masked": 1}, "masked_samples"),
        ({"offset": 0.02}, "disagrees_with_training"),
        ({"offset": -0.02}, "disagrees_with_training"),
        ({"fall": 0.05}, "still_falling"),
        ({"trained": 30}, "still_falling"),
        ({"hf": -1.01}, "above_hartree_fock"),
    ],
)
def test_each_flaw_raises_its_warning(flaw, kind):
    assert kind in kinds(**flaw)


def test_an_energy_a_little_below_trainings_is_what_averaging_gives():
    assert "disagrees_with_training" not in kinds(offset=0.008, trained=20_000)
    assert "disagrees_with_training" in kinds(offset=-0.008, trained=20_000)


def test_sound_runs_are_rarely_doubted():
    assert sum(bool(kinds(seed)) for seed in range(200)) <= 6


@pytest.mark.parametrize("steps", [120, 1000, 20_000])
@pytest.mark.parametrize(
    ("times", "levels"),
    [
        ([0.55, 0.65, 0.88, 0.92], [1, 0.4, 0.4, 0]),
        ([0.9, 0.92], [1, 0]),
        ([0.6, 0.7, 0.8, 1], [0.2, 1.5, 1.5, 0]),
    ],
    ids=["stairs", "late drop", "setback"],
)
def test_an_uneven_fall_is_noticed(steps, times, levels):
    rng = np.random.default_rng(0)
    energies = np.interp(np.linspace(0, 1, steps), times, levels) + 0.1 * ar1(rng, steps, 0.3)
    evaluation = {"energy": 0.1 * ar1(rng, 500, 0.3), "masked": np.zeros(500)}
    found = doubts(evaluation, {"energy": energies, "clipped_energy": energies}, None)
    assert "still_falling" in [doubt.kind for doubt in found]
