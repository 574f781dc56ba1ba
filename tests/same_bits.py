"""Checks that this tree computes the same bits as another commit, for a change that should alter no result.

Usage: .venv/bin/python tests/same_bits.py COMMIT [CASE ...]

It covers every optimizer, sampler and network, a pseudopotential, forces and DMC, in both precisions, and
compiles as users do. The two trees run side by side.
"""

import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from processes import ROOT, arrays, assert_bit_identical, columns, python

COMMON = [
    "ansatz={layers: 2, width: 4, determinants: 2}",
    "sampler={walkers: 11, moves: 2, burn_in: 3}",
    "pretrain.steps=3",
    "train.steps=24",
    "evaluate.steps=4",
]
OBSERVED = "evaluate.observables=[forces, dipole, energy_terms]"
CASES = {
    "kfac": ["LiH", OBSERVED],
    "pseudopotential": ["LiH", "molecule.ecp={Li: ccecp}", OBSERVED],
    "spring": ["Li", "optimizer.name=spring", "ansatz.name=psiformer"],
    "minsr": ["He", "optimizer.name=minsr", "ansatz.name=lapnet"],
    "adam": ["He", "optimizer.name=adam", "sampler.name=mala"],
    "lamb": ["He", "optimizer.name=lamb", "run.laplacian=loop"],
    "optax": ["He"],
}
WITH_DMC = ("kfac", "pseudopotential")
PRECISIONS = ("float32", "float64")
DRIVER = """
import json, sys, optax
from qmc_mpi.cli import main
for words, is_optax in json.loads(sys.argv[1]):
    assert main(words, optimizer=optax.adam(0.01) if is_optax else None) == 0, words
"""


def compute(tree, folder, names):
    commands = []
    for name, precision in ((name, precision) for name in names for precision in PRECISIONS):
        source, *changes = CASES[name]
        directory = str(folder / f"{name}-{precision}")
        # Stated, since its default differs between recipes.
        changes += [] if any("ansatz.name" in word for word in changes) else ["ansatz.pair_width=32"]
        words = ["run", source, *COMMON, *changes, f"run.precision={precision}", "-o", directory]
        commands.append((words, name == "optax"))
        if name in WITH_DMC:
            commands.append((["dmc", directory, "dmc={time_step: 0.01, steps: 8, equilibration: 2}"], False))
    # Python looks in the working directory first.
    python("-c", DRIVER, json.dumps(commands), cwd=tree, timeout=3600)


def compare(directory, reference):
    for path in reference.glob("dmc/*/dmc.csv"):
        tables = ({**columns(x / path.relative_to(reference)), "seconds": 0} for x in (directory, reference))
        np.testing.assert_equal(*tables, err_msg=str(path))
    for path in reference.glob("dmc/*/checkpoints/*.h5"):
        np.testing.assert_equal(arrays(directory / path.relative_to(reference)), arrays(path))
    for folder in (directory, reference):
        result = json.loads((folder / "result.json").read_text())
        result.get("dmc", {}).pop("timings", None)
        (folder / "result.json").write_text(json.dumps(result))
    assert_bit_identical(directory, reference)


def main(commit, *names):
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as pool:
        other, ours, theirs = (Path(scratch, name) for name in ("tree", "ours", "theirs"))
        subprocess.run(["git", "clone", "-q", "--no-checkout", ROOT, other], check=True)
        subprocess.run(["git", "-C", other, "checkout", "-q", commit], check=True)
        list(pool.map(compute, (ROOT, other), (ours, theirs), [names or CASES] * 2))
        for reference in sorted(theirs.iterdir()):
            compare(ours / reference.name, reference)
            print(f"{reference.name}: the same bits", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
