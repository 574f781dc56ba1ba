"""Usage: replicas.py FOLDER JOBS. Runs qmc-mpi commands while one shard's copy of the state is disturbed.

JOBS is a JSON list, each with the command's `words` and, if wanted, `noisy`, a shard whose every number has
its last bit changed after every step, and `faults`, each [stage, step, shard, field, factor]. Each process
leaves in FOLDER, for each job, its exit status and its shards' hashes of the last state that was saved.
"""

import hashlib
import json
import os
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
import stored_steps

from qmc_mpi.cli import main
from qmc_mpi.parallel.launchers import detect_launch
from qmc_mpi.stages.chain import Chain

rank = launch.rank if (launch := detect_launch(os.environ)) else 0
generator = np.random.default_rng(0)


def changed(tree, shard, change):
    def on_leaf(leaf):
        if not np.issubdtype(leaf.dtype, np.floating):
            return leaf
        pieces = [
            jax.device_put(change(np.asarray(piece.data)).astype(leaf.dtype), piece.device)
            if number == shard
            else piece.data
            for number, piece in enumerate(leaf.addressable_shards, rank)
        ]
        if len(pieces) == 1:
            return jax.device_put(np.asarray(pieces[0]))
        return jax.make_array_from_single_device_arrays(leaf.shape, leaf.sharding, pieces)

    return jax.tree.map(on_leaf, tree)


def with_other_last_bits(array):
    """Mostly outwards, so that the noise adds up."""
    outwards = generator.random(array.shape) < 0.75
    return np.nextafter(array, np.where(outwards, np.copysign(np.inf, array), 0).astype(array.dtype))


def advance(chain, original=Chain.advance, **options):
    report = original(chain, **options)
    if "noisy" in job:
        chain.state = changed(chain.state, job["noisy"], with_other_last_bits)
    for stage, step, shard, field, factor in job.get("faults", ()):
        if (chain.start.stage, int(chain.state.step)) == (stage, step):
            faulty = changed(getattr(chain.state, field), shard, partial(np.multiply, factor))
            chain.state = chain.state._replace(**{field: faulty})
    return report


def snapshot(chain, original=Chain.snapshot):
    found, leaves = original(chain), jax.tree.leaves(chain.state)
    by_shard = zip(*(leaf.addressable_shards for leaf in leaves), strict=True)
    seen["hashes"] = [
        hashlib.sha256(b"".join(np.asarray(piece.data).tobytes() for piece in pieces)).hexdigest()
        for pieces in by_shard
    ]
    return found


Chain.advance, Chain.snapshot = advance, snapshot
stored_steps.install()
outcomes = []
for job in json.loads(sys.argv[2]):
    outcomes.append(seen := {})
    seen["status"] = main(job["words"])
Path(sys.argv[1], f"rank-{rank}.json").write_text(json.dumps(outcomes))
