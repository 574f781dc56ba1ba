"""A MODEL of KFAC training's strong and weak scaling, on cores like this one and on H100 cards.

Usage: python benchmarks/scaling_model.py WORKLOAD

On cores, a step is the measured time of the busiest rank's whole step, and its real messages on the network
below. On cards nothing is measured: the step's counted work is divided by the rates below. Ranks that are
slower than others, and contention for memory or links, are not modelled. Nor is a median by sums
timed: its calls are counted, and a sort of 16,384 energies stands for its arithmetic.
scaling_check.py tests the messages' sizes and the time outside them. Nothing here tests the network.
"""

import math
import sys
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from stand_in import StandIn, changed, counted, seconds_a_step, warm_chain
from workloads import job_for

from qmc_mpi.optimizers.dealing import Party, parties
from qmc_mpi.optimizers.stacks import is_large, sides
from qmc_mpi.stages.job import Job
from qmc_mpi.workflows.tally import Message, Tally


class Network(NamedTuple):
    """Each rank has a link of its own."""

    call: float  # seconds
    latency: float  # seconds a hop
    bytes_a_second: float
    added_a_second: float  # bytes, in a sum

    def seconds(self, message: Message, ranks: int) -> float:
        """A gather by recursive doubling, and a sum by Rabenseifner's reduce-scatter and gather."""
        hops = math.ceil(math.log2(ranks)) * self.latency
        if message.kind == "gather":
            return self.call + hops + (ranks - 1) * message.bytes / self.bytes_a_second
        passed = (ranks - 1) / ranks * message.bytes
        return self.call + 2 * (hops + passed / self.bytes_a_second) + passed / self.added_a_second


RANKS = (1, 4, 16, 64, 256, 1024)
WALKERS = {"strong": lambda _: 4096, "weak": lambda ranks: 256 * ranks}
# A rank with more walkers than FEW is timed with that many, and the rest are added at their measured cost.
FEW, MANY, STEPS, TURNS = 16, 128, 10, 15
# InfiniBand of 100 Gbit/s, and of 400 Gbit/s with a wait for the card's stream in every call.
CORES_NETWORK, CARDS_NETWORK = Network(0, 2e-6, 12.5e9, 15e9), Network(20e-6, 3e-6, 50e9, 1e12)
# FLOP/s of an H100: 30% of its float32 peak over a whole step, and small factorisations in float64.
CARD_RATE, CARD_SOLVE_RATE = 20e12, 0.3e12
# Seconds for each kernel and each launch, times their counts for the production FermiNet on N2 alone.
CARD_OVERHEAD = 2e-6 * 1800 + 10e-6 * 230


def timed(job: Job) -> dict[tuple[int, int], float]:
    """Seconds a step, by the ranks and the walkers of each."""
    cases = {(1, MANY)} | {(n, min(FEW, total(n) // n)) for n in RANKS for total in WALKERS.values()}
    chains = {
        (n, own): warm_chain(replace(changed(job, n * own), backend=StandIn(job, n))) for n, own in cases
    }
    turns = [[seconds_a_step(chain, STEPS) for chain in chains.values()] for _ in range(TURNS)]
    # A median would spare the short turns the machine's slow spells, which every long turn meets.
    means, errors = np.mean(turns, 0), np.std(turns, 0, ddof=1) / math.sqrt(TURNS)
    print(f"the measured times have standard errors of up to {(errors / means).max():.0%}")
    return dict(zip(chains, means.tolist(), strict=True))


def solve_flops(party: Party, input_period: int) -> float:
    total = 0.0
    for layer in (layer for group in party.groups for layer in group):
        a, g = sides(layer)
        total += (a**3 / (input_period if is_large(layer) else 1) + g**3) / 3
        total += 2 * a * g * (a + g) / party.members
    return total


def on_network(network: Network, tallies: list[tuple[Tally, float]], ranks: int) -> float:
    return sum(share * network.seconds(one, ranks) for each, share in tallies for one in each.messages)


def main() -> None:
    with job_for(f"{sys.argv[1]} sampler.walkers={FEW}") as job:
        seconds, chain, period = (
            timed(job),
            warm_chain(changed(job, FEW)),
            job.settings.optimizer.input_period,
        )
        each = (seconds[1, MANY] - seconds[1, FEW]) / (MANY - FEW)
        print(f"measured: {1e3 * each:.2f} ms a walker")
        print("device | scaling | ranks | step (ms) | of which serial | of which network | efficiency")
        rows, alone = [], {}
        for kind, total in WALKERS.items():
            for ranks in RANKS:
                own, tallies = total(ranks) // ranks, counted(job, chain, total(ranks), ranks)
                solves = max(solve_flops(x, period) for x in parties(job.wavefunction.dense_layers, ranks))
                by_device = {
                    "core": (own * each, seconds[ranks, min(own, FEW)] - min(own, FEW) * each, CORES_NETWORK),
                    "H100": (
                        sum(share * one.flops for one, share in tallies) / CARD_RATE,
                        CARD_OVERHEAD + solves / CARD_SOLVE_RATE,
                        CARDS_NETWORK,
                    ),
                }
                for device, (shared, serial, network) in by_device.items():
                    step = shared + serial + (sent := on_network(network, tallies, ranks))
                    ideal = alone.setdefault((device, kind), step) / ranks * total(ranks) / total(1)
                    times = " | ".join(f"{1e3 * part:,.1f}" for part in (step, serial, sent))
                    rows.append((device, f"{device} | {kind} | {ranks} | {times} | {ideal / step:.0%}"))
        print(*(row for _, row in sorted(rows, key=lambda row: row[0] != "core")), sep="\n")


if __name__ == "__main__":
    main()
