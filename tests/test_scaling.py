"""`bench --ranks`, on made-up timings. tests/rigs/test_slurm.py has a real sweep."""

import csv
import json

import pytest

from qmc_mpi.cli import main, scaling
from qmc_mpi.errors import QmcError


@pytest.fixture
def sweep(monkeypatch, tmp_path, capsys):
    """A step takes 0.1 s, and 0.01 s for each of a shard's walkers; on pmap twice that. 80 do not fit."""

    def timed(launch, backend, shards, given, steps):
        walkers = int(given[-1].removeprefix("sampler.walkers="))
        if walkers / shards >= 80:
            raise QmcError("out of memory")
        seconds = (0.1 + 0.01 * walkers / shards) * (1 + (backend == "pmap"))
        described = {
            "formula": "He",
            "ansatz": "ferminet",
            "parameters": 9,
            "optimizer": "kfac",
            "precision": "float32",
        }
        return described | {
            "device": "gpu",
            "versions": {},
            "backend": backend,
            "shards": shards,
            "walkers": walkers,
            **{f"seconds_per_step{end}": seconds for end in ("", "_q1", "_q3")},
            "walker_steps_per_second": walkers / seconds,
            "placement": [{"host": rank // 2} for rank in range(shards)],
            "peak_memory_mb": 1,
            "peak_device_memory_mb": 2,
            "warnings": [],
        }

    monkeypatch.setattr(scaling, "timed", timed)
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        assert main(["bench", "He", "train.steps=36000", *words]) == status
        return capsys.readouterr()

    return run


def test_strong_scaling_divides_the_walkers(sweep, tmp_path):
    shown = sweep("--ranks=4,1", "sampler.walkers=40").out
    assert "GPU-hours" in shown
    assert ["mpi", "4", "2", "40", "0.200", "2.50", "62%", "2.000", "8.000"] in map(
        str.split, shown.splitlines()
    )
    points = json.loads((tmp_path / "He-scaling/scaling.json").read_text())["points"]
    assert [(point["backend"], point["device_hours"]) for point in points] == [
        ("mpi", 5),
        ("mpi", 8),
        ("pmap", 10),
        ("pmap", 16),
    ]
    with (tmp_path / "He-scaling/scaling.csv").open() as table:
        assert [float(row["efficiency"]) for row in csv.DictReader(table)] == pytest.approx([1, 0.625] * 2)
    assert (tmp_path / "He-scaling/scaling.png").read_bytes().startswith(b"\x89PNG")
    assert "holds scaling.json already" in sweep("--ranks=1", status=2).err


def test_weak_scaling_gives_each_shard_the_walkers(sweep):
    found = json.loads(sweep("--ranks=2,8", "--weak", "--json", "sampler.walkers=4", "run.backend=mpi").out)
    assert [(point["walkers"], point["efficiency"]) for point in found["points"]] == [(8, 1), (32, 1)]


def test_a_count_that_fails_costs_no_other(sweep):
    found = json.loads(
        sweep("--ranks=1,2,4", "--json", "sampler.walkers=80", "run.backend=mpi", status=1).out
    )
    assert [point["shards"] for point in found["points"]] == [2, 4]
    assert [point["efficiency"] for point in found["points"]] == pytest.approx([1, 5 / 6])
    assert found["warnings"] == ["1 shard(s) could not be timed: out of memory"]


def test_a_sweep_that_times_nothing_leaves_nothing(sweep, tmp_path):
    assert "out of memory" in sweep("--ranks=1", "sampler.walkers=80", status=1).err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--weak"], "belongs to a sweep"),
        (["--ranks=1,x"], "not a whole number"),
        (["--ranks=1,2", "--launcher=srun -n 2"], "needs {ranks}"),
        (["--ranks=1,2", "run.backend=serial"], "run.backend is serial"),
        (["--ranks=1,9", "sampler.walkers=8"], "fewer than --ranks"),
    ],
)
def test_refusals(sweep, tmp_path, words, cause):
    assert cause in sweep(*words, status=2).err
    assert not list(tmp_path.iterdir())
