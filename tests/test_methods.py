"""What every optimizer and sampler must satisfy: one trajectory on every backend, and an exact resume."""

import json
from functools import cache
from typing import get_args

import numpy as np
import pytest
from method_cases import CASES
from processes import ROOT, arrays, columns, python, result

from qmc_mpi.config.choices import NETWORK_KEYS, OPTIMIZER_KEYS
from qmc_mpi.config.loading import load
from qmc_mpi.config.method_settings import SamplerSettings

# Ranks, and overrides.
LAUNCHES = {
    "serial": (None, []),
    "2 ranks": (2, []),
    "3 ranks": (3, []),
    "pmap": (None, ["run.backend=pmap", "run.local_devices=2"]),
}
every_case = pytest.mark.parametrize("case", CASES)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    @cache
    def launched(launch, stop_at=None):
        folder, (ranks, overrides) = tmp_path_factory.mktemp("methods"), LAUNCHES[launch]
        for stop in ([f"train.steps={stop_at}"], []) if stop_at else ([],):
            python(ROOT / "tests/scripts/methods.py", folder, *overrides, *stop, ranks=ranks)
        return folder

    return launched


def last_checkpoint(directory):
    return arrays(directory / result(directory)["checkpoint"])


def test_no_method_is_left_out(runs):
    used = [load(str(runs("serial") / case / "config.yaml")).settings for case in CASES]
    assert [each.optimizer.name for each in used] == [*CASES] == [*OPTIMIZER_KEYS]
    assert {each.ansatz.name for each in used} == NETWORK_KEYS.keys()
    samplers = get_args(SamplerSettings.model_fields["name"].annotation)
    assert {each.sampler.name for each in used if each.sampler.exchanges} == set(samplers)


@every_case
@pytest.mark.parametrize(
    ("launch", "shards"),
    [("2 ranks", 2), pytest.param("3 ranks", 3, marks=pytest.mark.accuracy), ("pmap", 2)],
)
def test_the_trajectory_equals_the_serial_one(runs, launch, shards, case):
    ours, serial = runs(launch) / case, runs("serial") / case
    assert (result(ours)["shards"], result(serial)["shards"]) == (shards, 1)
    found, expected = (columns(folder / "train.csv") for folder in (ours, serial))
    assert len(set(found["energy"])) == 6
    assert not found["skipped"].any()
    print(f"\n{case}, {launch}: {np.abs(found['energy'] - expected['energy']).max():.1e} Ha")
    for name in ("energy", "acceptance", "move_width"):
        np.testing.assert_allclose(found[name], expected[name], 0, 1e-8, False, name)
    found, expected = map(last_checkpoint, (ours, serial))
    for name in expected:
        if name.startswith(("parameters/", "walkers/")):
            np.testing.assert_allclose(found[name], expected[name], 0, 1e-8, False, name)


@every_case
def test_a_resumed_run_is_bit_identical(runs, case):
    resumed, unbroken = runs("2 ranks", stop_at=3) / case, runs("2 ranks") / case
    assert "Carrying on from training step 3" in (resumed / "run.log").read_text()
    np.testing.assert_equal(*({**columns(run / "train.csv"), "seconds": 0} for run in (resumed, unbroken)))
    np.testing.assert_equal(*map(last_checkpoint, (resumed, unbroken)))
    halfway = arrays(resumed / "checkpoints/train-0000000003.h5")
    assert any(
        (halfway[name] != value).any()
        for name, value in last_checkpoint(resumed).items()
        if "parameters/" in name
    )


def test_a_spring_step_calls_mpi_in_a_loop_only_to_repeat_a_failed_solve(runs):
    calls = json.loads((runs("2 ranks") / "spring/calls.json").read_text())
    gathers = [["mpi_allgather_ffi", is_in_loop] for is_in_loop in (False, False, False, True, True)]
    assert calls == [*gathers, ["mpi_allreduce_ffi", False]]
