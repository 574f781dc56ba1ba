"""Times the training steps of several workloads in turns, so that a noisy machine slows all alike.

Usage: python benchmarks/turns.py [--turns N] WORKLOAD ...      as in: n2 'n2 run.laplacian=loop'
"""

import argparse
import time
from contextlib import ExitStack
from functools import partial

import jax
import numpy as np
from workloads import job_for

from qmc_mpi.stages.chain import Chain
from qmc_mpi.stages.job import Job
from qmc_mpi.workflows.benchmark import first_step
from qmc_mpi.workflows.phases import local_energies


def laplacian_bytes(job: Job, chain: Chain) -> int:
    """The scratch memory that the compiler sets aside for the local energies."""
    energies = jax.jit(partial(local_energies, job.system(job.settings.sampler.walkers)))
    compiled = energies.lower(chain.state, chain.start.walkers.positions, chain.inputs).compile()
    return compiled.memory_analysis().temp_size_in_bytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+")
    parser.add_argument("--turns", type=int, default=30)
    parser.add_argument("--memory", action="store_true", help="also give the Laplacian's scratch memory")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        jobs = [stack.enter_context(job_for(f"sampler.burn_in=2 {each}")) for each in arguments.workloads]
        chains = [first_step(job) for job in jobs]
        seconds = np.zeros((arguments.turns, len(chains)))
        for turn, column in np.ndindex(seconds.shape):
            began = time.perf_counter()
            chains[column].advance()
            seconds[turn, column] = time.perf_counter() - began
        for workload, job, chain, times in zip(arguments.workloads, jobs, chains, seconds.T, strict=True):
            low, middle, high = np.percentile(times / seconds[:, 0], [25, 50, 75])
            memory = f", Laplacian {laplacian_bytes(job, chain) / 1e6:.2f} MB" if arguments.memory else ""
            print(
                f"{workload}: {1e3 * np.median(times):.1f} ms, {middle:.2f} times the first "
                f"(quartiles {low:.2f} and {high:.2f}){memory}"
            )


if __name__ == "__main__":
    main()
