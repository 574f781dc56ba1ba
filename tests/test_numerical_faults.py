"""Lost walkers, failed factorisations and runaway energies."""

import math
import re
from functools import partial

import h5py
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from processes import ROOT, TINY_RUN, arrays, columns, messages, qmc, result
from systems import trial
from test_kfac import batch

from qmc_mpi.config.loading import load
from qmc_mpi.config.method_settings import OptimizerSettings
from qmc_mpi.estimators.runaway import EnergyWatch, energy_floor
from qmc_mpi.optimizers import build_optimizer
from qmc_mpi.parallel.collectives import Collectives
from qmc_mpi.sampling.metropolis import Sweep
from qmc_mpi.sampling.walkers import Walkers
from qmc_mpi.steps.census import take_census
from qmc_mpi.steps.system import Inputs, System


def healed(ages, log_abs, shards):
    """Which walker's position each has afterwards, and the count; walker i starts at position i."""
    count, found = len(ages), load("H", ["sampler.max_age=50"])
    system = System.of(found.settings, found.molecule, None, None, count)

    def on_shard(positions, ages, log_abs):
        gather = partial(jax.lax.all_gather, axis_name="shard")
        collectives = Collectives(shards, jax.lax.axis_index("shard"), None, gather)
        moved = Sweep(Walkers(positions, ages), log_abs, jnp.zeros_like(ages))
        census = take_census(system, collectives, moved, Inputs(None, None, jnp.bool_(False)))
        return census.healed, census.replaced

    def dealt(values):
        return np.append(values, np.zeros(-count % shards, values.dtype)).reshape(shards, -1)

    positions = np.broadcast_to(dealt(np.arange(count) * 1.0)[..., None, None], (*dealt(ages).shape, 1, 3))
    walkers, replaced = jax.vmap(on_shard, axis_name="shard")(positions, dealt(ages), dealt(log_abs))
    assert len(set(replaced.tolist())) == 1
    return walkers.positions[..., 0, 0].ravel()[:count].tolist(), int(replaced[0])


@pytest.mark.parametrize("shards", [1, 2, 3])
def test_lost_walkers_become_copies_of_the_first_healthy_one_on_any_shard_count(shards):
    ages, log_abs = (
        np.array([0, 51, 0, 0, 50, 0, 0], np.int32),
        np.array([np.nan, 0, -np.inf, np.nan, 0, 0, np.nan]),
    )
    assert healed(ages, log_abs, shards) == ([4, 4, 4, 4, 4, 5, 4], 5)
    # Many that are stuck are the move width's fault, and with no healthy walker there is none to copy.
    assert healed(ages + 60 * (np.arange(7) > 2).astype(np.int32), np.zeros(7), shards) == ([*range(7)], 0)
    assert healed(ages, np.full(7, np.nan), shards) == ([*range(7)], 0)


def test_training_replaces_and_counts_a_lost_walker_and_evaluation_only_masks_it(finished):
    with h5py.File(finished / result(finished)["checkpoint"], "r+") as file:
        file["walkers/positions"][9] = np.nan
    qmc("evaluate", finished, "evaluate.walkers=11", "evaluate.steps=20", ranks=2)
    assert list(columns(finished / "evaluate.csv")["masked"]) == [1] * 20
    assert "masked_samples" in result(finished)["warning_kinds"]

    shown = qmc("resume", finished, "train.steps=23", ranks=2).stdout
    table = columns(finished / "train.csv")
    assert list(table["masked"][19:]) == list(table["replaced"][19:]) == [0, 1, 0, 0]
    assert "train step 21: 1 non-finite or stuck walker(s) replaced" in shown
    assert result(finished)["training_faults"] == {
        "masked": 1,
        "replaced": 1,
        "damping_raises": 0,
        "skipped": 0,
    }


@pytest.mark.parametrize("period", [1, 2])
def test_a_failed_cholesky_factorisation_is_repeated_with_just_enough_damping(period):
    found = trial("He", "ansatz.layers=1", walkers=11)
    walkers = batch(found, np.random.default_rng(0))

    def update(damping, eigenvalue):
        settings = OptimizerSettings(damping=damping, inverse_period=period)
        optimizer = build_optimizer(settings, found.wavefunction, 16)
        state = optimizer.init(found.parameters)._replace(average_weight=np.float64(20))
        factor = state.average.dense["single_0"].inputs
        factor[:] = np.diag([eigenvalue] + [5.0] * (len(factor) - 1))
        return jax.jit(partial(optimizer.update, Collectives()))(state, found.parameters, walkers, 0.05)

    parameters, state = update(1e-3, -3.0)
    raises = int(state.damping_raises)
    assert raises > 0
    expected, unraised = update(1e-3 * 10**raises, -3.0)
    assert (unraised.damping_raises, update(1e-4 * 10**raises, -3.0)[1].damping_raises) == (0, 1)
    for name, value in parameters.items():
        np.testing.assert_allclose(value, expected[name], rtol=1e-12, equal_nan=False)


def test_a_raised_damping_is_counted_in_the_logs(finished):
    with h5py.File(finished / result(finished)["checkpoint"], "r+") as file:
        file["optimizer/average/dense/single_0/inputs"][0, 0] = -5.0
    shown = qmc("resume", finished, "train.steps=23", ranks=2).stdout
    table = columns(finished / "train.csv")
    # Step 22 is the next to factorise.
    assert list(table["damping_raises"][19:] > 0) == [False, False, True, False]
    assert not table["skipped"].any()
    assert "repeated with more damping" in shown


def streak(energies, variance=0.01, floor=-5.0):
    watch = EnergyWatch()
    for energy in energies:
        watch = watch.after(energy, variance, floor, 0.2)
    return watch.streak, watch.wild


def test_only_an_energy_that_stays_far_from_its_range_is_wild():
    assert streak([-1, -2, -2.9, -2.5, -2.9, 10, *[-2.9] * 10]) == (0, 0)
    assert streak([-2.9, -2.0, -1.0, math.nan, 10]) == (4, 3)
    assert streak([-2.9, -6, -60, *[-2.9] * 9, 10]) == (12, 3)
    # Measured and exact energies of H, H-, He, H10, N2, Mg and Ar.
    for charges, exact in [
        ([1], -0.5),
        ([1], -0.528),
        ([2], -2.904),
        ([1] * 10, -5.67),
        ([7, 7], -109.55),
        ([12], -200.05),
        ([18], -527.55),
    ]:
        assert 2 * exact < energy_floor(charges) < 1.25 * exact


@pytest.mark.parametrize(
    ("rate", "cause"),
    [("1e30", "20 updates in a row"), ("30", "the energy has run away")],
    ids=["NaN", "runaway"],
)
def test_a_diverged_run_stops_with_advice_that_works_from_its_last_good_checkpoint(tmp_path, rate, cause):
    settings = [
        "optimizer={name: adam, learning_rate: 0.01}",
        "sampler={walkers: 64, moves: 10, burn_in: 10}",
    ]
    qmc(
        "run",
        "He",
        "-o",
        tmp_path,
        *TINY_RUN,
        *settings,
        "train.steps=100",
        "run.checkpoint_every=1",
        ranks=2,
    )
    good = arrays(tmp_path / "checkpoints/train-0000000100.h5")
    done = qmc("resume", tmp_path, f"optimizer.learning_rate={rate}", "train.steps=400", ranks=2, status=1)
    (message,) = messages(done)
    assert cause in message
    assert "Traceback" not in done.stderr
    assert cause in (tmp_path / "run.log").read_text()
    newest = max((tmp_path / "checkpoints").glob("*.h5"))
    assert re.search(r"last good checkpoint is (\S+)\. ", message)[1] == str(newest)
    np.testing.assert_equal(arrays(newest), good)

    qmc("resume", tmp_path, "optimizer.learning_rate=0.01", "train.steps=110", ranks=2)
    assert columns(tmp_path / "train.csv")["energy"][100:].mean() < -2


@pytest.mark.accuracy
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("atom", ["Na", "Mg"])
def test_all_electron_atoms_train_with_kfac_in_float32(tmp_path, atom):
    settings = [f"molecule.preset={atom}", "train.steps=300", "evaluate.steps=100"]
    qmc("run", ROOT / "examples/lih.yaml", "-o", tmp_path, *settings, ranks=2, timeout=1500)
    energies, found = columns(tmp_path / "train.csv")["energy"], result(tmp_path)
    means = energies.reshape(3, 100).mean(1)
    print(f"\n{atom}: {means.round(2)}, then {found['energy']:.2f} +/- {found['energy_error']:.2f} Ha")
    print(f"Hartree-Fock {found['hf_energy']:.2f} Ha; {found['training_faults']}")
    assert found["precision"] == "float32"
    assert np.isfinite(energies).all()
    assert (np.diff(means) < 0).all()
    assert found["training_faults"]["skipped"] == 0
