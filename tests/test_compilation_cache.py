import os
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.compiler import get_compile_options
from processes import TINY_RUN, columns, qmc

from qmc_mpi.config.loading import load
from qmc_mpi.parallel import compilation_cache
from qmc_mpi.parallel.compilation_cache import SharedStore, caching
from qmc_mpi.parallel.compiler_flags import missed_cpu_options, with_cpu_flags
from qmc_mpi.parallel.mpi_library import installed_mpi


def test_a_second_job_compiles_nothing_a_damaged_entry_is_mended_and_all_give_the_same_bits(tmp_path):
    logs = {}

    def run(name, **variables):
        words = ["run", "He", *TINY_RUN, f"run.compilation_cache={tmp_path / 'cache'}", "-o", tmp_path / name]
        logs[name] = qmc(*words, ranks=2, environment=variables).stderr
        return {path: path.stat().st_ino for path in tmp_path.glob("cache/*/*")}

    cold = run("cold")
    assert len(cold) >= 3
    warm = run("warm", JAX_LOG_COMPILES="1")
    # Open MPI's communicator is an address, so the programs that use it are new in every job.
    assert cold.items() <= warm.items()
    if installed_mpi().family != "Open MPI":
        assert len(warm) == len(cold)
        # On both ranks, since one that compiles holds up the other.
        assert logs["warm"].count("cache hit") == logs["warm"].count("Finished XLA compilation") >= 6

    for path in cold:
        os.truncate(path, path.stat().st_size // 2)
    halves = {path: path.stat().st_size for path in cold}
    run("damaged")
    assert logs["cold"] == logs["damaged"] == ""
    assert any(path.stat().st_size > size for path, size in halves.items())
    for name in ("warm", "damaged"):
        np.testing.assert_equal(*(columns(tmp_path / each / "evaluate.csv") for each in (name, "cold")))


def test_a_reader_never_sees_a_mixture_of_writers(tmp_path):
    store, values = SharedStore(tmp_path, writes=True), [bytes([n]) * 300_000 for n in range(4)]
    store.put("key", values[0])

    def write_and_read(turn):
        store.put("key", values[turn % 4])
        return store.get("key")

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_and_read, range(100))) <= set(values)
    assert len(list(tmp_path.iterdir())) == 1


def test_the_least_recently_used_entries_and_abandoned_writes_go_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setattr(compilation_cache, "MOST_BYTES", 2500)
    store = SharedStore(tmp_path, writes=True)
    for name in ("dead.partial", "notes.txt"):
        (tmp_path / name).touch()
    store.put("used", b"u" * 1000)
    store.put("unused", b"n" * 1000)
    for path in tmp_path.iterdir():
        os.utime(path, (0, time.time() - 7200))
    (tmp_path / "live.partial").touch()
    store.get("used")
    store.put("new", b"w" * 1000)
    assert [store.get(key) is None for key in ("used", "unused", "new")] == [False, True, False]
    assert {path.name for path in tmp_path.iterdir() if path.suffix != ".program"} == {
        "live.partial",
        "notes.txt",
    }


def test_a_store_that_may_not_or_cannot_write_is_just_empty(tmp_path):
    for store in (SharedStore(tmp_path, writes=False), SharedStore(tmp_path / "gone", writes=True)):
        store.put("key", b"value")
        assert store.get("key") is None
    assert not list(tmp_path.iterdir())


def test_a_folder_that_is_unusable_or_open_to_others_is_left_out_with_a_warning(tmp_path):
    (tmp_path / "file").touch()
    with caching(str(tmp_path / "file"), writes=True) as warning:
        assert "run.compilation_cache" in warning
    with caching(str(tmp_path / "shared"), writes=True) as warning:
        assert warning is None
    next((tmp_path / "shared").iterdir()).chmod(0o777)
    with caching(str(tmp_path / "shared"), writes=True) as warning:
        assert "others can write" in warning


@pytest.mark.parametrize(("text", "meant"), [("false", None), ("off", None), ("TRUE", "auto"), ("7", "7")])
def test_the_cache_is_turned_off_as_people_would_try(text, meant):
    assert load("H", [f"run.compilation_cache={text}"]).settings.run.compilation_cache == meant


def test_a_users_own_compiler_flag_wins_and_a_child_process_adds_nothing():
    flags = with_cpu_flags("--xla_cpu_prefer_vector_width=128")
    assert flags.count("vector_width") == 1
    assert "vector_width=128" in flags
    assert "ynn_fusion_type" in flags
    assert with_cpu_flags(flags) == flags


def test_a_cpu_that_started_without_the_flags_gets_them_program_by_program(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", with_cpu_flags(""))
    assert missed_cpu_options() == {}
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_prefer_vector_width=128")
    assert "xla_cpu_prefer_vector_width" not in missed_cpu_options()

    def library_calls(options):
        compiled = jax.jit(lambda x: jnp.tanh(x).sum(-1), compiler_options=options).lower(
            np.ones((512, 512), "f4")
        )
        return compiled.compile().as_text().count("__ynn_fusion")

    assert library_calls(missed_cpu_options()) == 0
    assert library_calls({"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE"}) > 0


def test_no_rank_writes_xlas_own_caches(tmp_path):
    with caching(str(tmp_path), writes=True):
        assert not get_compile_options(
            1, 1
        ).executable_build_options.debug_options.xla_gpu_per_fusion_autotune_cache_dir
