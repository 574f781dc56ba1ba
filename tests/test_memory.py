import json

import pytest
from processes import TINY_RUN, USUAL_MEMORY, contents, messages, qmc

from qmc_mpi.errors import InputError
from qmc_mpi.parallel.host_memory import host_bytes
from qmc_mpi.workflows.memory import MemoryNeed, check_fits


@pytest.mark.parametrize(
    ("overrides", "remedy", "ranks"),
    [
        (["ansatz={width: 1e6}"], "ansatz.width", None),
        (["optimizer.name=spring", "sampler.walkers=1e7"], "sampler.walkers", 2),
    ],
)
def test_what_cannot_fit_is_refused_before_anything_is_made(tmp_path, overrides, remedy, ranks):
    (message,) = messages(qmc("run", "He", *overrides, "-o", tmp_path / "run", ranks=ranks, status=2))
    assert "needs at least" in message
    assert f"Lower {remedy}" in message
    assert not contents(tmp_path)


def test_a_close_call_warns():
    need = MemoryNeed(network=1e9, walkers=0, chunk=0)
    assert check_fits(need, 1e10) is check_fits(need, None) is None
    assert "may take" in check_fits(need, 1.1e9)
    with pytest.raises(InputError, match=r"at least 1\.0 GB"):
        check_fits(need, 0.9e9)


def test_the_estimate_is_near_a_real_jobs_peak():
    job = ["He", *TINY_RUN[1:], "recipe=production", "ansatz={layers: 2, width: 768}", "--json"]
    estimate = json.loads(qmc("inspect", *job).stdout)["memory_mb"]
    peak = json.loads(
        qmc("bench", *job, "--steps=1", "--no-phases", environment=USUAL_MEMORY, fresh=True).stdout
    )["peak_memory_mb"]
    # Large enough that the program's own size does not decide it.
    assert estimate > 800
    assert 1 / 1.5 < estimate / peak < 1.5


@pytest.mark.parametrize(
    ("line", "limited"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_a_batch_jobs_limit_counts(tmp_path, line, limited):
    files = {
        "proc/self/cgroup": line,
        f"sys/fs/cgroup/{limited}": "1000\n",
        "sys/fs/cgroup/job/step/memory.max": "max",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert host_bytes(2, tmp_path) == 1000
    assert host_bytes(4, tmp_path / "none") == host_bytes(1, tmp_path / "none") // 4
