"""Carrying on with other ranks, lengths and settings, and starting from another run."""

import shutil

import numpy as np
import pytest
from processes import (
    PLANTED,
    STAGED_JOB,
    arrays,
    assert_bit_identical,
    assert_same_energies,
    columns,
    contents,
    python,
    qmc,
    refusal,
    result,
)

from qmc_mpi.sampling.walkers import Walkers, moved_with_nuclei


@pytest.fixture(scope="module")
def halfway(tmp_path_factory, unbroken):
    """STAGED_JOB, finished at training step 10 of the unbroken run's 20."""
    directory = tmp_path_factory.mktemp("halfway")
    qmc("run", *STAGED_JOB, "train.steps=10", "-o", directory, ranks=2)
    return directory


def test_an_extended_run_is_the_unbroken_one_and_keeps_its_earlier_result(halfway, unbroken, tmp_path):
    directory = shutil.copytree(halfway, tmp_path / "elsewhere")
    (tmp_path / "link").symlink_to(directory)
    python(PLANTED, "SIGUSR1@train:12:0", "resume", tmp_path / "link", "train.steps=900", ranks=2, status=75)
    assert not (directory / "result.json").exists()
    # Shortened again, by the first command with another length.
    qmc("run", *STAGED_JOB, "run.keep_last=2", "-o", tmp_path / "link", ranks=2)
    assert_bit_identical(directory, unbroken)
    earlier = directory / "evaluations/001"
    assert (earlier / "evaluate.csv").read_bytes() == (halfway / "evaluate.csv").read_bytes()
    assert result(earlier) == result(halfway)
    # The last two, and the one that the earlier result measured.
    assert [int(path.stem[-4:]) for path in sorted((directory / "checkpoints").iterdir())] == [10, 16, 20]


@pytest.mark.parametrize(
    ("ranks", "overrides"),
    [(None, []), (3, []), (None, ["run.local_devices=2"])],
    ids=["serial", "3", "pmap"],
)
def test_the_next_ten_steps_agree_on_another_backend(halfway, unbroken, tmp_path, ranks, overrides):
    directory = shutil.copytree(halfway, tmp_path / "run")
    qmc("resume", directory, "train.steps=20", "evaluate.steps=0", *overrides, ranks=ranks)
    assert result(directory)["shards"] == (ranks or 1 + len(overrides))
    assert_same_energies(directory, unbroken, ["train.csv"])
    print(
        f"\n{np.ptp([columns(run / 'train.csv')['energy'] for run in (directory, unbroken)], 0).max():.1e} Ha"
    )


def test_walkers_and_learning_rate_change_and_the_added_walkers_burn_in_resumably(halfway, tmp_path):
    changes = ["train.steps=14", "sampler.walkers=14", "optimizer.learning_rate=0.01"]
    whole, broken = (shutil.copytree(halfway, tmp_path / name) for name in ("whole", "broken"))
    qmc("resume", whole, *changes, ranks=2)
    table = columns(whole / "train.csv")
    assert list(table["samples"]) == [11] * 10 + [14] * 4
    np.testing.assert_allclose(table["learning_rate"] * (1 + np.arange(14) / 1e4), [0.05] * 10 + [0.01] * 4)
    assert result(whole)["history"] == [
        "After train step 10, sampler.walkers changed from 11 to 14.",
        "After train step 10, optimizer.learning_rate changed from 0.05 to 0.01.",
    ]
    parted = arrays(whole / "checkpoints/train-0000000010.h5")["walkers/positions"]
    assert len(np.unique(parted, axis=0)) == 14

    done = python(PLANTED, "SIGUSR1@added_walkers:1:1", "resume", broken, *changes, ranks=2, status=75)
    assert "step 2 of the added walkers' burn-in" in done.stderr
    qmc("resume", broken, ranks=2)
    assert_bit_identical(broken, whole)


def test_a_run_shortened_below_its_step_ends_there(finished):
    python(PLANTED, "SIGUSR1@train:22:0", "resume", finished, "train.steps=50", ranks=2, status=75)
    done = qmc("resume", finished, "train.steps=5", ranks=2)
    assert "train.steps is 5, but training is at step 23" in done.stdout
    assert result(finished)["train_steps"] == len(columns(finished / "train.csv")["step"]) == 23
    assert "finished at training step 23" in qmc("resume", finished).stdout


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["molecule.preset=H2"], "molecule.atoms differs"),
        (["molecule.multiplicity=3"], "molecule.multiplicity is 1 there, not 3"),
        (["ansatz.width=8", "train.steps=30"], "ansatz.width is 4 there, not 8"),
        (["optimizer.name=adam", "optimizer.inverse_period=1"], "optimizer.name is kfac there"),
        (["optimizer.learning_rate=0.01"], "It is finished, at training step 20: raise train.steps"),
        (["evaluate.checkpoint=16"], "applies to 'qmc-mpi evaluate' alone"),
    ],
)
def test_a_change_that_cannot_work_is_refused_by_name(finished, overrides, cause):
    before = contents(finished)
    assert cause in refusal("-m", "qmc_mpi", "resume", finished, *overrides)
    assert contents(finished) == before


def test_a_new_run_starts_from_anothers_parameters_with_moved_nuclei(tmp_path):
    job = ["H2", *STAGED_JOB[1:], "optimizer={name: adam, inverse_period: 1}", "evaluate.steps=0"]
    first, second = tmp_path / "first", tmp_path / "second"
    qmc("run", *job, "train.steps=2", "-o", first)
    before = contents(first)
    stretched = [*job, "molecule.atoms=H 0 0 0; H 0 0 3", "train.steps=0", "run.start_from=first"]
    done = qmc("run", *stretched, "-o", second, cwd=tmp_path)
    assert contents(first) == before
    assert not (second / "pretrain.csv").exists()
    assert "burn-in 6/6" in done.stdout
    old, new = (arrays(run / result(run)["checkpoint"]) for run in (first, second))
    assert result(second)["parameters_sha256"] == result(first)["parameters_sha256"]
    np.testing.assert_array_equal(new["parameters/single_0/weight"], old["parameters/single_0/weight"])
    assert (
        old["optimizer/0/count"],
        new["optimizer/0/count"],
    ) == (2, 0)
    assert result(second)["hf_energy"] > result(first)["hf_energy"] + 0.1
    assert str(first) in result(second)["history"][0]

    # Each of two runs now names the other, and the first is gone: only one checkpoint is ever read.
    shutil.rmtree(first)
    qmc("run", *job, "train.steps=0", f"run.start_from={second}", "-o", first)
    qmc("resume", second, "train.steps=2")
    assert result(second)["train_steps"] == 2


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["molecule.preset=Li+"], "other elements, or another order of them (He there, not Li)"),
        (["molecule.multiplicity=3"], "other spin counts (1 up and 1 down there, not 2 and 0"),
        (["ansatz.layers=2"], "another network (ansatz.layers is 1 there, not 2)"),
        (["run.start_from=new"], "no whole checkpoint from training"),
    ],
)
def test_a_start_that_does_not_fit_is_refused_by_name(unbroken, tmp_path, overrides, cause):
    arguments = ["run", *STAGED_JOB, f"run.start_from={unbroken}", *overrides, "-o", "new"]
    assert cause in refusal("-m", "qmc_mpi", *arguments, cwd=tmp_path)
    assert not any(tmp_path.iterdir())


def test_electrons_follow_their_nearest_nucleus():
    walkers = Walkers(np.array([[[0, 0.1, -0.6], [0.2, 0, 0.9]]], np.float32), np.array([7], np.int32))
    moved = moved_with_nuclei(
        walkers, np.array([[0, 0, -0.7], [0, 0, 0.7]]), np.array([[-3, 0, 0], [3, 0, 0]])
    )
    np.testing.assert_allclose(moved.positions, [[[-3, 0.1, 0.1], [3.2, 0, 0.2]]], atol=1e-6)
    assert moved.positions.dtype == np.float32
