import sys

from qmc_mpi.cli import main

sys.exit(main())
