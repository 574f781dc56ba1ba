"""KFAC's solves in stacks and groups, and dealt out among real shards."""

import json
from functools import partial

import jax
import numpy as np
import pytest
from processes import ROOT, TINY_RUN, arrays, assert_same_energies, python, qmc, result
from systems import trial
from test_kfac import batch

from qmc_mpi.ansatz.layers import DenseShape
from qmc_mpi.config.settings import OptimizerSettings
from qmc_mpi.optimizers import build_optimizer, dealing, stacks
from qmc_mpi.parallel.collectives import Collectives

# Wide enough for two groups of solves.
WIDE_JOB = [
    "He",
    "ansatz={layers: 3, width: 128, pair_width: 2, determinants: 1}",
    "sampler={walkers: 11, moves: 2, burn_in: 0}",
    "pretrain.steps=0",
    "train.steps=3",
    "evaluate.steps=0",
    "run.precision=float64",
]


def test_dealt_solves_give_the_serial_run_with_one_more_call(tmp_path):
    launches = {"serial": (None, []), "mpi": (3, []), "pmap": (None, ["run.local_devices=2"])}
    for name, (ranks, overrides) in launches.items():
        folder = tmp_path / name
        folder.mkdir()
        words = ["run", *WIDE_JOB, *overrides, "-o", folder / "run"]
        python(ROOT / "tests/scripts/observed.py", folder, *words, ranks=ranks)
    serial = tmp_path / "serial/run"
    expected = arrays(serial / result(serial)["checkpoint"])
    for name in ("mpi", "pmap"):
        assert_same_energies(tmp_path / name / "run", serial, tables=["train.csv"])
        found = arrays(tmp_path / name / "run" / result(serial)["checkpoint"])
        assert found.keys() == expected.keys()
        for key in found:
            np.testing.assert_allclose(found[key], expected[key], rtol=1e-7, atol=1e-8, err_msg=key)
        assert len({path.read_bytes() for path in (tmp_path / name).glob("parameters-*.npy")}) == 1
    calls = json.loads((tmp_path / "mpi/rank-2.json").read_text())["mpi_calls"]
    assert calls == [["mpi_allgather_ffi", False], *[["mpi_allreduce_ffi", False]] * 2]


def test_groups_hold_every_layer_once_and_are_dealt_evenly():
    layers = [
        DenseShape(str(n), (4,), side, 256, True) for n, side in enumerate([832] * 3 + [256] * 6 + [4] * 5)
    ]
    groups = dealing.solve_groups(layers)
    assert sorted(layer.name for group in groups for layer in group) == sorted(layer.name for layer in layers)
    flops = np.array([dealing.group_flops(group) for group in groups])
    for shards in (2, 4):
        assert np.bincount(dealing.owners(groups, shards), flops).max() < 1.25 * flops.sum() / shards
    assert len(set(dealing.owners(groups, 1024))) == len(groups) > 4


@pytest.fixture(scope="module")
def updates():
    """Two steps from the same start, with an inverse period for each."""
    found = trial("Li", "ansatz.layers=2", walkers=11)

    def take(periods, spoil=lambda state: state):
        parameters, state, rng = found.parameters, None, np.random.default_rng(0)
        for period in periods:
            optimizer = build_optimizer(OptimizerSettings(inverse_period=period), found.wavefunction, 16)
            state = spoil(optimizer.init(parameters)) if state is None else state
            update = jax.jit(partial(optimizer.update, Collectives()))
            parameters, state = update(state, parameters, batch(found, rng), 0.05)
        return parameters

    return take, take([1, 1])


def assert_same(found, expected):
    jax.tree.map(partial(np.testing.assert_allclose, rtol=0, atol=1e-11), found, expected)


def test_neither_stacking_nor_grouping_changes_the_update(updates, monkeypatch):
    take, expected = updates
    monkeypatch.setattr(stacks, "_MOST_WASTED_FLOPS", -1)
    monkeypatch.setattr(dealing, "_LEAST_GROUP_FLOPS", 1)
    assert_same(take([1, 1]), expected)


def test_a_longer_inverse_period_never_uses_factors_that_were_not_kept_up(updates):
    take, expected = updates

    def with_stale_factors(state):
        return state._replace(inverted=jax.tree.map(np.ones_like, state.inverted))

    assert_same(take([1, 5], with_stale_factors), expected)


def test_a_checkpoint_holds_the_factors_whatever_the_inverse_period(tmp_path):
    def stored(period):
        job = ["train.steps=1", "evaluate.steps=0", "run.precision=float64", "-o", tmp_path / period]
        qmc("run", "He", *TINY_RUN, f"optimizer.inverse_period={period}", *job)
        return arrays(tmp_path / period / result(tmp_path / period)["checkpoint"])

    found = stored("1")
    assert_same(found, stored("2"))
    assert all(array.any() for name, array in found.items() if name.startswith("optimizer/inverted/"))
    assert "optimizer/has_inverted" not in found
