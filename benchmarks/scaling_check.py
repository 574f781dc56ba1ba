"""Sets the scaling model's messages and time beside those of real ranks, which may outnumber the cores.

Usage:
    mpicc -shared -fPIC -o meter.so benchmarks/mpi_meter.c
    mpirun -n 8 env LD_PRELOAD=$PWD/meter.so python benchmarks/scaling_check.py WORKLOAD

Each rank has four walkers, as each of 1024 has of 4096, so that the serial work shows. A rank's time is
its processor time outside MPI. The real job takes turns with the model's stand-in, which every rank runs
at once, since processes that share cores slow one another. Both times are rank 0's, the busiest.
"""

import ctypes
import sys
import time
from dataclasses import replace

import numpy as np
from stand_in import StandIn, changed, counted, seconds_a_step, warm_chain
from workloads import job_for

from qmc_mpi.parallel.launch import join_team
from qmc_mpi.parallel.team import Team

WALKERS_A_RANK, STEPS, TURNS = 4, 10, 7


def metered(name: str) -> float:
    return ctypes.c_double.in_dll(ctypes.CDLL(None), f"meter_{name}").value


def outside_mpi() -> float:
    return time.process_time() - metered("seconds")


def main(team: Team) -> None:
    ranks, walkers = team.size, WALKERS_A_RANK * team.size
    with job_for(f"{sys.argv[1]} sampler.walkers={walkers}", team) as job:
        job = changed(job, walkers)
        real, stand_in = warm_chain(job), warm_chain(replace(job, backend=StandIn(job, ranks)))
        turns, sent = [], []
        for _ in range(TURNS):
            team.gather(None)
            modelled = seconds_a_step(stand_in, STEPS, time.process_time)
            team.gather(None)
            before, measured = metered("bytes"), seconds_a_step(real, STEPS, outside_mpi)
            sent.append((metered("bytes") - before) / STEPS)
            turns.append((modelled, measured))
        if team.rank == 0:
            tallies = counted(job, real, walkers, ranks)
            expected = sum(share * one.bytes for each, share in tallies for one in each.messages)
            modelled, measured = 1e3 * np.median(turns, 0)
            print("ranks | bytes a step: model, measured | ms a step: model, measured")
            print(f"{ranks} | {expected:,.0f}, {np.mean(sent):,.0f} | {modelled:.1f}, {measured:.1f}")


if __name__ == "__main__":
    main(join_team())
