"""Times the H2 scan against one run for each of its lengths.

Usage: python benchmarks/scan_time.py FOLDER

A run's training is doubled until it is within 1 mHa of exact, and only its last try is counted. Each side has
a compilation cache that starts empty. The scan is timed before and after, and has the mean of the two.
"""

import csv
import json
import subprocess
import sys
import time
from pathlib import Path

EXAMPLE = Path(__file__).parent.parent / "examples/h2-scan.yaml"
STEPS = (125, 250, 500, 1000, 2000)


def seconds(command: str, directory: Path, cache: Path, *settings: str) -> float:
    words = [sys.executable, "-m", "qmc_mpi", command, str(EXAMPLE), "-o", str(directory), *settings]
    began = time.monotonic()
    subprocess.run([*words, f"run.compilation_cache={cache}"], check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - began


def independent(folder: Path, length: str, exact: float) -> float:
    """The cache is filled by the first try of all, whose time may not be counted."""
    for steps in STEPS:
        directory = folder / f"{length}-{steps}"
        geometry = f"molecule.atoms=H 0 0 0; H 0 0 {length}"
        taken = seconds("run", directory, folder / "cache", geometry, f"train.steps={steps}")
        excess = json.loads((directory / "result.json").read_text())["energy"] - exact
        print(f"{length} bohr, {steps} steps: {1e3 * excess:+.2f} mHa in {taken:.0f} s", flush=True)
        if excess < 1e-3:
            break
    return taken


def main() -> None:
    folder = Path(sys.argv[1]).absolute()
    before = seconds("scan", folder / "before", folder / "cache-before")
    with (folder / "before/scan.csv").open() as file:
        rows = list(csv.DictReader(file))
    excesses = (float(row["energy"]) - float(row["reference_energy"]) for row in rows)
    print(f"scan: {', '.join(f'{1e3 * x:+.2f}' for x in excesses)} mHa in {before:.0f} s", flush=True)
    total = sum(independent(folder, row["length_bohr"], float(row["reference_energy"])) for row in rows)
    after = seconds("scan", folder / "after", folder / "cache-after")
    print(
        f"scan {before:.0f} and {after:.0f} s; runs {total:.0f} s; ratio {(before + after) / 2 / total:.2f}"
    )


if __name__ == "__main__":
    main()
