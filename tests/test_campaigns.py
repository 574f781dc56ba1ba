"""Grids of runs, their status, and resuming a whole tree."""

import json
import shutil
import signal

import pandas as pd
import pytest
from processes import (
    STAGED_JOB,
    STORED_STEPS,
    TINY_RUN,
    assert_bit_identical,
    contents,
    messages,
    python,
    qmc,
    result,
    started,
    wait_until,
)

import qmc_mpi
from qmc_mpi.cli import main
from qmc_mpi.config.grid import members, parse_axes
from qmc_mpi.errors import InputError

CHEAP = [*TINY_RUN, "optimizer.name=adam"]


def states(folder):
    return {run.key: run.status for run in qmc_mpi.status(folder)}


def test_a_grid_has_every_combination_under_a_name_of_its_own():
    axes = parse_axes(["ansatz.name=ferminet, psiformer", "run.seed=1..2", "molecule.ecp=null,../a b.txt"])
    found = members(["in/water.xyz", "Li+"], axes, ["train.steps=5"])
    assert len(found) == 16
    assert found[0].name == "water_ansatz-ferminet_seed-1_ecp-null"
    assert found[-1] == (
        "Li+_ansatz-psiformer_seed-2_ecp-..-a-b.txt",
        "Li+",
        ["train.steps=5", 'ansatz.name="psiformer"', "run.seed=2", 'molecule.ecp="../a b.txt"'],
    )
    lengths = parse_axes(["train.steps=[5]", "evaluate.steps=6"])
    assert members(["H"], lengths, [])[0].name == "H_train.steps-5_evaluate.steps-6"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--vary=run.seed"], "no list of values"),
        (["--vary=run.seed=1,1"], "would share the directory"),
        (["--vary=run.seed=0,1", "run.seed=3"], "both varied and set"),
        (["--vary=run.seed=0", "--vary=run.seed=1"], "twice"),
        (["--vary=run.seed=0..999999999"], "the limit is 10,000"),
        (["--vary=train.steps=10,000"], "write 10000"),
        (["--vary=run.backend=mpi,pmap"], "holds for the whole job"),
        (["--vary=sampler.walker=8,16"], "Did you mean 'sampler.walkers'"),
        (["--vary=sampler.walkers=8,1"], "run H_walkers-1: sampler.walkers is 1"),
        (["absent.xyz"], "neither a file nor a preset"),
        (["run.start_from=absent"], "no whole checkpoint"),
        (["--only=2"], "from 1 to 1"),
        (["run.seed={task}"], "only in --only"),
    ],
)
def test_a_bad_grid_is_refused_before_anything_is_written(tmp_path, capsys, words, cause):
    assert main(["campaign", "H", *words, "-o", str(tmp_path / "grid")]) == 2
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_campaigns_run_is_the_run_that_the_same_settings_give_alone(unbroken, tmp_path):
    qmc("campaign", *STAGED_JOB, "--vary=run.seed=1,0", "-o", tmp_path, ranks=2)
    assert_bit_identical(tmp_path / "He_seed-0", unbroken)
    assert result(tmp_path / "He_seed-1")["energy"] != result(unbroken)["energy"]
    before = contents(tmp_path)
    assert "2 of 2 finished" in qmc("resume", tmp_path, ranks=2).stdout
    assert contents(tmp_path) == before
    grid = ["campaign", *STAGED_JOB, "--vary=run.seed=1,0", "-o", tmp_path]
    assert "It is finished" in qmc(*grid, "optimizer.learning_rate=0.5", status=2).stderr
    for word, cause in {
        "train.stepz=9": "no setting",
        "run.seed=7": "cannot change",
        "train.steps=x": "cannot be",
    }.items():
        assert cause in qmc("resume", tmp_path, word, status=2).stderr
    assert contents(tmp_path) == before

    qmc(*grid, "train.steps=21", "--only=1", ranks=2)
    assert states(tmp_path) == {"He_seed-0": "waiting", "He_seed-1": "finished"}
    qmc("resume", tmp_path, "dmc={time_step: 0.01, steps: 4, equilibration: 1}", ranks=2)
    assert [(result(x)["train_steps"], "dmc" in result(x)) for x in tmp_path.iterdir()] == [(21, True)] * 2


def test_failures_hold_up_no_other_run_and_resume_does_what_can_be_done(tmp_path):
    grid = tmp_path / "deep/down/in/a/tree"
    (tmp_path / "h.xyz").write_text("1\n\nH 0 0 0\n")
    job = [
        tmp_path / "h.xyz",
        *CHEAP,
        "train.steps=25",
        "--vary=optimizer.learning_rate=1e30,0.01",
        "--vary=run.seed=0,1",
    ]
    done = qmc("campaign", *job, "-o", grid, "--only=1", ranks=2, status=1)
    assert messages(done) == ["qmc-mpi: error: 1 of 1 runs failed:"]
    diverged, *others = sorted(
        json.loads(qmc("status", tmp_path, "--json").stdout), key=lambda x: x["status"]
    )
    assert (diverged["status"], diverged["stage"]) == ("failed", "train")
    assert diverged["cause"].startswith("20 updates in a row")
    assert [run["status"] for run in others] == ["waiting"] * 3

    # The plans need neither the input nor the place where they were made.
    (tmp_path / "h.xyz").unlink()
    grid = shutil.move(grid, tmp_path / "deep/down/in/a/moved")
    log = (grid / "h_learning_rate-1e+30_seed-0/run.log").read_text()
    assert "2 of 4 runs failed" in qmc("resume", tmp_path, ranks=2, status=1).stderr
    assert (grid / "h_learning_rate-1e+30_seed-0/run.log").read_text() == log
    qmc_mpi.report(grid, quiet=True)
    runs = pd.read_csv(grid / "report/runs.csv", index_col="key")
    assert runs.groupby("status")["optimizer.learning_rate"].agg(list).to_dict() == {
        "failed": [1e30] * 2,
        "finished": [0.01] * 2,
    }
    finished = runs[runs.status == "finished"]
    assert list(finished.ranks) == [2, 2]
    assert (finished.wall_seconds.notna() & (finished.training_seconds > 0)).all()
    (mean,) = pd.read_csv(grid / "report/seeds.csv").query("`optimizer.learning_rate` == 0.01").energy
    assert mean == pytest.approx(finished.energy.mean())

    qmc("resume", grid, "optimizer.learning_rate=0.001", ranks=2)
    assert set(states(grid).values()) == {"finished"}
    assert [result(grid / key)["energy"] for key in finished.index] == pytest.approx(list(finished.energy))


def test_running_stopped_and_killed_are_told_apart(tmp_path):
    job = ["campaign", "H", *CHEAP, "train.steps=1000000", "--vary=run.seed=0,1", "-o", tmp_path]
    table = tmp_path / "H_seed-0/train.csv"
    for ending, cause in ((signal.SIGTERM, "SIGTERM stopped the job"), (signal.SIGKILL, "killed")):
        size = table.stat().st_size if table.exists() else 0
        with started(STORED_STEPS, *job) as process:
            wait_until(lambda size=size: table.exists() and table.stat().st_size > size + 2000, 200, str)
            running, waiting = qmc_mpi.status(tmp_path)
            assert (running.status, running.provisional, waiting.status) == ("running", True, "waiting")
            assert running.energy_error > 0 < running.seconds_left
            if ending == signal.SIGKILL:
                assert "left to other jobs" in qmc(*job, "--only=1").stdout
            process.send_signal(ending)
            assert process.wait(60) == (75 if ending == signal.SIGTERM else -ending)
        stopped, waiting = qmc_mpi.status(tmp_path)
        assert (stopped.status, stopped.stage, waiting.status) == ("stopped", "train", "waiting")
        assert cause in stopped.cause
    assert "1 stopped, 1 waiting" in qmc("status", tmp_path).stdout


def test_a_run_that_cannot_start_has_failed_and_starts_once_it_can(tmp_path):
    job = ["campaign", "H", *CHEAP, f"run.start_from={tmp_path / 'grid/first'}", "-o", tmp_path / "grid"]
    qmc(*job, status=1)
    (run,) = qmc_mpi.status(tmp_path)
    assert run.status == "failed"
    assert "no whole checkpoint" in run.cause
    qmc("run", "H", *CHEAP, "-o", tmp_path / "grid/first")
    qmc("resume", tmp_path)
    assert states(tmp_path) == {"grid/first": "finished", "grid/H": "finished"}


def test_independent_tasks_share_a_campaign_out(tmp_path):
    python(
        STORED_STEPS,
        "campaign",
        "H",
        *CHEAP,
        "run.backend=serial",
        "--vary=run.seed=0..3",
        "-o",
        tmp_path,
        ranks=2,
    )
    assert [(result(path)["seed"], result(path)["ranks"]) for path in sorted(tmp_path.iterdir())] == [
        (n, 1) for n in range(4)
    ]
    assert [path.read_text().count("Energy:") for path in tmp_path.glob("*/run.log")] == [1] * 4


def test_a_damaged_run_hides_no_other_and_a_loop_of_links_is_followed_once(finished):
    folder = finished.parent
    (folder / "loop").symlink_to(folder)
    broken = shutil.copytree(finished, folder / "broken")
    (broken / "config.yaml").write_text((broken / "config.yaml").read_text() + "train: [")
    assert states(folder) == {"broken": "failed", "moved run": "finished"}
    assert "broken/config.yaml no longer loads" in qmc("resume", folder, status=1).stderr
    qmc_mpi.report(folder, quiet=True)
    assert list(pd.read_csv(folder / "report/runs.csv").status) == ["finished", "failed"]
    with pytest.raises(InputError, match="holds no run"):
        qmc_mpi.status(finished / "checkpoints")
