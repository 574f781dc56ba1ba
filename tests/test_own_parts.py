"""Scripts that bring a network or an optimizer: their mistakes are refused, and the commands take them."""

import json
import shutil

import pytest
from processes import ROOT, contents, messages, python, refusal, result

SCRIPT = ROOT / "tests/scripts/mistaken.py"
JOB = [
    "Li",
    "sampler={walkers: 8, moves: 1, burn_in: 0}",
    "pretrain.steps=0",
    "train.steps=2",
    "evaluate.steps=0",
]


def complaint(mistake, *arguments, **options):
    done = python(SCRIPT, mistake, *arguments, status=2, **options)
    assert "Traceback" not in done.stderr
    (message,) = messages(done)
    return message


@pytest.mark.parametrize(
    ("mistake", "ranks", "cause"),
    [
        ("numbered electrons", None, "not antisymmetric"),
        ("bosons", None, "not antisymmetric"),
        ("not linear", None, "forward Laplacian of the script's network is wrong"),
        ("plain jnp", None, "set run.laplacian=loop"),
        ("own distance", None, "no finite Laplacian"),
        ("same name", None, "the name 'hidden' twice"),
        ("no orbitals", None, "(3, determinants, 3)"),
        ("no sign", None, "two real scalars"),
        ("class", None, "pass an instance"),
        ("early JAX", 2, "started JAX before main"),
        ("edited on one rank", 2, "differs between ranks 0 and 1"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(mistake, ranks, cause, tmp_path):
    assert cause in complaint(mistake, "run", *JOB, "-o", tmp_path / "run", ranks=ranks)
    assert not contents(tmp_path)


def test_an_optimizer_that_needs_the_loss_is_refused(tmp_path):
    assert "no line search" in complaint("line search", "run", *JOB, "-o", tmp_path)


def test_a_stored_run_needs_the_same_network_again(tmp_path):
    directory = tmp_path / "run"
    python(SCRIPT, "none", "run", *JOB, "-o", directory)
    before = contents(directory)
    assert "python SCRIPT.py" in refusal("-m", "qmc_mpi", "evaluate", directory, "evaluate.steps=2")
    assert "it gives other values" in complaint("edited", "resume", directory, "train.steps=3")
    start = [f"run.start_from={directory}", "-o", tmp_path / "next"]
    assert "it has other parameters" in complaint("widened", "run", *JOB, *start)
    assert contents(directory) == before
    python(SCRIPT, "none", "evaluate", directory, "evaluate.steps=2", "run.precision=float64")
    assert result(directory)["samples"] == 16


@pytest.mark.parametrize(
    ("script", "names", "parameters"),
    [
        ("own_network", ("custom", "kfac"), 9_216),
        ("plain_function", ("function", "spring"), 677),
        ("own_optimizer", ("ferminet", "optax"), 32_352),
    ],
)
def test_the_examples_take_inspect(script, names, parameters):
    found = json.loads(
        python(ROOT / f"examples/{script}.py", "inspect", ROOT / "examples/h2.yaml", "--json").stdout
    )
    assert tuple(found["config"][section]["name"] for section in ("ansatz", "optimizer")) == names
    assert found["parameters"] == parameters


def test_a_job_script_starts_the_users_script(tmp_path):
    shutil.copy(ROOT / "examples/own_network.py", tmp_path / "my network.py")
    done = python("my network.py", "batch", "He", "--scheduler", "slurm", cwd=tmp_path)
    assert done.stdout.splitlines()[-1].endswith(f" '{tmp_path}/my network.py' run He")


def test_a_named_network_beside_the_scripts_own_is_refused():
    assert "ansatz.name is lapnet" in refusal(SCRIPT, "none", "inspect", "He", "ansatz.name=lapnet")
