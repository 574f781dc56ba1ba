"""One shard of a job of any size, alone in this process: its real step, with no message sent."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax
import numpy as np

from qmc_mpi.fusion import materialised
from qmc_mpi.optimizers.dealing import group_flops, parties
from qmc_mpi.parallel.backend import Backend
from qmc_mpi.parallel.collectives import Collectives
from qmc_mpi.parallel.team import Team
from qmc_mpi.stages.chain import Chain
from qmc_mpi.stages.job import Job
from qmc_mpi.stages.replicas import with_sketches
from qmc_mpi.stages.train import job_optimizer, training_chain
from qmc_mpi.steps.holding import after_dealing, deal_step
from qmc_mpi.steps.moving import after_moves
from qmc_mpi.steps.train import train_step
from qmc_mpi.workflows.phases import silent
from qmc_mpi.workflows.snapshots import untrained
from qmc_mpi.workflows.tally import Tally, tally


class StandIn(Backend):
    """It takes the other shards for copies of itself, and has the solves of the busiest."""

    def __init__(self, job: Job, shards: int) -> None:
        super().__init__(Team(), job.backend.hardware)
        every = parties(job.wavefunction.dense_layers, shards)
        self.shards = shards
        self._index = max(every, key=lambda party: sum(map(group_flops, party.groups))).first

    def compile(self, step):
        def alone(index, *arguments):
            others = silent(Collectives(self.shards, index, materialised, materialised))
            return step(others if self.shards > 1 else Collectives(), *arguments)

        return partial(
            jax.jit(alone, compiler_options=self.compiler_options), jax.device_put(np.int32(self._index))
        )


def changed(job: Job, walkers: int, **optimizer: float) -> Job:
    """It hardly learns, since a stand-in's natural gradient has the wrong columns."""
    settings = job.settings
    sections = {
        "sampler": settings.sampler.model_copy(update={"walkers": walkers}),
        "optimizer": settings.optimizer.model_copy(update={"learning_rate": 1e-9, **optimizer}),
    }
    return replace(job, settings=settings.model_copy(update=sections))


def warm_chain(job: Job) -> Chain:
    """Past compiling, and past the first steps, which all measure every factor."""
    chain = training_chain(job, untrained(job, None))
    for _ in range(2 + job.settings.optimizer.input_period):
        chain.advance()
    return chain


def seconds_a_step(chain: Chain, steps: int, clock: Callable[[], float] = time.perf_counter) -> float:
    began = clock()
    skipped = sum(chain.advance()["skipped"] for _ in range(steps))
    assert not skipped, "a skipped update is not a usual step's work"
    return (clock() - began) / steps


def counted(job: Job, chain: Chain, walkers: int, shards: int) -> list[tuple[Tally, float]]:
    """Of a usual step, and of one that measures every factor, each with its share of the steps."""
    period, found = job.settings.optimizer.input_period, []
    some = jax.tree.map(lambda rows: np.resize(rows, (walkers, *rows.shape[1:])), chain.start.walkers)
    for input_period, share in [(period, 1 - 1 / period), (1, 1 / period)][period == 1 :]:
        sized = changed(job, walkers, input_period=input_period)
        optimizer = job_optimizer(sized)
        step = with_sketches(partial(train_step, sized.system(walkers), optimizer))
        step = after_moves(sized.moves(walkers).step, step)
        step = after_dealing(partial(deal_step, optimizer), step) if optimizer.holds else step
        found.append((tally(step, chain.start.state, some, chain.whole_inputs, shards), share))
    return found
