"""What only a real card can show, the most valuable first. ci/gpu runs each test as a part of that name."""

import json
import os
import shutil
import time
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from processes import CHEMISTRY_JOB, PROGRAMS, ROOT, SMALL_NETWORK, columns, python, qmc, result

pytestmark = pytest.mark.gpu

REHEARSAL = "QMC_REHEARSE_GPU_CHECKS" in os.environ
DEVICE = "cpu" if REHEARSAL else "gpu"
PLACES = os.pathsep.join([str(PROGRAMS), os.environ["PATH"]])
MPIRUN = find_spec("mpi4jax") and (
    os.environ.get("MPIRUN") or shutil.which("mpirun", path=PLACES) or shutil.which("mpiexec", path=PLACES)
)
PRETRAINING = (20 if REHEARSAL else 200) if find_spec("pyscf") else 0
UNTRAINED = ["pretrain.steps=0", "evaluate.steps=0"]
FLOAT64 = [
    *SMALL_NETWORK,
    *UNTRAINED,
    "sampler={walkers: 65, burn_in: 5}",
    "train.steps=5",
    "run.precision=float64",
]
# A rehearsal takes a smaller job.
FULL_SIZE = ["LiH", *SMALL_NETWORK, "sampler.walkers=16"] if REHEARSAL else ["N2", "sampler.walkers=4096"]


def on_device(*arguments, ranks=None, program=("-m", "qmc_mpi")):
    environment = {"JAX_PLATFORMS": None, "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES")}
    environment |= dict.fromkeys(("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"), "1")
    launcher = [MPIRUN, "-n", ranks] if ranks and MPIRUN else []
    return python(*program, *arguments, f"run.device={DEVICE}", environment=environment, launcher=launcher)


def train(directory, *overrides, **options):
    on_device("run", ROOT / "examples/lih.yaml", "-o", directory, *overrides, **options)
    assert result(directory)["device"] == DEVICE
    return columns(directory / "train.csv")


def train_on_cpu(directory, *overrides):
    qmc("run", ROOT / "examples/lih.yaml", "-o", directory, *overrides, "run.device=cpu")
    return columns(directory / "train.csv")


def bench(*words):
    job = [*FULL_SIZE, "recipe=production", "sampler.burn_in=2", "run.backend=serial"]
    found = json.loads(on_device("bench", *job, "--steps=10", "--json", *words).stdout)
    assert (found["device"], found["warnings"]) == (DEVICE, [])
    return found


@pytest.fixture
def found(request):
    """A part's findings. They join the report even if it fails, and replace only its own earlier ones."""
    path, name = Path(os.environ.get("QMC_GPU_REPORT", "gpu-report.json")), request.node.name[len("test_") :]
    fields, began, failures = {}, time.monotonic(), request.session.testsfailed
    yield fields
    fields |= {
        "rehearsal": REHEARSAL,
        "passed": request.session.testsfailed == failures,
        "seconds": time.monotonic() - began,
    }
    report = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(report | {name: fields}, indent=2) + "\n")


# These two are no fixtures, so that a failure of theirs reaches the report.
@cache
def cards():
    """A lone process takes them all."""
    (rank,) = json.loads(on_device("doctor", "--json").stdout)["ranks"]
    return len(rank["cuda_visible_devices"].split(","))


@cache
def one_rank(folder):
    directory = folder / "one"
    train(directory, *FLOAT64, "run.backend=serial")
    return directory


def test_agreement(found, tmp_path):
    """The card gives the CPU's energies, in float64 and in float32."""
    gaps = (
        columns(one_rank(tmp_path.parent) / "train.csv")["energy"]
        - train_on_cpu(tmp_path / "float64", *FLOAT64)["energy"]
    )
    found["float64_difference"] = np.abs(gaps).max()
    # Tiny moves keep both on the same positions, whichever moves rounding makes them accept.
    still = [*UNTRAINED, "sampler={burn_in: 0, initial_width: 1e-9}", "train.steps=1"]
    card, host = train(tmp_path / "card", *still), train_on_cpu(tmp_path / "host", *still)
    found["float32_difference"] = np.abs(card["clipped_energy"] - host["clipped_energy"]).max()
    assert found["float64_difference"] < 1e-8
    assert found["float32_difference"] < 1e-3


def test_speed(found):
    """The time of each phase, and the memory, for the production network."""
    found |= bench()
    assert min(found["phases"][name] for name in ("sampling", "local_energy", "solve")) > 0


@pytest.mark.skipif(not MPIRUN, reason="there is no MPI; ci/gpu --gather brings one")
def test_ranks(found, tmp_path, monkeypatch):
    """Two ranks that share a card equal one."""
    monkeypatch.setenv(
        "CUDA_VISIBLE_DEVICES", result(one_rank(tmp_path.parent))["placement"][0]["cuda_visible_devices"]
    )
    table = train(tmp_path, *FLOAT64, "run.share_gpus=true", ranks=2)
    found["float64_difference"] = np.abs(
        table["energy"] - columns(one_rank(tmp_path.parent) / "train.csv")["energy"]
    ).max()
    found["placement"] = result(tmp_path)["placement"]
    assert [rank["ranks_on_card"] for rank in found["placement"]] == [0 if REHEARSAL else 2] * 2
    assert found["float64_difference"] < 1e-8


def test_doctor(found):
    """It passes with a rank on each card."""
    found |= json.loads(
        on_device("doctor", "--json", *["run.backend=mpi"] * bool(MPIRUN), ranks=cards()).stdout
    )
    assert found["ok"]
    assert "allreduce" in [check["name"] for check in found["checks"]]


def test_tf32(found, tmp_path):
    """What the card's own default precision does to local energies, and what it saves."""
    steps = [f"pretrain.steps={PRETRAINING}", f"train.steps={10 if REHEARSAL else 100}", "evaluate.steps=0"]
    on_device("run", *FULL_SIZE, "recipe=production", *steps, "run.backend=serial", "-o", tmp_path)
    shown = on_device(tmp_path, program=[ROOT / "tests/scripts/matmul_precisions.py"]).stdout
    found["energy_error"] = json.loads(shown)
    found["seconds_per_step"] = {
        "highest": np.median(columns(tmp_path / "train.csv")["seconds"]),
        "default": bench("--no-phases", "run.matmul_precision=default")["seconds_per_step"],
    }
    assert found["energy_error"]["highest"]["median_size"] < 1e-3


@pytest.mark.skipif(not PRETRAINING, reason="there is no PySCF; ci/gpu --gather brings it")
def test_training(found, tmp_path):
    """The default network takes sodium below Hartree-Fock, with KFAC across all cards."""
    size = ["recipe=quick", "train.steps=100"] if REHEARSAL else ["recipe=standard", "train.steps=300"]
    on_device("run", "Na", *size, "evaluate.steps=0", "-o", tmp_path, ranks=cards())
    table, fields = columns(tmp_path / "train.csv"), result(tmp_path)
    found |= {"energy": table["energy"][-50:].mean(), "hf_energy": fields["hf_energy"]}
    found["seconds_per_step"] = np.median(table["seconds"])
    assert (fields["device"], fields["shards"], table["skipped"].sum()) == (DEVICE, cards(), 0)
    assert found["energy"] < found["hf_energy"]


def test_chemistry(found, tmp_path):
    """A pseudopotential, the forces and DMC give the CPU's values."""
    # A file, since the machine may lack PySCF.
    (tmp_path / "table").write_text("Li nelec 2\nLi ul\n1 15.0 1.0\nLi s\n2 1.3 6.8\n")
    job = [*CHEMISTRY_JOB, f"molecule.ecp={{Li: {tmp_path / 'table'}}}", "pretrain.steps=0"]
    # The density's picture would need matplotlib.
    job.append("evaluate.observables=[forces]")
    values = []
    for name, start in (("card", on_device), ("host", lambda *words: qmc(*words, "run.device=cpu"))):
        start("run", *job, "-o", tmp_path / name)
        start("dmc", tmp_path / name, "dmc={time_step: 0.1, steps: 50, equilibration: 10}")
        fields = result(tmp_path / name)
        values.append([fields["dmc"]["energy"], *np.ravel(fields["observables"]["forces"]["value"])])
    found["largest_difference"] = np.abs(np.subtract(*values)).max()
    assert found["largest_difference"] < 1e-7


_ANCHORED = "ansatz={name: anchored, width: 4, pair_width: 2}"
_TINY = "ansatz={layers: 1, width: 4, determinants: 1}"
# A command, and what follows it.
METHODS = {
    "doubles": ("run", "LiH", _ANCHORED, "ansatz.virtuals=2"),
    "range": ("run", "LiH", _ANCHORED, "ansatz.range=4", "molecule.ecp={Li: ccecp}"),
    "states": ("run", "He", _ANCHORED, "states.count=2", "pretrain.steps=0"),
    "shared": ("scan", "H2", _ANCHORED, "scan={lengths: [1.4, 1.45, 2.6], shared: true, walkers: 7}"),
    "spring": ("run", "Li", _TINY, "ansatz.name=psiformer", "optimizer.name=spring", "pretrain.steps=3"),
    "mala": ("run", "Li", _TINY, "ansatz.name=lapnet", "sampler.name=mala", "pretrain.steps=0"),
    "crystal": ("run", "H", _ANCHORED, "crystal={lattice: 4, supercell: 2 1 1, twist: 0.2}"),
    "pmap": ("run", "Li", _ANCHORED, "run.backend=pmap"),
}


@pytest.mark.skipif(not PRETRAINING, reason="there is no PySCF; ci/gpu --gather brings it")
@pytest.mark.parametrize("case", METHODS)
def test_methods(found, tmp_path, case):
    """Other networks, optimizers and samplers, excited states, a scan and a crystal agree with the CPU."""
    job = [*METHODS[case], "recipe=quick", "sampler={walkers: 7, burn_in: 2}", "run.precision=float64"]
    job += ["train.steps=4", "evaluate.steps=4"]
    on_device(*job, "-o", tmp_path / "card")
    qmc(*job, "run.device=cpu", "-o", tmp_path / "host")
    tables = [x for name in ("train", "evaluate") for x in (tmp_path / "host").rglob(f"{name}.csv")]
    gaps = [
        np.abs(values - columns(tmp_path / "card" / table.relative_to(tmp_path / "host"))[name]).max()
        for table in tables
        for name, values in columns(table).items()
        if name.endswith("energy")
    ]
    found["largest_difference"] = np.max(gaps)
    assert found["largest_difference"] < 1e-8
