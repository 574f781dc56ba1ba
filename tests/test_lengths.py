"""Runs whose numbers of steps follow from a budget of time, or from a wanted error bar."""

import shutil

import numpy as np
import pytest
from processes import TINY_RUN, columns, messages, qmc, result

from qmc_mpi.storage.run_directory import RunDirectory

UNSIZED = ["He", *TINY_RUN[:3]]


def energies(directory):
    return [columns(directory / table)["energy"] for table in ("train.csv", "evaluate.csv")]


def test_a_budget_saves_its_choice_so_that_the_run_repeats(tmp_path):
    first, again = tmp_path / "first", tmp_path / "again"
    shown = qmc("run", *UNSIZED, "run.budget=3s", "-o", first, ranks=2).stdout
    saved, found = RunDirectory(first).stored_settings(), result(first)
    assert (found["train_steps"], found["steps"]) == (saved.train.steps, saved.evaluate.steps)
    assert f"the run takes train.steps={saved.train.steps}, evaluate.steps={saved.evaluate.steps}." in shown
    assert "finished at training step" in qmc("run", *UNSIZED, "-o", first, ranks=2).stdout
    assert "Timing" not in qmc("run", first / "config.yaml", "-o", again, ranks=2).stdout
    np.testing.assert_equal(energies(again), energies(first))


def test_a_budget_that_no_run_fits_is_refused_and_leaves_no_run(tmp_path):
    done = qmc("run", *UNSIZED, "run.budget=1s", "evaluate.steps=1e6", "-o", tmp_path, status=2)
    assert "run.budget=1s is too short" in messages(done)[0]
    assert RunDirectory(tmp_path).stored_settings() is None


def test_an_evaluation_goes_on_to_its_target_and_is_the_same_at_any_length(tmp_path):
    qmc("run", "He", *TINY_RUN, "evaluate.steps=100", "-o", tmp_path / "short", ranks=2)
    target = result(tmp_path / "short")["energy_error"] / 2
    command = [
        "run",
        "He",
        *TINY_RUN,
        f"evaluate={{steps: 100, target_error: {target}}}",
        "-o",
        tmp_path / "long",
    ]
    qmc(*command, "run.checkpoint_every=125", ranks=2)
    found, (short, long) = result(tmp_path / "long"), (energies(tmp_path / x)[1] for x in ("short", "long"))
    assert found["energy_error"] <= target
    assert 100 < found["steps"] == len(long) < 100 * 100
    assert found["energy"] == pytest.approx(long.mean())
    np.testing.assert_array_equal(long[:100], short)
    assert "finished at training step" in qmc(*command, ranks=2).stdout

    measured = shutil.copytree(tmp_path / "short", tmp_path / "measured")
    qmc("evaluate", measured, "evaluate={steps: 2, target_error: 1e-9}", ranks=2)
    assert (result(measured)["steps"], "target_error" in result(measured)["warning_kinds"]) == (200, True)
