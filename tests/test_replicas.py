"""Shards that round differently stay together. Those that truly part stop the job, with its work saved."""

import json
from typing import Any, NamedTuple

import jax
import numpy as np
import pytest
from processes import ROOT, arrays, assert_same_energies, columns, messages, python, qmc, result

from qmc_mpi.optimizers.spring import SpringState
from qmc_mpi.parallel.backend import Backend
from qmc_mpi.parallel.team import Team
from qmc_mpi.stages import replicas
from qmc_mpi.steps.system import State

JOB = [
    "He",
    "ansatz={layers: 1, width: 4, determinants: 1}",
    "sampler={walkers: 11, moves: 2, burn_in: 0}",
    "pretrain={steps: 4, basis: sto-3g}",
    "train.steps=12",
    "evaluate.steps=3",
    "run={precision: float64, checkpoint_every: 5}",
]
DMC = ["dmc={time_step: 0.01, steps: 20, equilibration: 2}"]


class Outcome(NamedTuple):
    statuses: set[int]
    hashes: list[str]  # by shard


def disturbed(folder, jobs, **options):
    """The outcomes by the jobs' names, and the program's messages."""
    done = python(
        ROOT / "tests/scripts/replicas.py", folder, json.dumps([*jobs.values()], default=str), **options
    )
    by_job = zip(*(json.loads(path.read_text()) for path in sorted(folder.glob("rank-*.json"))), strict=True)
    outcomes = [
        Outcome({seen["status"] for seen in ranks}, [x for seen in ranks for x in seen.get("hashes", ())])
        for ranks in by_job
    ]
    return dict(zip(jobs, outcomes, strict=True)), messages(done)


@pytest.fixture(scope="module")
def three_ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("replicas")
    noisy, parted = (["run", *JOB, "-o", folder / name] for name in ("noisy", "parted"))
    jobs = {
        "noisy": {"words": noisy, "noisy": 1, "faults": [["train", 2, 2, "parameters", 1 + 5e-5]]},
        # Rank 0 itself goes wrong, between two checkpoints.
        "parted": {"words": parted, "faults": [["train", 7, 0, "parameters", 1.01]]},
        "resumed": {"words": parted},
        "noisy DMC": {"words": ["dmc", folder / "noisy", *DMC], "noisy": 2},
        "parted DMC": {"words": ["dmc", folder / "parted", *DMC], "faults": [["dmc", 8, 1, "weights", 2]]},
        "resumed DMC": {"words": ["resume", folder / "parted"]},
    }
    return folder, *disturbed(folder, jobs, ranks=3)


@pytest.mark.parametrize("job", ["noisy", "resumed", "noisy DMC", "resumed DMC"])
def test_a_job_ends_with_equal_replicas(three_ranks, job):
    statuses, hashes = three_ranks[1][job]
    assert (statuses, len(hashes), len(set(hashes))) == ({0}, 3, 1)


def test_a_divergence_stops_every_rank_at_once_with_one_message(three_ranks):
    _, outcomes, (training, dmc) = three_ranks
    assert outcomes["parted"].statuses == outcomes["parted DMC"].statuses == {1}
    assert "in 'parameters', shard 0 is off by 0.01 of shard 1's" in training
    assert "up to training step 7 is saved" in training
    assert "in 'weights', shard 1 is off" in dmc
    assert "up to DMC step 8 is saved" in dmc


def test_neither_a_drift_nor_a_divergence_leaves_a_trace_in_the_energies(three_ranks):
    """The two runs were disturbed at other steps and on other ranks."""
    noisy, parted = three_ranks[0] / "noisy", three_ranks[0] / "parted"
    assert columns(parted / "train.csv")["step"].tolist() == list(range(1, 13))
    assert_same_energies(parted, noisy)
    assert result(parted)["dmc"]["energy"] == pytest.approx(result(noisy)["dmc"]["energy"], abs=1e-8)


def test_pmap_mends_its_devices_and_keeps_the_sound_one_of_two(tmp_path):
    words = [
        "run",
        *JOB,
        "pretrain.steps=0",
        "optimizer.name=adam",
        "evaluate.steps=0",
        "run.local_devices=2",
    ]
    jobs = {
        "noisy": {"words": [*words, "-o", tmp_path / "noisy"], "noisy": 1},
        # At the last step, which no other follows to find it.
        "parted": {
            "words": [*words, "-o", tmp_path / "parted"],
            "faults": [["train", 12, 0, "parameters", 3]],
        },
    }
    outcomes, (message,) = disturbed(tmp_path, jobs)
    assert [(each.statuses, len(each.hashes), len(set(each.hashes))) for each in outcomes.values()] == [
        ({0}, 2, 1),
        ({1}, 2, 1),
    ]
    assert "Shard 1's were kept" in message
    found, expected = (arrays(tmp_path / name / "checkpoints/train-0000000012.h5") for name in jobs)
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-9, atol=1e-12, err_msg=name)


class Shards(Backend):
    """Of one process, with these copies of the state."""

    def __init__(self, states):
        self.team, self.shards, self._states = Team(), len(states), states

    def copies(self, tree: Any):
        return self._states if isinstance(tree, State) else [tree] * self.shards


def state(parameters=1.0, direction=1.0, width=0.1, raises=0):
    values = np.random.default_rng(1).standard_normal(1000)
    optimizer = SpringState({"w": direction * values}, np.int32(raises))
    return State({"w": parameters * values}, optimizer, np.float64(width), np.int32(3), np.int32(0))


def one_changed(value):
    found = state()
    found.parameters["w"][417] = value
    return found


@pytest.mark.parametrize(
    ("states", "kept", "field"),
    [
        ([state(), state(1 + 1e-5, 1.001)], 0, None),
        ([state(), state(1.01, raises=1)], 0, None),
        ([state(), state(1.001), state(1.002)], 0, "parameters"),
        ([state(), one_changed(0.9)], 0, "parameters"),
        ([one_changed(np.nan), state()], 1, "parameters"),
        ([state(), state(np.inf, raises=12)], 0, "parameters"),
        ([state(1.01), state(direction=np.nan)], 0, "optimizer"),
        ([state(direction=2), state(), state()], 1, "optimizer"),
        ([state(), state(), state(width=0.2)], 0, "move_width"),
    ],
    ids=[
        "rounding",
        "more damping",
        "all apart",
        "one number",
        "NaN",
        "infinite",
        "NaN average",
        "optimizer",
        "move width",
    ],
)
def test_which_copy_is_kept_and_whether_the_job_stops(states, kept, field):
    common, cause = replicas.common_state(Shards(states), states[0], state().parameters)
    np.testing.assert_equal(jax.tree.leaves(common), jax.tree.leaves(states[kept]))
    assert f"in '{field}'" in cause if field else cause is None


@pytest.mark.accuracy
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("optimizer", ["kfac", "spring", "adam"])
def test_a_thousand_noisy_steps_on_three_ranks_end_equal_and_resume(tmp_path, optimizer):
    run = tmp_path / "run"
    words = ["run", *JOB, "-o", run, f"optimizer.name={optimizer}", "train.steps=1000", "sampler.walkers=48"]
    words += ["sampler.burn_in=20", "pretrain.steps=50", "run={precision: float32, checkpoint_every: 500}"]
    outcomes, _ = disturbed(tmp_path, {"noisy": {"words": words, "noisy": 1}}, ranks=3, timeout=3000)
    statuses, hashes = outcomes["noisy"]
    assert (statuses, len(hashes), len(set(hashes))) == ({0}, 3, 1)
    print([line for line in (run / "run.log").read_text().splitlines() if "mended" in line][-1])
    qmc("resume", run, "train.steps=1010", ranks=3)
    assert columns(run / "train.csv")["step"].tolist() == list(range(1, 1011))
