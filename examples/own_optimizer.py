"""Any optax optimizer, with its own schedule. This script takes every command of qmc-mpi:

mpirun -n 2 python examples/own_optimizer.py run examples/h2.yaml -o runs/optax
"""

import sys

import optax

from qmc_mpi.cli import main

schedule = optax.warmup_cosine_decay_schedule(1e-4, 3e-3, warmup_steps=50, decay_steps=1000, end_value=1e-4)
optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.nadamw(schedule))

if __name__ == "__main__":
    sys.exit(main(optimizer=optimizer))
