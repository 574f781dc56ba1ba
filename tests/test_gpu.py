"""What only a real card can show. Run with: ci/gpu"""

import json
import os
from importlib.util import find_spec

import numpy as np
import pytest
from processes import CHEMISTRY_JOB, PROGRAMS, ROOT, SMALL_NETWORK, assert_same_energies, columns, qmc, result

pytestmark = pytest.mark.gpu

REHEARSAL = "QMC_REHEARSE_GPU_CHECKS" in os.environ
DEVICE = "cpu" if REHEARSAL else "gpu"
HAS_MPI = find_spec("mpi4jax") is not None and (PROGRAMS / "mpirun").exists()
PRETRAINING = 200 if find_spec("pyscf") else 0
SHORT = [
    *SMALL_NETWORK,
    "sampler={walkers: 65, burn_in: 5}",
    "pretrain.steps=0",
    "train.steps=5",
    "evaluate.steps=0",
]
FLOAT64 = [*SHORT, "run.precision=float64"]


def on_device(*arguments, **options):
    environment = {"JAX_PLATFORMS": None, "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES")}
    return qmc(*arguments, f"run.device={DEVICE}", environment=environment, **options)


def train(directory, *overrides, **options):
    on_device("run", ROOT / "examples/lih.yaml", "-o", directory, *overrides, **options)
    assert result(directory)["device"] == DEVICE
    return columns(directory / "train.csv")


@pytest.fixture(scope="module")
def cards():
    """A lone process takes them all."""
    (rank,) = json.loads(on_device("doctor", "--json").stdout)["ranks"]
    return len(rank["cuda_visible_devices"].split(","))


@pytest.fixture(scope="module")
def one_rank(tmp_path_factory):
    directory = tmp_path_factory.mktemp("one")
    train(directory, *FLOAT64, "run.backend=serial")
    return directory


def test_doctor_passes_with_a_rank_a_card(cards):
    shown = on_device("doctor", *["run.backend=mpi"] * HAS_MPI, ranks=cards if HAS_MPI else None).stdout
    print(f"\n{shown}")
    assert "ok     allreduce" in shown


def test_the_gpu_gives_the_cpus_energies_in_float64(one_rank, tmp_path):
    qmc("run", ROOT / "examples/lih.yaml", "-o", tmp_path, *FLOAT64, "run.device=cpu")
    assert_same_energies(one_rank, tmp_path, tables=["train.csv"])


def test_the_gpu_gives_the_cpus_energy_in_float32(tmp_path):
    # Tiny moves keep both on the same positions, whichever moves rounding makes them accept.
    still = [
        "sampler={burn_in: 0, initial_width: 1e-9}",
        "pretrain.steps=0",
        "train.steps=1",
        "evaluate.steps=0",
    ]
    qmc("run", ROOT / "examples/lih.yaml", "-o", tmp_path / "cpu", *still, "run.device=cpu")
    found, expected = train(tmp_path / "gpu", *still), columns(tmp_path / "cpu/train.csv")
    assert found["clipped_energy"] == pytest.approx(expected["clipped_energy"], abs=1e-3)


@pytest.mark.skipif(not HAS_MPI, reason="this environment has no MPI")
def test_two_ranks_that_share_a_card_equal_one(one_rank, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", result(one_rank)["placement"][0]["cuda_visible_devices"])
    train(tmp_path, *FLOAT64, "run.share_gpus=true", ranks=2)
    assert REHEARSAL or result(tmp_path)["placement"][1]["ranks_on_card"] == 2
    assert_same_energies(tmp_path, one_rank, tables=["train.csv"])


@pytest.mark.parametrize("atom", ["Na", "Mg"])
def test_heavier_atoms_train_with_kfac_across_all_cards(cards, tmp_path, atom):
    settings = [
        f"molecule.preset={atom}",
        f"pretrain.steps={PRETRAINING}",
        "train.steps=100",
        "evaluate.steps=0",
    ]
    table = train(tmp_path, *settings, ranks=cards if HAS_MPI else None)
    assert result(tmp_path)["shards"] == cards
    assert np.isfinite(table["energy"]).all()
    assert not table["skipped"].any()
    assert table["energy"][-20:].mean() < table["energy"][:5].mean()


def test_pseudopotentials_observables_and_dmc_give_the_cpus_values(tmp_path):
    # A file, since the machine may lack PySCF.
    (tmp_path / "table").write_text("Li nelec 2\nLi ul\n1 15.0 1.0\nLi s\n2 1.3 6.8\n")
    job = [*CHEMISTRY_JOB, f"molecule.ecp={{Li: {tmp_path / 'table'}}}", "pretrain.steps=0"]
    found = []
    for name, start in (("card", on_device), ("host", lambda *words: qmc(*words, "run.device=cpu"))):
        start("run", *job, "-o", tmp_path / name)
        start("dmc", tmp_path / name, "dmc={time_step: 0.1, steps: 50, equilibration: 10}")
        fields = result(tmp_path / name)
        found.append([fields["dmc"]["energy"], *np.ravel(fields["observables"]["forces"]["value"])])
    np.testing.assert_allclose(*found, atol=1e-7)


def test_timings_of_the_production_network_on_n2():
    walkers = 16 if REHEARSAL else 4096
    words = [
        "bench",
        "N2",
        "recipe=production",
        f"sampler={{walkers: {walkers}, burn_in: 2}}",
        "run.backend=serial",
        "--json",
    ]
    shown = on_device(*words, "--steps=10").stdout
    print(f"\n{shown}")
    assert (json.loads(shown)["device"], json.loads(shown)["warnings"]) == (DEVICE, [])
