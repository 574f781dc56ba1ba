"""Times the training step, as `run` compiles and takes it."""

import math
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from qmc_mpi.config.own_parts import NO_PARTS, OwnParts
from qmc_mpi.config.resolution import Calculation
from qmc_mpi.config.soundness import check_reads_no_run
from qmc_mpi.estimators.state_columns import of_all_states
from qmc_mpi.parallel.compilation_cache import hits_and_misses
from qmc_mpi.parallel.self_tests import core_share
from qmc_mpi.parallel.team import Team
from qmc_mpi.sampling.streams import Stream
from qmc_mpi.stages.burn_in import burn_in
from qmc_mpi.stages.chain import Chain
from qmc_mpi.stages.job import Job
from qmc_mpi.stages.train import job_optimizer, training_chain, training_start
from qmc_mpi.stages.vetting import vet_network
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.workflows.first_states import with_all_states
from qmc_mpi.workflows.launching import check_memory, open_job
from qmc_mpi.workflows.phases import communication_phase, compute_phases
from qmc_mpi.workflows.snapshots import untrained
from qmc_mpi.workflows.tally import Tally, tally

# The first few steps after the compiling one still fill caches and memory pools.
WARM_UP_STEPS = 3
_MATMUL_REPEATS = 5


def benchmark(
    team: Team,
    calculation: Calculation,
    *,
    steps: int,
    with_phases: bool = True,
    began: float | None = None,
    own: OwnParts = NO_PARTS,
) -> dict[str, Any]:
    """The fields of `bench --json`. Every process must call this. `began` is by time.monotonic()."""
    team.everywhere(lambda: check_reads_no_run("bench", calculation.settings))
    # The phases are those of one network.
    with_phases &= not calculation.settings.states.are_several
    with open_job(team, calculation, RunDirectory(Path()), trains=True, began=began, own=own) as job:
        chain = first_step(job)
        to_first_step = max(team.gather(time.monotonic() - (began or job.started)))
        hits, misses = hits_and_misses()
        # KFAC's first steps all measure its large factors, which the later ones seldom do.
        unusual = job.settings.optimizer.input_period if job_optimizer(job).holds else 0
        skipped = sum(
            sum(of_all_states(chain.advance(), "skipped")) for _ in range(max(WARM_UP_STEPS, unusual))
        )
        seconds = []
        for _ in range(steps):
            start = time.perf_counter()
            skipped += sum(of_all_states(chain.advance(), "skipped"))
            seconds.append(time.perf_counter() - start)
        # Before the phases are compiled, which a run does not do.
        host, device = zip(*team.gather(job.backend.hardware.peak_bytes()), strict=True)

        counted = tally(
            chain.whole_step, chain.start.state, chain.start.walkers, chain.whole_inputs, job.backend.shards
        )
        low, median, high = np.percentile(np.max(team.gather(seconds), axis=0), [25, 50, 75]).tolist()
        warnings = [*calculation.warnings, *(text for each in team.gather(job.warnings) for text in each)]
        if skipped:
            warnings.append(f"{skipped} update(s) were not finite, so these may not be a sound run's times.")
        return _setting(job) | {
            "steps": steps,
            "seconds_per_step": median,
            "seconds_per_step_q1": low,
            "seconds_per_step_q3": high,
            "walker_steps_per_second": job.settings.states.count * job.settings.sampler.walkers / median,
            "seconds_to_first_step": to_first_step,
            "cache_hits": hits,
            "cache_misses": misses,
            "peak_memory_mb": max(host) / 1e6,
            "total_memory_mb": sum(host) / 1e6,
            "peak_device_memory_mb": max(device) / 1e6 or None,
            "collectives_per_step": len(counted.messages),
            "collective_bytes_per_step": sum(message.bytes for message in counted.messages),
            "flops_per_step": counted.flops * job.backend.shards,
            "flop_rate": counted.flops / median,
            "matmul_flop_rate": _matmul_flop_rate(job),
            "core_share": core_share(team),
            "compiler_flags": job.backend.compiler_flags,
            "phases": _phase_seconds(job, chain, counted, steps) if with_phases else {},
            "warnings": list(dict.fromkeys(warnings)),
        }


def first_step(job: Job) -> Chain:
    """A run with no pretraining, to the end of its first training step. It says and saves nothing."""
    job.journal.speaks, job.journal.columns, job.pacer.deadline = False, None, math.inf
    check_memory(job, trains=True)
    vet_network(job)
    start = untrained(job, None).for_next_stage(stage="burn_in")
    if job.settings.states.are_several:
        single = start
        start = job.backend.team.on_leader(lambda: with_all_states(job, single, (), from_roots=False))
    start = burn_in(job, start, Stream.BURN_IN, save=lambda _, chain: chain.snapshot())
    chain = training_chain(job, training_start(job, start))
    chain.advance()
    return chain


def median_seconds(team: Team, actions: Mapping[str, Callable[[], Any]], repeats: int) -> dict[str, float]:
    """Of the slowest process. The actions take turns, so that a noisy machine slows all alike."""
    seconds: dict[str, list[float]] = {name: [] for name in actions}
    for _ in range(1 + repeats):
        for name, action in actions.items():
            team.gather(None)
            start = time.perf_counter()
            jax.block_until_ready(action())
            seconds[name].append(time.perf_counter() - start)
    # The first turn compiles.
    return {name: float(np.median(np.max(team.gather(each[1:]), axis=0))) for name, each in seconds.items()}


def _phase_seconds(job: Job, chain: Chain, counted: Tally, repeats: int) -> dict[str, float]:
    seconds = median_seconds(job.backend.team, compute_phases(job, chain), repeats)
    if not counted.messages:
        return seconds | {"communication": 0.0}
    # Back to back, or the call would mostly measure how unevenly the processes wake up.
    send = communication_phase(job, counted.messages)
    times = []
    for _ in range(2 + repeats):
        start = time.perf_counter()
        jax.block_until_ready(send())
        times.append(time.perf_counter() - start)
    return seconds | {"communication": max(job.backend.team.gather(float(np.median(times[2:]))))}


def _matmul_flop_rate(job: Job) -> float:
    """Of one device, while all of them multiply square matrices in the run's precision."""
    side, backend = job.backend.hardware.matmul_side, job.backend
    matrices = backend.distribute(np.ones((backend.shards, side, side), job.settings.run.precision))
    square = backend.compile(lambda _, __, own, ___: (None, own[0] @ own[0], None))
    seconds = median_seconds(backend.team, {"": partial(square, None, matrices, None)}, _MATMUL_REPEATS)[""]
    return 2 * side**3 / seconds


def _setting(job: Job) -> dict[str, Any]:
    settings = job.settings
    return {
        "formula": job.molecule.formula,
        "ansatz": settings.ansatz.name,
        "optimizer": settings.optimizer.name,
        "parameters": job.wavefunction.n_parameters,
        "walkers": settings.sampler.walkers,
        "precision": settings.run.precision,
        **job.launch_fields(),
    }
