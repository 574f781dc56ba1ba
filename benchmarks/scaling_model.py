"""A MODEL of strong and weak scaling, from times measured on one device and the step's real messages.

Usage: python benchmarks/scaling_model.py WORKLOAD

A step is a shard's walkers at a measured cost each, the measured work that every rank repeats (the slowest
shard's solve, and the median of all energies), and the messages on the network below. Ranks that are slower
than others, and contention for memory or links, are not modelled.
"""

import math
import sys
from contextlib import ExitStack
from functools import partial
from typing import Any

import jax
import numpy as np
from workloads import job_for

from qmc_mpi.optimizers.dealing import group_flops, owners, solve_groups
from qmc_mpi.sampling.walkers import resized
from qmc_mpi.stages.chain import Chain
from qmc_mpi.stages.job import Job
from qmc_mpi.stages.train import job_optimizer, training_chain
from qmc_mpi.steps.moving import after_moves
from qmc_mpi.steps.objective import clipping
from qmc_mpi.steps.train import train_step
from qmc_mpi.workflows.benchmark import median_seconds
from qmc_mpi.workflows.phases import compute_phases
from qmc_mpi.workflows.snapshots import untrained
from qmc_mpi.workflows.tally import Message, tally

RANKS = (1, 4, 16, 64, 256, 1024)
WALKERS = {"strong": lambda _: 4096, "weak": lambda ranks: 256 * ranks}
BY_WALKER = ("sampling", "local_energy", "gradient_and_curvature")
# Each rank has a link of its own, like 100 Gbit/s InfiniBand's.
LATENCY, BYTES_A_SECOND = 2e-6, 12.5e9
FEW, MANY, REPEATS = 4, 64, 9


def network_seconds(message: Message, ranks: int) -> float:
    """A gather by recursive doubling, and a sum by Rabenseifner's reduce-scatter and gather."""
    rounds = math.ceil(math.log2(ranks))
    if message.kind == "gather":
        return rounds * LATENCY + (ranks - 1) * message.bytes / BYTES_A_SECOND
    return 2 * (rounds * LATENCY + (ranks - 1) / ranks * message.bytes / BYTES_A_SECOND)


def messages(job: Job, chain: Chain, walkers: int, ranks: int) -> list[Message]:
    step = after_moves(job.moves(walkers).step, partial(train_step, job.system(walkers), job_optimizer(job)))
    return tally(step, chain.start.state, resized(chain.start.walkers, walkers), chain.inputs, ranks).messages


def measure(stack: ExitStack, workload: str) -> tuple[Job, Chain, dict[tuple[str, int], float]]:
    """Seconds, by what was timed and for how many walkers or shards."""
    actions: dict[Any, Any] = {}
    for count in (MANY, FEW):
        job = stack.enter_context(job_for(f"{workload} sampler.walkers={count}"))
        chain = training_chain(job, untrained(job, None))
        actions |= {(name, count): run for name, run in compute_phases(job, chain).items() if name != "solve"}
    groups = solve_groups(job.wavefunction.dense_layers)
    solves = {}
    # More shards than groups change nothing.
    for shards in {min(ranks, len(groups)) for ranks in RANKS}:
        loads = np.bincount(owners(groups, shards), [group_flops(group) for group in groups])
        solves[shards] = compute_phases(job, chain, shards, int(loads.argmax()))["solve"]
    actions |= {("solve", ranks): solves[min(ranks, len(groups))] for ranks in RANKS}
    for count in {total(ranks) for total in WALKERS.values() for ranks in RANKS}:
        energies = np.random.default_rng(0).standard_normal(count)
        actions["median", count] = partial(jax.jit(clipping), energies, np.ones(count, bool), 5.0)
    return job, chain, median_seconds(job.backend.team, actions, REPEATS)


def main() -> None:
    with ExitStack() as stack:
        job, chain, seconds = measure(stack, sys.argv[1])
        few, many = (sum(seconds[name, count] for name in BY_WALKER) for count in (FEW, MANY))
        each = (many - few) / (MANY - FEW)
        print(f"measured: {1e3 * each:.2f} ms a walker, and {1e3 * (few - FEW * each):.1f} ms a step")
        print(
            "scaling | ranks | in ms: walkers | solve | median | network | step | efficiency | if not dealt"
        )
        for kind, total in WALKERS.items():
            for ranks in RANKS:
                own, median = few + each * (total(ranks) / ranks - FEW), seconds["median", total(ranks)]
                sent = [network_seconds(one, ranks) for one in messages(job, chain, total(ranks), ranks)]
                parts = (own, seconds["solve", ranks], median, sum(sent))
                undealt = own + seconds["solve", 1] + median + sum(sent[:2])
                if ranks == 1:
                    alone = sum(parts)
                ideal = alone / ranks * total(ranks) / total(1)
                times = " | ".join(f"{1e3 * part:,.1f}" for part in (*parts, sum(parts)))
                print(f"{kind} | {ranks} | {times} | {ideal / sum(parts):.0%} | {ideal / undealt:.0%}")


if __name__ == "__main__":
    main()
