import os
import re
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up_runs import made_up
from processes import ROOT

from qmc_mpi.cli import main
from qmc_mpi.parallel.batch.script import quoted
from qmc_mpi.parallel.mpi_library import MpiLibrary

EVERYTHING = "--nodes 2 --gpus-per-node 4 --cores 8 --memory 1.5G --time 90m --account chem-1 --partition gpu"


@pytest.fixture
def batch(capsys, tmp_path, monkeypatch):
    """Runs the command in a folder whose name a careless script would execute."""
    folder = tmp_path / "my $(touch run) 'jobs'"
    folder.mkdir()
    monkeypatch.chdir(folder)

    def run(*words, status=0):
        assert main(["batch", *words]) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return run


def fake_program(folder, name, code):
    (folder / name).write_text(f"#!/bin/sh\n{code}\n")
    (folder / name).chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"


@pytest.mark.parametrize(
    ("scheduler", "expected"),
    [
        ("slurm", ["--nodes=2", "--ntasks-per-node=4", "--gres=gpu:4", "--mem=1536M", "--time=01:30:00"]),
        ("pbs", ["-l select=2:ncpus=32:mpiprocs=4:ngpus=4:mem=1536mb", "-l walltime=01:30:00", "-A chem-1"]),
        ("lsf", ["-n 8", '-R "span[ptile=4] affinity[core(8)]"', '-gpu "num=4:j_exclusive=yes"', "-W 01:30"]),
    ],
)
def test_resources_become_directives(batch, scheduler, expected):
    script = batch(
        "LiH", "--scheduler", scheduler, *EVERYTHING.split(), "--directive=--own", "--setup", "module load x"
    )
    header, body = script.split("\n\n")
    assert {*expected, "--own"} < {line.partition(" ")[2] for line in header.splitlines()}
    assert body.splitlines()[-2] == "module load x"
    assert ("srun --mpi=pmi" if scheduler == "slurm" else "mpirun -n 8 ") in body


def test_pmap_gets_one_process_a_node_and_one_rank_no_launcher(batch):
    script = batch("LiH", "--scheduler", "slurm", "--gpus-per-node", "4", "run.backend=pmap")
    assert "--ntasks-per-node=1\n" in script
    assert "srun" not in script


def test_users_text_reaches_the_program_as_it_was_typed(batch, tmp_path):
    atoms, output = "molecule.atoms=H 0 0 0\nH 0 0 1", "-a b/$(touch x)`touch y`\n#SBATCH --qos=z"
    script = batch("H2", "--scheduler", "slurm", "--nodes", "2", atoms, f"--output={output}")
    assert not any(line.startswith("#SBATCH --qos") for line in script.splitlines())
    path = fake_program(tmp_path, "srun", 'printf "%s\\0" "$PWD" "$@"')
    done = subprocess.run(
        ["bash"], input=script, env={"PATH": path}, cwd=tmp_path, capture_output=True, text=True, timeout=20
    )
    words = done.stdout.split("\0")[:-1]
    assert words[0] == os.getcwd()
    assert words[-7:] == [sys.executable, "-m", "qmc_mpi", "run", "H2", atoms, f"--output={output}"]
    assert not [path for path in tmp_path.rglob("*") if path.name in ("run", "x", "y")]


@settings(max_examples=40)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0") | st.sampled_from("'\"\\$`\n !")))
def test_any_word_survives_the_shell_on_one_line(word):
    assert len(quoted(word).splitlines()) == 1
    echoed = subprocess.run(
        ["bash", "-c", f"printf %s {quoted(word)}"], capture_output=True, timeout=20
    ).stdout
    assert echoed == word.encode()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["He", "--account", "a\n#SBATCH --qos=z"], "--account cannot be"),
        (["He", "--partition", "gpu --exclusive"], "--partition cannot be"),
        (["He", "--directive", "a\n#SBATCH b"], "one line"),
        (["He", "--setup", "a\n#BSUB b"], "one line"),
        (["He", "--time", "12"], "--time cannot be"),
        (["He", "--memory", "64"], "with a unit"),
        (["He", "--nodes", "0"], "1 or more"),
        (["He", "--gpus-per-node", "2", "--ranks-per-node", "3"], "3 ranks a node would share 2"),
        (["He", "--nodes", "9", "sampler.walkers=8"], "fewer than the 9 ranks"),
        (["He", "run.device=gpu"], "asks for no GPU"),
        (["He", "--nodes", "2", "run.local_devices=2"], "applies to pmap"),
        (["He", "--nodes", "2", "--gpus-per-node", "4", "--ranks-per-node", "1"], "3 GPU(s) idle"),
        (["He", "-o", "/dev/null/run"], "cannot write"),
        (["He", "--bind-gpus"], "a GPU for each rank"),
        (["He", "trian.steps=1"], "Did you mean"),
        (["He", "--ranks=1,2"], "--ranks needs a bench"),
        (["bench", "He", "--ranks=1,2"], "the job has 1"),
        (["compare", "He"], "several shards"),
        (["bench", "He", "--weak"], "belong to a sweep"),
        (["bench", "He", "--step-seconds=1"], "bench keeps no run"),
        (["evaluate", "nowhere"], "holds no run"),
        ([], "needs an INPUT"),
    ],
)
def test_a_job_that_cannot_work_is_refused_before_the_queue(batch, words, cause):
    assert cause in batch(*words, "--scheduler", "slurm", status=2)


def test_other_subcommands_can_be_wrapped(batch):
    assert batch("doctor", "--scheduler", "pbs", "run.device=cpu").endswith("qmc_mpi doctor run.device=cpu\n")


@pytest.mark.parametrize(
    ("words", "passed"),
    [
        (["bench", "He", "--ranks=2,8", "--weak"], "--weak --ranks=2,8"),
        (["compare", "He", "--pairs=3"], "--pairs=3 --shards=8"),
    ],
)
def test_a_sweep_or_a_comparison_is_started_once_and_handed_the_launcher(batch, words, passed):
    last = batch(*words, "--scheduler=slurm", *EVERYTHING.split()).splitlines()[-1]
    assert last.startswith(
        f"exec {quoted(sys.executable)} -m qmc_mpi {words[0]} He {passed} --ranks-per-node=4 "
    )
    assert re.search(r"--launcher=srun --mpi=.*--nodes={nodes}.*--ntasks={ranks}", last)


def test_intel_mpi_under_srun_is_told_of_slurms_library(batch, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "qmc_mpi.parallel.batch.script.installed_mpi", lambda: MpiLibrary("Intel(R) MPI 2021")
    )
    for folder in ("bin", "lib64"):
        (tmp_path / folder).mkdir()
    (tmp_path / "lib64/libpmi2.so").touch()
    monkeypatch.setenv("PATH", fake_program(tmp_path / "bin", "srun", 'echo "$I_MPI_PMI_LIBRARY"'))

    def library(*setup):
        script = batch("doctor", "--scheduler=slurm", "--nodes=2", *setup)
        return subprocess.run(["bash"], input=script, capture_output=True, text=True, timeout=20).stdout

    assert library() == f"{tmp_path}/lib64/libpmi2.so\n"
    assert library("--setup=export I_MPI_PMI_LIBRARY=site") == "site\n"


def test_submit_hands_the_script_in_and_passes_the_answer_on(batch, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", fake_program(tmp_path, "qsub", "cat >handed-in; echo 42.server"))
    assert batch("He", "--scheduler", "pbs", "--submit") == "42.server\n"
    with open("handed-in") as file:
        assert file.read() == batch("He", "--scheduler", "pbs")
    fake_program(tmp_path, "qsub", "echo 'Unknown queue' >&2; exit 1")
    assert "qsub refused the job: Unknown queue" in batch("He", "--scheduler", "pbs", "--submit", status=2)


@pytest.mark.rig
def test_scripts_pass_shellcheck(batch, tmp_path, rig_program):
    scripts = [*ROOT.glob("examples/jobs/*.sh"), ROOT / ".ci/run", *ROOT.glob("ci/*")]
    for scheduler in ("slurm", "pbs", "lsf"):
        scripts.append(tmp_path / scheduler)
        words = ["-o", "a $b\nc", "--setup", "module load cuda", *EVERYTHING.split()]
        scripts[-1].write_text(batch("LiH", "--scheduler", scheduler, *words))
    done = subprocess.run(
        [rig_program("shellcheck"), *scripts], cwd=ROOT, capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("scheduler", "array"), [("slurm", "--array=1-6"), ("pbs", "-J 1-6"), ("lsf", '-J "my-grid[1-6]"')]
)
def test_a_campaign_becomes_a_job_array(batch, scheduler, array):
    script = batch(
        "campaign", "H", "He", "--vary", "run.seed=0..2", "-o", "my grid", "--scheduler", scheduler
    )
    assert f" {array}\n" in script
    assert script.endswith("campaign H He --vary=run.seed=0..2 '--only={task}' '--output=my grid'\n")
    assert not os.listdir()
    assert "needs a campaign" in batch("H", "--vary", "run.seed=0,1", "--scheduler", scheduler, status=2)


def test_the_job_is_named_after_its_input_and_asks_for_memory(batch):
    def asked(*words):
        script = batch(str(ROOT / "examples/water.xyz"), "--scheduler=slurm", *words)
        assert "--job-name=water\n" in script
        return sum(map(int, re.findall(r"--mem=(\d+)M", script)))

    assert (
        1000 < asked() < asked("--ranks-per-node=8") < asked("--ranks-per-node=8", "sampler.walkers=10000000")
    )
    assert asked("--memory=site") == asked("--directive=--mem-per-cpu=2G") == 0


def test_dmc_of_an_untrained_run_is_refused_unless_the_job_waits_for_another(batch, tmp_path):
    made_up(tmp_path / "run", "He", None, steps=5)
    job = ["dmc", str(tmp_path / "run"), "--scheduler=slurm"]
    assert "no checkpoint from the end of training" in batch(*job, status=2)
    assert "--dependency=afterok:7" in batch(*job, "--directive=--dependency=afterok:7")


@pytest.mark.parametrize(
    ("options", "sentence"),
    [
        (["--time=4h"], "about 3 h, which fits --time 4h"),
        (["--time=1h"], "does not fit --time 1h. It will requeue itself, for about 4 allocations"),
        (["--time=1h", "--max-restarts=1"], "Give --max-restarts 4"),
        (["--time=1h", "--scheduler=pbs"], "Hand it in 4 times"),
    ],
)
def test_a_measured_rate_says_whether_the_steps_fit(capsys, tmp_path, options, sentence):
    job = ["He", "train.steps=20000", "-o", str(tmp_path / "run"), "--scheduler=slurm", "--step-seconds=0.5"]
    assert main(["batch", *job, *options]) == 0
    assert sentence in capsys.readouterr().err
