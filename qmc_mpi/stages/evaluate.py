"""Measures the energy with the parameters and the move width frozen."""

from functools import partial
from typing import Any

import numpy as np

from qmc_mpi.errors import Diverged
from qmc_mpi.parallel.collectives import Collectives
from qmc_mpi.sampling.streams import Stream
from qmc_mpi.sampling.walkers import Walkers, resized
from qmc_mpi.stages.burn_in import burn_in
from qmc_mpi.stages.job import Chain, Job, Snapshot
from qmc_mpi.stages.measurement import COLUMNS, measure
from qmc_mpi.stages.progress import Progress
from qmc_mpi.stages.system import Inputs, State, System


def evaluate_step(
    system: System, collectives: Collectives, state: State, walkers: Walkers, inputs: Inputs
) -> tuple[State, Walkers, dict[str, Any]]:
    found = measure(system, collectives, state, walkers, inputs)
    return state._replace(step=state.step + 1), found.walkers, found.columns


def evaluate(job: Job, trained: Snapshot, repeat: int) -> dict[str, np.ndarray]:
    """Returns evaluate.csv's columns. Each `repeat` has random numbers of its own."""
    steps, count = job.settings.evaluate.steps, job.settings.evaluation_walkers
    start = trained._replace(walkers=resized(trained.walkers, count))
    if count > len(trained.walkers.ages):
        start = burn_in(job, start, Stream.EVALUATE_BURN_IN, adaptation=0.0, repeat=repeat)
    chain = Chain(
        job, partial(evaluate_step, job.system(count)), start.for_next_stage(), Stream.EVALUATE, repeat
    )
    columns = {name: np.zeros(steps) for name in COLUMNS}
    total = 0.0
    with job.table("evaluate") as table, Progress(job.journal, "evaluate", steps, lines=10) as progress:
        for number in range(1, steps + 1):
            report = chain.advance()
            table.append({"step": number} | {name: report[name] for name in COLUMNS})
            if report["samples"] == 0:
                raise Diverged(
                    f"no walker has a finite energy at evaluation step {number}. "
                    "Train again with a lower optimizer.learning_rate or with run.precision=float64."
                )
            for name in COLUMNS:
                columns[name][number - 1] = report[name]
            total += report["energy"]
            progress.update(number, f"energy {total / number:.5f} Ha")
    return columns
