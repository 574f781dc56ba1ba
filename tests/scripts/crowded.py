"""Usage: crowded.py SPARE ARGUMENTS... As qmc-mpi, but the lists start with so many spare slots."""

import sys

import stored_steps

from qmc_mpi.cli import main
from qmc_mpi.stages import rooms

stored_steps.install()
rooms._FIRST_SPARE, rooms._LATER_SPARE = int(sys.argv[1]), 8
sys.exit(main(sys.argv[2:]))
