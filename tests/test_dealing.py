"""KFAC's solves in stacks and groups, and dealt out among real shards."""

import json
from functools import partial

import jax
import numpy as np
import pytest
from mock_shards import on_shards
from processes import ROOT, TINY_RUN, arrays, assert_same_energies, python, qmc, result
from systems import trial
from test_kfac import batch

from qmc_mpi.ansatz.layers import DenseShape
from qmc_mpi.config.method_settings import OptimizerSettings
from qmc_mpi.optimizers import build_optimizer, curvature, dealing, stacks
from qmc_mpi.optimizers.interface import WeightedWalkers
from qmc_mpi.optimizers.triangles import folded, unfolded
from qmc_mpi.steps.system import State
from qmc_mpi.steps.train import guarded

# Wide enough for two groups of solves, each with a large A. Step 4 is the one that leaves those as they are.
WIDE_JOB = [
    "He",
    "ansatz={layers: 3, width: 128, pair_width: 2, determinants: 1}",
    "sampler={walkers: 11, moves: 2, burn_in: 0}",
    "pretrain.steps=0",
    "optimizer.input_period=2",
    "train.steps=5",
    "evaluate.steps=0",
    "run.precision=float64",
]


def observed(folder, *overrides, ranks=None):
    python(
        ROOT / "tests/scripts/observed.py",
        folder,
        "run",
        *WIDE_JOB,
        *overrides,
        "-o",
        folder / "run",
        ranks=ranks,
    )
    return folder


@pytest.fixture(scope="module")
def serial(tmp_path_factory):
    return observed(tmp_path_factory.mktemp("serial")) / "run"


def assert_same_run(folder, serial):
    assert_same_energies(folder / "run", serial, tables=["train.csv"])
    found, expected = (arrays(run / result(serial)["checkpoint"]) for run in (folder / "run", serial))
    assert found.keys() == expected.keys()
    for key in found:
        np.testing.assert_allclose(found[key], expected[key], rtol=1e-7, atol=1e-8, err_msg=key)
    assert len({path.read_bytes() for path in folder.glob("parameters-*.npy")}) == 1


def test_solves_dealt_to_ranks_give_the_serial_run(tmp_path, serial):
    assert_same_run(observed(tmp_path, ranks=3), serial)
    calls = json.loads((tmp_path / "rank-2.json").read_text())["mpi_calls"]
    assert sorted(name for name, _ in calls) == ["mpi_allgather_ffi"] * 2 + ["mpi_allreduce_ffi"] * 2

    # Stopped where the next step needs what the shards held.
    resumed, unbroken = tmp_path / "resumed", tmp_path / "run"
    qmc("run", *WIDE_JOB, "train.steps=3", "-o", resumed, ranks=3)
    qmc("resume", resumed, "train.steps=5", ranks=3)
    np.testing.assert_equal(*(arrays(run / result(serial)["checkpoint"]) for run in (resumed, unbroken)))


@pytest.mark.accuracy
def test_solves_dealt_to_devices_give_the_serial_run(tmp_path, serial):
    assert_same_run(observed(tmp_path, "run.local_devices=2"), serial)


def test_groups_hold_every_layer_once_and_are_dealt_evenly():
    layers = [
        DenseShape(str(n), (4,), side, 256, True) for n, side in enumerate([832] * 3 + [256] * 6 + [4] * 5)
    ]
    groups = dealing.solve_groups(layers)
    assert sorted(layer.name for group in groups for layer in group) == sorted(layer.name for layer in layers)
    for shards in (2, 4):
        loads = [sum(map(dealing.group_flops, party.groups)) for party in dealing.parties(layers, shards)]
        assert max(loads) < 1.25 * sum(map(dealing.group_flops, groups)) / shards
    many = dealing.parties(layers, 1024)
    assert len(many) == len(groups) > 4
    assert [shard for x in many for shard in range(x.first, x.first + x.members)] == [*range(1024)]
    assert many[0].members > 3 * many[-1].members > 0


@pytest.mark.parametrize("side", [2, 3, 8, 9])
def test_a_folded_matrix_is_half_the_size_and_unfolds_to_itself(side):
    lower = np.tril(np.random.default_rng(side).standard_normal((side, side)))
    triangle = jax.jit(folded)(lower + lower.T)
    assert triangle.size <= (side + 1) ** 2 / 2
    np.testing.assert_array_equal(jax.jit(unfolded)(triangle), lower + lower.T)


@pytest.fixture(scope="module")
def updates():
    """Four steps from the same start, on shards that vmap stands for. `spoilt` adds two that are skipped."""
    found = trial("Li", "ansatz.layers=2", walkers=11)

    def take(shards=1, spoilt=False, **settings):
        optimizer = build_optimizer(
            OptimizerSettings(**{"input_period": 1} | settings), found.wavefunction, 16
        )

        def step(collectives, state, positions, weights, included):
            walkers = WeightedWalkers(found.context, positions, weights, included, np.int32(9))
            state = state._replace(optimizer=optimizer.deal(collectives, state.optimizer)) if holds else state
            proposed = optimizer.update(collectives, state.optimizer, state.parameters, walkers, 0.05)
            parameters, kept, *_ = guarded(state, proposed, 9)
            return State(
                parameters, optimizer.collect(collectives, kept) if holds else kept, None, None, None
            )

        holds, compiled, rng = optimizer.holds, on_shards(step, shards), np.random.default_rng(0)
        state = State(found.parameters, optimizer.init(found.parameters), None, None, None)
        for turn in range(4):
            walkers = batch(found, rng)
            if spoilt and turn == 2:
                state = compiled(state, walkers.positions * np.nan, *walkers[2:4])
                state = compiled(state, walkers.positions / 2, walkers.weights * np.nan, walkers.included)
            state = compiled(state, *walkers[1:4])
        return state.parameters, state.optimizer.average

    return take


@pytest.fixture
def all_dealt(monkeypatch):
    """Calling it makes small layers count as large ones."""

    def apply():
        monkeypatch.setattr(stacks, "_LARGE_SIDE", 10)
        monkeypatch.setattr(curvature, "_LEAST_FOLDED_SIDE", 3)
        monkeypatch.setattr(dealing, "_LEAST_GROUP_FLOPS", 3000)

    return apply


def assert_same(found, expected):
    jax.tree.map(
        partial(np.testing.assert_allclose, rtol=1e-11, atol=1e-11, equal_nan=False), found, expected
    )


def test_neither_stacking_nor_grouping_changes_the_update(updates, monkeypatch):
    expected = updates()
    monkeypatch.setattr(stacks, "_MOST_WASTED_FLOPS", -1)
    monkeypatch.setattr(dealing, "_LEAST_GROUP_FLOPS", 1)
    assert_same(updates(), expected)


@pytest.mark.parametrize(("shards", "period"), [(11, 1), (2, 3)])
def test_neither_holding_nor_columns_nor_triangles_nor_a_failed_step_change_the_update(
    updates, all_dealt, shards, period
):
    expected = updates(inverse_period=period)
    all_dealt()
    assert_same(updates(shards, spoilt=True, inverse_period=period), expected)


def test_a_shard_that_has_skipped_alone_makes_the_same_calls_as_the_others(all_dealt):
    all_dealt()
    found = trial("Li", "ansatz.layers=2", walkers=11)
    optimizer = build_optimizer(OptimizerSettings(input_period=3), found.wavefunction, 16)

    def measured(collectives, state, positions, weights, included):
        state = state._replace(updates=state.updates - (collectives.index == 1))
        walkers = WeightedWalkers(found.context, positions, weights, included, np.int32(9))
        return optimizer.statistics(collectives, state, found.parameters, walkers).large

    compiled, walkers = on_shards(measured, 2), batch(found, np.random.default_rng(0))
    for updates, is_due in ((7, True), (8, False)):
        sums = compiled(optimizer.init(found.parameters)._replace(updates=np.int32(updates)), *walkers[1:4])
        assert {part.any() for part in jax.tree.leaves(sums)} == {is_due}


def test_a_checkpoint_holds_the_factors_whatever_the_inverse_period(tmp_path):
    def stored(period):
        job = ["train.steps=1", "evaluate.steps=0", "run.precision=float64", "-o", tmp_path / period]
        qmc("run", "He", *TINY_RUN, f"optimizer.inverse_period={period}", *job)
        return arrays(tmp_path / period / result(tmp_path / period)["checkpoint"])

    found = stored("1")
    assert_same(found, stored("2"))
    assert all(array.any() for name, array in found.items() if name.startswith("optimizer/inverted/"))
