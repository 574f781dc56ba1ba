"""`bench` and `compare`. What they count is checked; how long anything takes is not."""

import json
import time
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from processes import FAULTY, PROGRAMS, ROOT, TINY_RUN, columns, python, qmc, refusal
from systems import trial

from qmc_mpi.cli.timed_jobs import overruled
from qmc_mpi.config.loading import load
from qmc_mpi.fusion import short_dot
from qmc_mpi.hamiltonian.local_energy import Hamiltonian
from qmc_mpi.parallel.team import Team
from qmc_mpi.sampling.metropolis import Metropolis
from qmc_mpi.sampling.walkers import Walkers
from qmc_mpi.steps.cost import chunk_sizes
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.workflows import benchmark, phases
from qmc_mpi.workflows.launching import open_job
from qmc_mpi.workflows.requests import Command, load_input
from qmc_mpi.workflows.tally import product_flops

JOB = ["He", *TINY_RUN, "--steps=3"]
PHASES = ["sampling", "local_energy", "gradient_and_curvature", "solve", "communication"]


@pytest.mark.parametrize(("ranks", "overrides"), [(2, []), (None, ["run.local_devices=2"])])
def test_bench_gives_one_document_with_the_documented_messages_and_writes_nothing(tmp_path, ranks, overrides):
    found = json.loads(qmc("bench", *JOB, *overrides, "--json", ranks=ranks, cwd=tmp_path).stdout)
    assert not list(tmp_path.iterdir())
    assert (found["shards"], found["collectives_per_step"], found["warnings"]) == (2, 2, [])
    # Four walkers' flags, energies and S², a position and six counts, and sketches of five fields. Then, for
    # the layers 12 + 8 shared + 1 -> 4 and twice 4 -> 2, the products of the inputs, of the cotangents and of
    # both; and two sums for each of the envelopes' 8 parameters.
    gathered, summed = 4 * 3 + 12 + 5 * 8, 13 * 13 + 8 * 21 + 4 * 4 + 21 * 4 + 2 * (16 + 4 + 8) + 2 * 8
    assert found["collective_bytes_per_step"] == 8 * gathered + 4 * summed
    assert found["parameters"] == 21 * 4 + 2 * 8 + 8
    assert list(found["phases"]) == PHASES
    assert min(found["phases"].values()) > 0
    assert found["seconds_per_step"] < found["seconds_to_first_step"]
    assert 50 < found["peak_memory_mb"] < 5000
    assert found["total_memory_mb"] == pytest.approx((ranks or 1) * found["peak_memory_mb"], rel=0.3)
    assert 0 < found["flop_rate"] < found["matmul_flop_rate"]


def test_bench_gives_the_quartiles_of_the_steps_that_follow_its_warm_up(monkeypatch):
    clock, durations = [0.0], iter([90] * (1 + benchmark.WARM_UP_STEPS) + [4, 1, 50, 2, 8])

    def advance(chain):
        clock[0] += next(durations)
        return {"skipped": 0}

    monkeypatch.setattr(benchmark.Chain, "advance", advance)
    monkeypatch.setattr(benchmark, "_matmul_flop_rate", lambda job: 1.0)
    monkeypatch.setattr(
        benchmark, "time", SimpleNamespace(perf_counter=lambda: clock[0], monotonic=time.monotonic)
    )
    calculation = load("He", [*TINY_RUN, "run.compilation_cache=null"])
    found = benchmark.benchmark(Team(), calculation, steps=5, with_phases=False)
    assert [found[f"seconds_per_step{end}"] for end in ("_q1", "", "_q3")] == [2, 4, 8]
    assert found["walker_steps_per_second"] == 2


def test_bench_shows_a_scripts_own_function_on_the_screen():
    shown = python(ROOT / "examples/plain_function.py", "bench", "He", *TINY_RUN[1:], "--steps=2").stdout
    assert shown.startswith("He: function with")
    assert all(name.replace("_", " ") in shown for name in PHASES)
    assert "Collective calls a step    0" in shown


def test_bench_says_how_warm_the_cache_was(tmp_path):
    def counts(cache):
        words = ["bench", *JOB, "--no-phases", "--json", f"run.compilation_cache={cache}"]
        found = json.loads(qmc(*words).stdout)
        return found["cache_hits"], found["cache_misses"]

    cold, warm = counts(tmp_path), counts(tmp_path)
    assert cold[0] == warm[1] == 0
    assert cold[1] == warm[0] > 0


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    overrides = [*TINY_RUN, "sampler.burn_in=3", "run={precision: float64, compilation_cache: null}"]
    with open_job(
        Team(), load("He", overrides), RunDirectory(tmp_path_factory.mktemp("x")), trains=True
    ) as job:
        yield job, benchmark.first_step(job), overrides


def test_bench_takes_the_very_steps_that_run_does(started, tmp_path):
    _, chain, overrides = started
    qmc("run", "He", *overrides, "recipe=production", "-o", tmp_path)
    energies = [chain.advance()["energy"] for _ in range(2)]
    np.testing.assert_allclose(energies, columns(tmp_path / "train.csv")["energy"][1:], rtol=0, atol=1e-10)


def test_the_gradient_and_the_solve_are_timed_apart(started, monkeypatch):
    job, chain, _ = started
    programs = []

    def compile_and_keep(step):
        def call(*arguments):
            compiled = jax.jit(partial(step, job.backend.collectives())).lower(*arguments).compile()
            programs.append(compiled.as_text())
            return compiled(*arguments)

        return call

    monkeypatch.setattr(job.backend, "compile", compile_and_keep)
    found = phases.compute_phases(job, chain)
    for name, has in (("gradient_and_curvature", (True, False)), ("solve", (False, True))):
        found[name]()
        assert (" tanh(" in programs[-1], "potrf" in programs[-1]) == has


def test_products_are_counted_through_loops_and_calls():
    def function(matrix, rows):
        products = jax.lax.map(jax.jit(lambda row: row @ matrix), rows)
        return jnp.tanh(short_dot(products[:, None], products, -1))

    traced = jax.make_jaxpr(function)(np.ones((3, 5)), np.ones((7, 3)))
    assert product_flops(traced.jaxpr) == 7 * 2 * 3 * 5 + 2 * 7 * 7 * 5


def test_every_move_is_counted():
    found = trial("He", "ansatz.layers=1")

    def flops(moves):
        sweep = partial(Metropolis(moves).sweep, found.wavefunction.bind(found.parameters, found.context))
        walker = Walkers(found.positions[0], np.int32(0))
        return product_flops(jax.make_jaxpr(sweep)(jax.random.key(0), walker, np.float64(0.1)).jaxpr)

    assert flops(9) == 5 * flops(1) > 0


def test_the_laplacians_memory_does_not_grow_with_the_walkers():
    found, settings = trial("N2", "ansatz={layers: 2, width: 32}"), load("N2").settings
    hamiltonian = Hamiltonian(chunk_sizes(found.wavefunction, settings, 2**19))

    def energies(parameters, context, positions):
        return hamiltonian.local(found.wavefunction.bind(parameters, context), positions, None)[0].energy

    def scratch(count):
        lowered = jax.jit(energies).lower(found.parameters, found.context, np.zeros((count, 14, 3)))
        return lowered.compile().memory_analysis().temp_size_in_bytes

    assert scratch(2560) < 1.02 * scratch(256)


def test_compare_starts_both_backends_and_finds_that_they_agree(tmp_path):
    found = json.loads(qmc("compare", *JOB, "--pairs=1", "--json", cwd=tmp_path).stdout)
    assert not list(tmp_path.iterdir())
    assert (found["agree"], found["shards"], found["agreement_steps"]) == (True, 2, 10)
    assert found["energy_difference"] < 1e-10
    assert found["time_ratios"] == [found["mpi"]["seconds_per_step"] / found["pmap"]["seconds_per_step"]]
    assert (found["same_compiler_flags"], found["mpi"]["processes"], found["pmap"]["processes"]) == (
        True,
        2,
        1,
    )
    assert "--xla_cpu_prefer_vector_width=512" in found["pmap"]["compiler_flags"]
    assert min(found[backend]["seconds_per_step"] for backend in ("mpi", "pmap")) > 0


def test_compare_warns_of_no_repeat_that_it_added_itself():
    given = ["He", "sampler.burn_in=7", "train.steps=4", "run.seed=1"]
    words = overruled(given, ["sampler.burn_in=2"])
    calculation = load_input(Command("bench", words[0], words[1:]))
    assert (calculation.warnings, calculation.settings.sampler.burn_in, calculation.settings.run.seed) == (
        [],
        2,
        1,
    )


def test_compare_fails_when_the_backends_disagree(tmp_path):
    launcher = tmp_path / "with another seed"
    # It also talks, and labels its ranks' lines as `mpirun -l` does.
    ranks = f'"{PROGRAMS / "mpirun"}" -n 2 "$@" run.seed=1'
    launcher.write_text(f"#!/bin/sh\necho 'queued {{'\n{ranks} | sed 's/^/[0] /'\n")
    launcher.chmod(0o755)
    done = qmc("compare", *JOB, "--pairs=1", f"--launcher='{launcher}'", status=1, cwd=tmp_path)
    assert done.stdout.startswith("They DISAGREE")
    assert "mpi and pmap differ" in done.stderr


def test_compare_notices_a_launcher_that_starts_too_few_ranks():
    assert "mpi ran on 1 shard(s), not 2" in qmc("compare", *JOB, "--launcher=env", status=2).stderr
    assert "left no result" in qmc("compare", *JOB, "--launcher=true", status=2).stderr


@pytest.mark.parametrize(
    ("words", "ranks", "cause"),
    [
        (["-m", "qmc_mpi", "compare", *JOB], 2, "starts its own ranks"),
        (["-m", "qmc_mpi", "compare", *JOB, "--shards=9"], None, "fewer than --shards"),
        (["-m", "qmc_mpi", "compare", *JOB, "--launcher='"], None, "--launcher cannot be read"),
        (["-m", "qmc_mpi", "bench", "He", "run.compilation_cache=s3://bucket"], None, "not an address"),
        ([FAULTY, "no_mpi", "compare", *JOB], None, "compare needs MPI"),
        (["-m", "qmc_mpi", "bench", "He", "--steps=0"], None, "1 or more"),
    ],
)
def test_refusals(words, ranks, cause):
    assert cause in refusal(*words, ranks=ranks)
