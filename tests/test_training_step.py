from functools import partial

import jax
import numpy as np
import pytest
from systems import CHUNKS, trial

from qmc_mpi.config.loading import load
from qmc_mpi.estimators.spin_hold import SpinHold
from qmc_mpi.optimizers import build_optimizer
from qmc_mpi.parallel.collectives import Collectives
from qmc_mpi.sampling.streams import Stream, stream_key
from qmc_mpi.sampling.walkers import Walkers
from qmc_mpi.steps.moving import after_moves, move_step
from qmc_mpi.steps.system import Inputs, State, System
from qmc_mpi.steps.train import guarded, train_step


@pytest.mark.parametrize("name", ["kfac", "spring"])
def test_a_non_finite_walker_counts_for_nothing_and_all_of_them_skip_the_update(name):
    found, settings = (
        trial("He", "ansatz.layers=1", walkers=9),
        load("He", [f"optimizer.name={name}"]).settings,
    )
    optimizer = build_optimizer(settings.optimizer, found.wavefunction, 16)
    state = State(
        found.parameters,
        optimizer.init(found.parameters),
        np.float64(0.3),
        np.int32(0),
        np.int32(0),
        SpinHold(),
    )
    inputs = Inputs(found.context, stream_key(0, Stream.TRAIN), np.False_)

    def compiled(count):
        system = System.of(settings, found.molecule, found.wavefunction, CHUNKS, count)
        whole = after_moves(partial(move_step, system, system.psi), partial(train_step, system, optimizer))
        step = jax.jit(partial(whole, Collectives()))
        return lambda positions: jax.device_get(
            step(state, Walkers(positions, np.zeros(count, np.int32)), inputs)
        )

    expected, _, expected_report = compiled(8)(found.positions[:8])
    nine = compiled(9)
    found.positions[8] = np.nan
    masked, _, report = nine(found.positions)
    assert (report["masked"], report["samples"], report["skipped"]) == (1, 8, 0)
    np.testing.assert_allclose(report["energy"], expected_report["energy"], rtol=1e-12)
    for name, value in expected.parameters.items():
        assert (value != found.parameters[name]).any()
        np.testing.assert_allclose(masked.parameters[name], value, atol=1e-11, equal_nan=False)

    skipped, _, report = nine(found.positions * np.nan)
    assert (report["skipped"], skipped.skipped_streak, skipped.step) == (1, 1, 1)
    jax.tree.map(np.testing.assert_array_equal, skipped[:2], state[:2])


@pytest.mark.parametrize(("slope", "kept"), [(2.0, 2.0), (np.nan, 0.0)])
def test_an_optimizers_state_may_start_as_a_plain_zero(slope, kept):
    state = State(np.ones(3), np.float64(0), None, None, None)
    parameters, total, *_ = guarded(state, (state.parameters - slope, slope * state.parameters), 1)
    assert (parameters.tolist(), total.tolist()) == ([1 - kept] * 3, [kept] * 3)
