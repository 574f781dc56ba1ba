"""The answer does not depend on the backend or the shard count."""

import json

import numpy as np
import pytest
from processes import ROOT, SMALL_NETWORK, TINY_RUN, assert_same_energies, columns, python, qmc, result

# Ranks, and overrides.
LAUNCHES = {
    "serial": (None, []),
    "2 ranks": (2, []),
    "3 ranks": (3, []),
    "pmap": (None, ["run.backend=pmap", "run.local_devices=2"]),
}
# 25 walkers divide evenly among neither two shards nor three, and chunks of 5 not among their shares.
SIZES = {
    "small": [*SMALL_NETWORK, "sampler={walkers: 25, burn_in: 5}", "pretrain.steps=10", "run.chunk_size=5"],
    "even": ["sampler.walkers=252"],
    "uneven": ["sampler.walkers=257"],
}
FULL_SIZE = [pytest.mark.accuracy, pytest.mark.timeout(3600)]


@pytest.fixture(
    scope="module", params=["small", *(pytest.param(size, marks=FULL_SIZE) for size in ("even", "uneven"))]
)
def runs(request, tmp_path_factory):
    settings = [*SIZES[request.param], "train.steps=10", "evaluate.steps=4", "run.precision=float64"]
    folders = {}
    for name, (ranks, overrides) in LAUNCHES.items():
        folder = folders[name] = tmp_path_factory.mktemp("launch")
        arguments = ["run", ROOT / "examples/lih.yaml", "-o", folder / "run", *settings, *overrides]
        done = python(ROOT / "tests/scripts/observed.py", folder, *arguments, ranks=ranks, fresh=True)
        (folder / "screen.txt").write_text(done.stdout + done.stderr)
    return folders


def observations(folder):
    return [json.loads(path.read_text()) for path in sorted(folder.glob("rank-*.json"))]


@pytest.mark.parametrize(
    ("launch", "ranks", "shards"), [("2 ranks", 2, 2), ("3 ranks", 3, 3), ("pmap", 1, 2)]
)
def test_every_stage_equals_the_serial_run(runs, launch, ranks, shards):
    ours, serial = runs[launch] / "run", runs["serial"] / "run"
    assert (result(ours)["ranks"], result(ours)["shards"], result(serial)["shards"]) == (ranks, shards, 1)
    training = columns(ours / "train.csv")
    assert len(set(training["energy"])) == 10
    assert not training["skipped"].any()
    print(f"\n{launch}: {np.abs(training['energy'] - columns(serial / 'train.csv')['energy']).max():.1e} Ha")
    for table in ("pretrain.csv", "train.csv", "evaluate.csv"):
        found, expected = columns(ours / table), columns(serial / table)
        for name in expected.keys() - {"seconds"}:
            relative = 1e-8 if name == "variance" else 0
            np.testing.assert_allclose(found[name], expected[name], relative, 1e-8, False, f"{table}: {name}")


@pytest.mark.parametrize(("launch", "shards"), [("2 ranks", 2), ("3 ranks", 3), ("pmap", 2)])
def test_parameters_are_bit_identical_on_all_shards(runs, launch, shards):
    copies = [path.read_bytes() for path in runs[launch].glob("parameters-*.npy")]
    assert len(copies) == shards
    assert len(set(copies)) == 1


@pytest.mark.parametrize("launch", ["2 ranks", "3 ranks"])
def test_a_step_makes_one_to_three_mpi_calls_and_none_in_a_loop(runs, launch):
    for rank in observations(runs[launch]):
        assert rank["mpi_calls"] == [["mpi_allgather_ffi", False], ["mpi_allreduce_ffi", False]]
        assert rank["training"]["host_calls"] == 0
        assert rank["mpi_calls_in_a_loop"] == [["mpi_allreduce_ffi", True]], "the count cannot see into loops"


@pytest.mark.parametrize("launch", LAUNCHES)
def test_training_compiles_once(runs, launch):
    assert {rank["training"]["compiled"] for rank in observations(runs[launch])} == {1}


def test_only_rank_0_prints_writes_and_loads_pyscf(runs):
    first, *others = observations(runs["3 ranks"])
    assert first["written"]
    assert "pyscf" in first["modules"]
    assert [(rank["written"], rank["modules"]) for rank in others] == [([], ["mpi4jax", "mpi4py"])] * 2
    screen = (runs["3 ranks"] / "screen.txt").read_bytes().decode()
    assert screen.count("Energy:") == screen.count("was assumed") == screen.count("S^2 =") == 1
    assert not set(screen) & {"\r", "\x1b"}


@pytest.mark.parametrize("launch", ["serial", "pmap"])
def test_a_lone_process_never_loads_mpi(runs, launch):
    assert observations(runs[launch])[0]["modules"] == ["pyscf"]


def test_lamb_agrees_with_the_loop_laplacian_a_shard_of_padding_and_no_mpi_installed(tmp_path):
    settings = ["H2+", *TINY_RUN, "optimizer.name=lamb", "sampler.walkers=5", "run.precision=float64"]
    qmc("run", *settings, "run.laplacian=loop", "-o", tmp_path / "mpi", ranks=2)
    # Four shards of two places: the last has no real walker.
    python(
        ROOT / "tests/scripts/faulty.py",
        "no_mpi",
        "run",
        *settings,
        "run.local_devices=4",
        "-o",
        tmp_path / "pmap",
    )
    assert (result(tmp_path / "pmap")["backend"], result(tmp_path / "pmap")["shards"]) == ("pmap", 4)
    assert_same_energies(tmp_path / "pmap", tmp_path / "mpi")
