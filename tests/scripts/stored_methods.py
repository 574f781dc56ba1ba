"""Usage: stored_methods.py FOLDER. Carries on every run of stored_cases.py there, in one launch."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent))

import stored_steps
from stored_cases import ALL_STEPS, CASES, carry_out

from qmc_mpi.cli import main

stored_steps.install()
for name in CASES:
    if status := carry_out(main, name, Path(sys.argv[1], name), ALL_STEPS):
        sys.exit(status)
