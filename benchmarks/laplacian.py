"""Times a training step on N2 with the forward Laplacian and with the reference loop.

The two take turns step by step, so that a noisy machine slows both alike. Writes nothing.
Usage: python benchmarks/laplacian.py [KEY=VALUE ...]
"""

import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from qmc_mpi.config.loading import load
from qmc_mpi.parallel.team import Team
from qmc_mpi.stages.jobs import untrained
from qmc_mpi.stages.launching import open_job
from qmc_mpi.stages.train import training_chain
from qmc_mpi.storage.run_directory import RunDirectory

EXAMPLE = Path(__file__).parent.parent / "examples/lih.yaml"
PAIRS = 40


def main() -> None:
    calculations = [
        load(str(EXAMPLE), ["molecule.preset=N2", *sys.argv[1:], f"run.laplacian={laplacian}"])
        for laplacian in ("forward", "loop")
    ]
    with open_job(Team(), calculations[0], RunDirectory(Path("unused")), trains=True) as job:
        start = untrained(job, None)
        chains = [training_chain(replace(job, settings=each.settings), start) for each in calculations]
        seconds = np.zeros((PAIRS + 1, 2))
        for pair, column in np.ndindex(seconds.shape):
            began = time.perf_counter()
            chains[column].advance()
            seconds[pair, column] = time.perf_counter() - began
    forward, loop = seconds[1:].T  # the first pair includes the compilation
    low, middle, high = np.percentile(loop / forward, [25, 50, 75])
    print(f"forward {np.median(forward):.3f} s, loop {np.median(loop):.3f} s")
    print(f"{middle:.2f} times faster (quartiles {low:.2f} and {high:.2f})")


if __name__ == "__main__":
    main()
