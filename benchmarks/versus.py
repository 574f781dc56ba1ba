"""Times a workload against another program: from launch, in turns of a few steps, and in memory. Linux only.

Usage: python benchmarks/versus.py [--turns N] [--steps N] WORKLOAD COMMAND ...

COMMAND prints a line that starts with READY once its first training step is done. For each line that it then
reads, it takes one step and prints 'STEP SECONDS'. Without a COMMAND this script is such a program itself.
"""

import argparse
import re
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median, quantiles


class Contender:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process, began = process, time.perf_counter()
        self._answer("READY")
        self.seconds_to_first_step = time.perf_counter() - began

    def turn(self, steps: int) -> float:
        seconds = []
        for _ in range(steps):
            print("step", file=self._process.stdin, flush=True)
            seconds.append(float(self._answer("STEP")))
        return median(seconds)

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6

    def _answer(self, word: str) -> str:
        for line in self._process.stdout or ():
            if line.startswith(word):
                return line.removeprefix(word)
        sys.exit(f"{self._process.args!r} ended without printing {word}")


def serve(workload: str) -> None:
    # Here, so that the process that keeps the clock stays small.
    from workloads import job_for

    from qmc_mpi.workflows.benchmark import first_step

    with job_for(f"run.compilation_cache=null {workload}") as job:
        chain = first_step(job)
        print("READY", flush=True)
        for _ in sys.stdin:
            began = time.perf_counter()
            chain.advance()
            print("STEP", time.perf_counter() - began, flush=True)


def race(workload: str, command: list[str], count: int, steps: int) -> None:
    with ExitStack() as stack:
        both = []
        for words in (command, [sys.executable, __file__, workload]):
            process = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            both.append(Contender(stack.enter_context(process)))
        # The first turn warms up.
        turns = [[each.turn(steps) for each in both] for _ in range(1 + count)][1:]
        for name, each, times in zip(("theirs", "ours"), both, zip(*turns, strict=True), strict=True):
            print(
                f"{name}: {1e3 * median(times):.1f} ms a step, {each.seconds_to_first_step:.1f} s to the "
                f"first, {each.peak_megabytes():.0f} MB"
            )
        low, middle, high = quantiles([theirs / ours for theirs, ours in turns])
        print(f"{workload}: {middle:.2f} times faster (quartiles {low:.2f} and {high:.2f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--turns", type=int, default=12)
    parser.add_argument("--steps", type=int, default=5, help="in each turn")
    parser.add_argument("workload")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    asked = parser.parse_args()
    race(asked.workload, asked.command, asked.turns, asked.steps) if asked.command else serve(asked.workload)
