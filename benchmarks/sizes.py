"""How the time and the memory of a default training step grow along a series of molecules.

Usage: python benchmarks/sizes.py NAME ... [KEY=VALUE ...]      as in: h20 h40 h80 h160 sampler.walkers=128

The names are those of workloads.py. The steps are timed in turns. The network is untrained, and the neighbour
lists start with room for the walkers as they are first placed.
"""

import sys
import time
from contextlib import ExitStack

import numpy as np
from workloads import job_for

from qmc_mpi.stages.chain import Chain
from qmc_mpi.workflows.benchmark import first_step


def step_bytes(chain: Chain) -> int:
    """What the compiler sets aside for the larger of the step's two programs, with its arguments."""
    sizes = (program.compile().memory_analysis() for program in chain.lowered())
    return max(x.temp_size_in_bytes + x.argument_size_in_bytes + x.output_size_in_bytes for x in sizes)


def main(names: list[str], changes: str) -> None:
    with ExitStack() as stack:
        jobs = [stack.enter_context(job_for(f"{name} ranged sampler.burn_in=0 {changes}")) for name in names]
        chains, period = [first_step(job) for job in jobs], jobs[0].settings.optimizer.input_period
        for chain in chains:
            # KFAC's first period is unlike the others, and is skipped.
            optimizer = chain.state.optimizer
            chain.state = chain.state._replace(
                optimizer=optimizer._replace(updates=optimizer.updates * period)
            )
        # A step that compiles again is left out.
        seconds = np.zeros((period, len(chains)))
        for turn, column in np.ndindex(seconds.shape):
            began, rooms = time.perf_counter(), chains[column].start.rooms
            chains[column].advance()
            seconds[turn, column] = (
                time.perf_counter() - began if chains[column].start.rooms == rooms else np.nan
            )
        counts, means = [job.molecule.n_electrons for job in jobs], np.nanmean(seconds, 0)
        memory = [*map(step_bytes, chains)]
    for name, count, mean, size, chain in zip(names, counts, means, memory, chains, strict=True):
        print(f"{name}: {count} electrons, {mean:.3f} s a step, {size / 1e6:.1f} MB, {chain.start.rooms}")
    for what, values in (("time", means), ("memory", memory)):
        powers = ", ".join(f"{x:.2f}" for x in np.diff(np.log(values)) / np.diff(np.log(counts)))
        overall = np.log(values[-1] / values[0]) / np.log(counts[-1] / counts[0])
        print(f"The {what} grows as the power {overall:.2f}; from each to the next, {powers}")


if __name__ == "__main__":
    if len(named := [word for word in sys.argv[1:] if "=" not in word]) < 2:
        sys.exit(__doc__)
    main(named, " ".join(word for word in sys.argv[1:] if "=" in word))
