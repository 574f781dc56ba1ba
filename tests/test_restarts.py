"""What a generated Slurm script does when its job stops, with stand-ins for Slurm's commands."""

import os
import signal
import subprocess

import pytest
from processes import wait_until
from test_batch import batch, fake_program  # noqa: F401

SAVES = 'mkdir -p "./-my run/checkpoints"; echo >"./-my run/checkpoints/train-$$.h5"; '


@pytest.fixture
def job(batch, tmp_path):  # noqa: F811
    """Runs the script with `srun` as this shell code. Returns its status, its log and Slurm's requests."""
    script, log, asked = tmp_path / "job.sh", tmp_path / "100%.log", tmp_path / "asked"
    script.write_text(batch("He", "--output=-my run", "--scheduler=slurm", "--nodes=2", "--max-restarts=3"))

    def run(srun, *, may_requeue=True, send=None, **variables):
        asked.write_text("")
        fake_program(tmp_path, "srun", srun)
        fake_program(tmp_path, "scontrol", f'echo "$@" >>{asked}; exit {int(not may_requeue)}')
        path = fake_program(
            tmp_path, "sbatch", f'echo "$QMC_MPI_RESTARTS$SLURM_RESTART_COUNT" "$@" >>{asked}'
        )
        environment = {"PATH": path, "SLURM_JOB_ID": "7"} | variables
        with (
            log.open("w") as output,
            subprocess.Popen(["bash", script], env=environment, stdout=output) as shell,
        ):
            if send:
                wait_until(lambda: "ready" in log.read_text(), 20, log.read_text)
                shell.send_signal(send)
            return shell.wait(20), log.read_text(), asked.read_text().splitlines()

    return run


@pytest.mark.parametrize("status", [0, 1, 2])
def test_a_job_that_is_done_or_has_failed_is_not_restarted(job, status):
    assert job(f"{SAVES} exit {status}") == (status, "", [])


def test_the_warning_is_passed_on_and_the_job_requeued(job):
    srun = f"trap '{SAVES} exit 75' USR1; sleep 0.2; echo ready; for i in $(seq 100); do sleep 0.1; done"
    status, log, asked = job(srun, send=signal.SIGUSR1, SLURM_RESTART_COUNT="2")
    assert (status, asked) == (0, ["requeue 7"])
    assert "restart 3 of at most 3" in log


@pytest.mark.parametrize(
    ("left", "requests"), [("config.yaml", ["requeue 7"]), ("config.yaml result.json", [])]
)
def test_a_launcher_that_reports_0_after_the_warning_is_believed_only_with_a_result(job, left, requests):
    stop = f'{SAVES} cd "./-my run"; touch {left}; exit 0'
    srun = f"trap '{stop}' USR1; sleep 0.2; echo ready; for i in $(seq 100); do sleep 0.1; done"
    status, _, asked = job(srun, send=signal.SIGUSR1)
    assert (status, asked) == (0, requests)


def test_where_requeueing_is_forbidden_a_dependent_job_gets_the_count_and_the_log(job, tmp_path):
    status, _, asked = job(f"{SAVES} exit 75", may_requeue=False, SLURM_RESTART_COUNT="1")
    options = f"--export=ALL --dependency=afterany:7 --output={tmp_path}/100%%.log"
    assert (status, asked[1]) == (0, f"2 {options} {tmp_path}/job.sh")


def test_a_task_of_an_array_restarts_itself_alone(job):
    _, _, asked = job(f"{SAVES} exit 75", may_requeue=False, SLURM_ARRAY_JOB_ID="7", SLURM_ARRAY_TASK_ID="3")
    assert asked[0] == "requeue 7_3"
    assert " --array=3 --dependency=afterany:7_3 " in asked[1]


@pytest.mark.parametrize(
    ("srun", "options", "reason"),
    [
        ("exit 75", {}, "made no progress"),
        (f"{SAVES} exit 75", {"SLURM_RESTART_COUNT": "1", "QMC_MPI_RESTARTS": "2"}, "cap of 3 restarts"),
        (f"sleep 0.2; echo ready; sleep 1; {SAVES} exit 75", {"send": signal.SIGTERM}, "Slurm is ending"),
    ],
)
def test_restarts_end_without_progress_at_the_cap_and_on_scancel(job, srun, options, reason):
    os.makedirs("-my run/checkpoints")
    open("-my run/checkpoints/train-0.h5", "w").close()
    status, log, asked = job(srun, **options)
    assert (status, asked) == (75, [])
    assert reason in log


def test_slurm_is_asked_for_a_warning_and_other_schedulers_get_a_wall_time(batch):  # noqa: F811
    header = batch("He", "--scheduler=slurm", "--time=12h").split("\n\n")[0].splitlines()
    assert {"#SBATCH --signal=B:USR1@300", "#SBATCH --requeue", "#SBATCH --open-mode=append"} < set(header)
    assert batch("He", "--scheduler=pbs", "--time=10m").endswith(" run.walltime=540s\n")
    assert "requeue" not in batch("doctor", "--scheduler=slurm")
    tasks = batch("He", "-o", "r/{task}x", "run.backend=serial", "--scheduler=slurm", "--nodes=2")
    assert "find -L ./r/*x " in tasks
