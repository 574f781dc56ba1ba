"""The tasks of a job array never share a run, and those that have one each are left as they are."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from processes import TINY_RUN, python, result
from test_batch import batch  # noqa: F401

import qmc_mpi
from qmc_mpi.cli import main
from qmc_mpi.config.loading import load
from qmc_mpi.parallel.job_arrays import ArrayTask
from qmc_mpi.parallel.launchers import Launch
from qmc_mpi.parallel.team import IndependentTask
from qmc_mpi.reporting.runs import read_runs
from qmc_mpi.storage.array_claims import ArrayClaims
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.workflows import dmc, scan, vmc
from qmc_mpi.workflows.array_tasks import own_run

SCHEDULERS = {
    "Slurm": {"SLURM_ARRAY_TASK_ID": "{index}", "SLURM_ARRAY_JOB_ID": "{array}"},
    "PBS": {"PBS_ARRAY_INDEX": "{index}", "PBS_JOBID": "{array}[{index}].server"},
    "Torque": {"PBS_ARRAYID": "{index}", "PBS_JOBID": "{array}[{index}].server"},
    "LSF": {"LSB_JOBINDEX": "{index}", "LSB_JOBID": "{array}"},
    "Grid Engine": {"SGE_TASK_ID": "{index}", "JOB_ID": "{array}"},
}
TWO_TASKS = """
import os, sys, qmc_mpi
for index in "010":
    os.environ |= {"SLURM_ARRAY_TASK_ID": index, "SLURM_ARRAY_JOB_ID": "7"}
    found = qmc_mpi.run("H", qmc_mpi.make_settings("job.yaml"), "runs")
    assert qmc_mpi.load_result("runs").energy == found.energy
    print("found", found.energy)
"""


@pytest.fixture
def task(monkeypatch, tmp_path):
    """Gives a command as an array's task, with jobs that only store their settings. Returns what it ran."""
    monkeypatch.chdir(tmp_path)
    ran = SimpleNamespace()

    def job(team, calculation, directory, **options):
        directory.create(calculation.settings)
        ran.place, ran.run = (str(directory.path), calculation.settings.run.seed), calculation.settings.run

    for module, name in ((vmc, "run"), (vmc, "evaluate_again"), (scan, "run_scan"), (dmc, "run_dmc")):
        monkeypatch.setattr(module, name, job)

    def give(index, words, *, array=7, scheduler="Slurm", status=0, **variables):
        with monkeypatch.context() as patch:
            for name, value in (SCHEDULERS[scheduler] | variables).items():
                patch.setenv(name, value.format(index=index, array=array))
            assert main(words.split()) == status
        return ran.place

    give.ran = ran
    return give


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_tasks_with_one_command_get_their_own_directory_and_seed(task, scheduler):
    places = [task(index, "run He run.seed=10", scheduler=scheduler) for index in (2, 1, 3)]
    assert places == [("runs/He", 10), ("runs/He/task-1", 11), ("runs/He/task-3", 13)]


def test_a_task_that_is_requeued_or_submitted_again_finds_its_own_run(task):
    places = {index: task(index, "run He -o r") for index in (2, 0, 1)}
    assert sorted(seed for _, seed in places.values()) == [0, 1, 2]
    for array, command in enumerate(["run He -o r", "run He -o r", "resume r", "evaluate r", "dmc r"], 7):
        assert {index: task(index, command, array=array) for index in (1, 0, 2)} == places
    assert task(5, "run He -o r", array=20) == ("r/task-5", 5)
    task(1, "run He -o next run.start_from=r", array=21)
    assert task.ran.run.start_from == os.path.realpath("r/task-1")


def test_own_directories_and_own_seeds_stay_as_they_are(task):
    for array, names in enumerate((["H", "He"], ["Li", "H", "He"])):
        for index, name in enumerate(names):
            assert task(index, f"run {name}", array=array) == (f"runs/{name}", 0)
            assert task(index, f"run He -o {name} run.seed=4", array=array) == (name, 4)
    assert [task(index, f"run He -o r run.seed={9 - index}") for index in (0, 1)] == [
        ("r", 9),
        ("r/task-1", 8),
    ]


def test_the_one_task_that_started_keeps_its_run_when_the_rest_follow_in_another_array(task):
    assert task(0, "run He -o r") == ("r", 0)
    assert task(1, "run He -o r", array=8) == ("r/task-1", 1)


@pytest.mark.parametrize(("scheduler", "index"), [("LSF", 0), ("Grid Engine", "undefined")])
def test_a_job_that_is_no_array_leaves_no_claim(task, scheduler, index):
    assert task(index, "run He -o r", scheduler=scheduler) == ("r", 0)
    assert os.listdir("r") == ["config.yaml"]


def test_a_stored_run_is_carried_on_by_any_task_that_resumes_it_and_by_one_that_runs_it(task):
    assert main(["run", "He", "-o", "r"]) == 0
    assert [task(index, "resume r") for index in (1, 2)] == [("r", 0)] * 2
    assert [task(index, "run He -o r") for index in (1, 2)] == [("r", 0), ("r/task-2", 2)]


def test_scans_are_kept_apart_too(task):
    places = [task(index, "scan H2 scan.lengths=[1,2] -o s") for index in (0, 1)]
    assert places == [("s", 0), ("s/task-1", 1)]


def test_the_same_walk_is_refused_to_a_second_task(task, capsys):
    assert main(["run", "He", "-o", "r"]) == 0
    assert task(0, "dmc r") == task(0, "dmc r") == ("r", 0)
    task(1, "dmc r", status=2)
    assert "run.seed of its own" in capsys.readouterr().err
    assert task(1, "dmc r run.seed=1") == ("r", 1)


def test_the_index_can_name_the_input_and_the_directory(task):
    assert task(3, "run He -o r{task}") == ("r3", 3)
    assert task(2, "run H{task} -o r") == task(2, "resume r/task-{task}") == ("r/task-2", 0)


def test_independent_tasks_within_an_array_share_no_seed(tmp_path):
    seeds = [
        own_run(
            IndependentTask(Launch("srun", number, 2)),
            ArrayTask("7", index),
            load("He", [f"run.seed={number}"]),
            RunDirectory(tmp_path / f"task-{number}"),
        )[0].settings.run.seed
        for index in range(3)
        for number in range(2)
    ]
    assert seeds == list(range(6))


def test_tasks_that_start_together_agree(tmp_path):
    with ThreadPoolExecutor(16) as pool:
        places = list(
            pool.map(lambda index: ArrayClaims(tmp_path, ArrayTask("7", index)).take(0, 1), range(32))
        )
    paths, seeds = zip(*places, strict=True)
    assert (len(set(paths)), paths.count(tmp_path), sorted(seeds)) == (32, 1, list(range(32)))


@pytest.mark.parametrize(
    ("scheduler", "directive"), [("slurm", "--array=2-3"), ("pbs", "-J 2-3"), ("lsf", '-J "n[2-3]"')]
)
def test_batch_checks_an_arrays_first_input(batch, scheduler, directive):  # noqa: F811
    Path("p2.xyz").write_text("1\n\nHe 0 0 0\n")
    assert "p{task}.xyz" in batch("p{task}.xyz", f"--scheduler={scheduler}", f"--directive={directive}")


def test_real_tasks_give_energies_of_their_own_and_one_report(tmp_path):
    settings = load("H", [*TINY_RUN, "train.steps=0", "optimizer.name=adam"]).settings
    (tmp_path / "job.yaml").write_text(settings.model_dump_json(exclude={"molecule"}))
    lines = python("-c", TWO_TASKS, cwd=tmp_path).stdout.splitlines()
    energies = [float(line.split()[1]) for line in lines if line.startswith("found")]
    first, second = (qmc_mpi.load_result(tmp_path / name).energy for name in ("runs", "runs/task-1"))
    assert energies == [first, second, first]
    assert first != second
    assert result(tmp_path / "runs/task-1")["seed"] == 1
    assert [run.name for run in read_runs([str(tmp_path / "runs")])] == ["runs", "task-1"]
