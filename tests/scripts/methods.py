"""Usage: methods.py FOLDER ARGUMENTS... Runs every case of test_methods.py in one launch."""

import json
import sys
from pathlib import Path

import optax
from lowered import mpi_calls

sys.path.append(str(Path(__file__).parent.parent))

import stored_steps
from method_cases import CASES, COMMON
from systems import own_network

from qmc_mpi.cli import main
from qmc_mpi.stages import train


def counted_chain(job, start, original=train.training_chain):
    chain = original(job, start)
    if job.backend.name == "mpi" and job.backend.shards == 2 and job.settings.optimizer.name == "spring":
        calls = mpi_calls(chain.trace().lower())
        job.write(lambda: (job.directory.path / "calls.json").write_text(json.dumps(calls)))
    return chain


stored_steps.install()
train.training_chain = counted_chain
# It has a schedule, and counters beside its moments.
chained = optax.chain(optax.clip_by_global_norm(1.0), optax.nadamw(optax.linear_schedule(1e-2, 1e-3, 5)))
for name, (network, overrides) in CASES.items():
    words = ["run", *COMMON, *overrides, "-o", str(Path(sys.argv[1], name)), *sys.argv[2:]]
    if status := main(words, network=own_network(network), optimizer=chained if name == "optax" else None):
        sys.exit(status)
