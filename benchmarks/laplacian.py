"""Times a training step on N2 with the forward Laplacian and with the reference loop, turn by turn.

Usage: python benchmarks/laplacian.py [KEY=VALUE ...], on an idle machine.
"""

import csv
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

EXAMPLE = Path(__file__).parent.parent / "examples/lih.yaml"
SHORT_RUN = [
    "molecule.preset=N2",
    "pretrain.steps=0",
    "sampler.burn_in=5",
    "train.steps=21",
    "evaluate.steps=0",
]
ROUNDS = 3


def seconds_per_step(laplacian: str) -> float:
    with tempfile.TemporaryDirectory() as directory:
        settings = [*SHORT_RUN, *sys.argv[1:], f"run.laplacian={laplacian}"]
        command = [sys.executable, "-m", "qmc_mpi", "run", str(EXAMPLE), "-o", directory, *settings]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        with Path(directory, "train.csv").open() as file:
            # The first step includes the compilation.
            return median([float(row["seconds"]) for row in csv.DictReader(file)][1:])


if __name__ == "__main__":
    for _ in range(ROUNDS):
        forward, loop = seconds_per_step("forward"), seconds_per_step("loop")
        print(f"forward {forward:.3f} s, loop {loop:.3f} s: {loop / forward:.2f} times faster", flush=True)
