"""No result is lost or stale."""

import math
import shutil

import numpy as np
import pytest
from processes import PLANTED, arrays, columns, contents, python, qmc, refusal, result


def test_evaluating_again_adds_fresh_samples_even_if_it_is_stopped(finished, tmp_path):
    first, twin = result(finished), shutil.copytree(finished, tmp_path / "twin")
    qmc("evaluate", twin, "evaluate.steps=30", ranks=2)
    python(PLANTED, "SIGUSR1@evaluate:5:0", "evaluate", finished, "evaluate.steps=30", ranks=2, status=75)
    python(PLANTED, "SIGUSR1@evaluate:9:0", "evaluate", finished, "evaluate.steps=30", ranks=2, status=75)
    # config.yaml says 10 steps, but the evaluation under way has its own settings.
    assert "Carrying on from evaluation step 10" in (shown := qmc("resume", finished, ranks=2).stdout)
    assert (finished / "evaluate.csv").read_bytes() == (twin / "evaluate.csv").read_bytes()

    second = result(finished)
    old, new = (
        columns(folder / "evaluate.csv")["energy"] for folder in (finished / "evaluations/001", finished)
    )
    assert not np.isin(new, old).any()
    assert result(finished / "evaluations/001") == first
    assert second["combined"] == {
        "energy": pytest.approx(np.concatenate([old, new]).mean()),
        "energy_error": pytest.approx(math.hypot(first["energy_error"] / 4, 3 * second["energy_error"] / 4)),
        "samples": 40 * 14,
        "evaluations": 2,
        "warning_kinds": sorted(
            {"too_short"} | {"drift"} & {*first["warning_kinds"], *second["warning_kinds"]}
        ),
    }
    assert f"All 2 evaluations of this checkpoint together: {second['combined']['energy']:.6f}" in shown


def test_chosen_checkpoints_are_kept_and_can_be_evaluated(finished):
    qmc("resume", finished, "train.steps=45", "run.keep_steps=[21]", "run.keep_every=15", ranks=2)
    assert sorted(int(path.stem[-4:]) for path in (finished / "checkpoints/kept").iterdir()) == [21, 30, 45]
    last = result(finished)
    assert last["combined"]["evaluations"] == 1, "the result of step 20 is of another wavefunction"

    qmc("evaluate", finished, "evaluate.checkpoint=21", ranks=2)
    early = result(finished)
    assert (early["checkpoint"], early["train_steps"]) == ("checkpoints/kept/train-0000000021.h5", 21)
    assert early["parameters_sha256"] != last["parameters_sha256"]
    assert early["combined"]["evaluations"] == 1
    assert "earlier_checkpoint" in early["warning_kinds"]
    assert arrays(finished / early["checkpoint"])["step"] == 21

    before = contents(finished)
    assert f"Energy: {last['energy']:.6f}" in qmc("resume", finished).stdout
    assert "30, 40, 44, 45" in refusal("-m", "qmc_mpi", "evaluate", finished, "evaluate.checkpoint=22")
    assert contents(finished) == before


def test_resume_leaves_a_stopped_evaluation_of_an_earlier_checkpoint_to_be_carried_on(finished):
    earlier = ["evaluate", finished, "evaluate.checkpoint=16"]
    python(PLANTED, "SIGUSR1@evaluate:3:0", *earlier, ranks=2, status=75)
    assert "finished at training step 20" in qmc("resume", finished).stdout
    # The burn-in lies behind it, so its length no longer matters.
    assert "Carrying on from evaluation step 4" in qmc(*earlier, "sampler.burn_in=1", ranks=2).stdout


def test_a_failed_extension_takes_no_finished_step_back_and_a_past_step_can_still_be_kept(finished):
    wild = ["optimizer={learning_rate: 1e300, norm_constraint: 1e308}", "train.steps=200"]
    done = qmc("resume", finished, *wild, "run.keep_steps=16", status=1)
    assert "train-0000000020.h5. Go on from it" in done.stderr
    (finished / "checkpoints/train-0000000016.h5").write_bytes(b"cut short")
    qmc("evaluate", finished, "evaluate.checkpoint=16", ranks=2)
    assert result(finished)["checkpoint"] == "checkpoints/kept/train-0000000016.h5"
