"""Prints the tables of docs/choosing.md: networks, optimizers and samplers on LiH and Be.

Each run has one core to itself, and all cores are kept busy. Runs that FOLDER holds are not repeated.
Usage: python benchmarks/methods.py FOLDER [KEY=VALUE ...]
"""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from typing import Any

EXAMPLE = Path(__file__).parent.parent / "examples/lih.yaml"
EXACT = {"LiH": -8.070548, "Be": -14.6673565}  # hartree
METHODS = {
    "FermiNet, KFAC": "",
    "FermiNet without cusp, KFAC": "ansatz.cusp=false",
    "FermiNet with Jastrow, KFAC": "ansatz.jastrow=true",
    "Psiformer, KFAC": "ansatz.name=psiformer ansatz.layers=2",
    "LapNet, KFAC": "ansatz.name=lapnet ansatz.layers=2",
    "FermiNet, SPRING": "optimizer.name=spring",
    "FermiNet, SPRING, short steps": (
        "optimizer.name=spring optimizer.learning_rate=0.02 optimizer.norm_constraint=1e-3"
    ),
    "FermiNet, MinSR": "optimizer.name=minsr",
    "FermiNet, Adam": "optimizer.name=adam",
    "FermiNet, LAMB": "optimizer.name=lamb",
}
# These sample the first method's trained wavefunction.
SAMPLERS = {
    "Metropolis": "",
    "Metropolis, no leaps": "sampler.jumps=0 sampler.exchanges=0",
    "MALA": "sampler.name=mala",
}


def run(directory: Path, overrides: list[str], free_cores: SimpleQueue[int]) -> dict[str, Any]:
    core = free_cores.get()
    try:
        command = ["taskset", "-c", str(core), sys.executable, "-m", "qmc_mpi", "run", str(EXAMPLE)]
        subprocess.run([*command, "-o", str(directory), *overrides], check=True, stdout=subprocess.DEVNULL)
    finally:
        free_cores.put(core)
    return json.loads((directory / "result.json").read_text())


def method_cells(system: str, result: dict[str, Any]) -> str:
    excess = f"{1e3 * (result['energy'] - EXACT[system]):.1f} ± {1e3 * result['energy_error']:.1f}"
    return f"{excess} | {result['variance']:.3f}"


def sampler_cells(_: str, result: dict[str, Any]) -> str:
    return f"{result['autocorrelation_time']:.1f}"


def main() -> None:
    folder, extra = Path(sys.argv[1]), sys.argv[2:]
    free_cores: SimpleQueue[int] = SimpleQueue()
    for core in os.sched_getaffinity(0):
        free_cores.put(core)

    def place(system: str, row: str) -> Path:
        return folder / system / re.sub(r"\W+", "-", row.lower())

    with ThreadPoolExecutor(free_cores.qsize()) as pool:
        for rows, cells in ((METHODS, method_cells), (SAMPLERS, sampler_cells)):
            started = {}
            for row, system in ((row, system) for row in rows for system in EXACT):
                overrides = [f"molecule.preset={system}", *rows[row].split(), *extra]
                if rows is SAMPLERS:
                    origin = place(system, next(iter(METHODS)))
                    overrides += [f"run.start_from={origin}", "train.steps=0", "evaluate.steps=2000"]
                started[row, system] = pool.submit(run, place(system, row), overrides, free_cores)
            for row in rows:
                found = [cells(system, started[row, system].result()) for system in EXACT]
                print(f"| {row} | {' | '.join(found)} |", flush=True)
            print()


if __name__ == "__main__":
    main()
