"""Usage: observed.py FOLDER ARGUMENTS... Runs qmc-mpi, and leaves what each rank did in FOLDER."""

import json
import os
import sys
from pathlib import Path

import jax
import numpy as np
from lowered import mpi_calls

from qmc_mpi.cli import main
from qmc_mpi.parallel.launchers import detect_launch
from qmc_mpi.stages import train

folder = Path(sys.argv[1])
launch = detect_launch(os.environ)
rank = launch.rank if launch else 0
seen = {"written": [], "compiled": 0, "host_calls": 0}


def note_writes(event, arguments):
    is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if (is_write or event == "os.mkdir") and str(arguments[0]).startswith(str(folder / "run")):
        seen["written"].append(str(arguments[0]))


def note_compilation(event, *_, **__):
    seen["compiled"] += event.endswith("backend_compile_duration")


def counted(method):
    def call(value):
        seen["host_calls"] += 1
        return method(value)

    return call


def observed_chain(job, start, original=train.training_chain):
    team = job.backend.team
    team.broadcast, team.gather = counted(team.broadcast), counted(team.gather)
    seen["compiled"] = 0
    return original(job, start)


def observed_save(job, chain, original=train.save):
    seen["training"] = {name: seen[name] for name in ("compiled", "host_calls")}
    leaves = jax.tree.leaves(chain.state.parameters)
    for shard in range(len(leaves[0].addressable_shards)):
        flat = np.concatenate([np.ravel(np.asarray(leaf.addressable_shards[shard].data)) for leaf in leaves])
        np.save(folder / f"parameters-{rank}-{shard}.npy", flat)
    if job.backend.name == "mpi":
        seen["mpi_calls"] = mpi_calls(chain.trace().lower())
        collectives = job.backend.collectives()
        loop = jax.jit(lambda rows: jax.lax.map(jax.jit(collectives.sum), rows))
        seen["mpi_calls_in_a_loop"] = mpi_calls(loop.lower(np.zeros((2, 2))))
    return original(job, chain)


sys.addaudithook(note_writes)
jax.monitoring.register_event_duration_secs_listener(note_compilation)
train.training_chain, train.save = observed_chain, observed_save
status = main(sys.argv[2:])
seen["modules"] = sorted({"pyscf", "mpi4py", "mpi4jax"} & set(sys.modules))
(folder / f"rank-{rank}.json").write_text(json.dumps(seen))
sys.exit(status)
