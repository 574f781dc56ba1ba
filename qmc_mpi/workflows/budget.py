"""run.budget: times a few steps, and chooses how many of them a new run takes."""

import math
import time
from collections.abc import Collection
from dataclasses import replace

from qmc_mpi.config.fields import duration_seconds
from qmc_mpi.config.identity import LENGTHS
from qmc_mpi.errors import InputError
from qmc_mpi.estimators.spin_hold import WATCH_PERIOD
from qmc_mpi.estimators.trust import FEWEST_STEPS
from qmc_mpi.sampling.streams import Stream
from qmc_mpi.sampling.walkers import resized
from qmc_mpi.stages.burn_in import burn_in_chain
from qmc_mpi.stages.chain import Chain
from qmc_mpi.stages.evaluate import evaluation_chain
from qmc_mpi.stages.job import Job
from qmc_mpi.stages.snapshot import Snapshot
from qmc_mpi.stages.train import training_chain, training_start

# Of the budget: what the timing of one stage may take, and what is kept for saving and for slow spells.
_TIMED_SHARE, _SPARE_SHARE = 0.015, 0.05
_LONGEST_TIMING = 20.0  # seconds
_EVALUATION_SHARE = 0.2  # of the time for steps
_GROWTHS = 2  # of the neighbour lists in a usual run, each of which compiles the step again


def within_budget(job: Job, first: Snapshot, keys: Collection[str], began: float) -> Job:
    """Every process must call this. `began` is by time.monotonic(). The timed steps are thrown away."""
    settings = job.settings
    budget = duration_seconds(settings.run.budget or "")
    job.journal.say("Timing a few steps, to fit the run into its budget.")
    pretrains = first.stage == "pretrain_burn_in"
    if job.wavefunction.reach:
        # The lists' sizes follow the walkers, and the run then finds these very programs compiled.
        settling = burn_in_chain(job, first, Stream.BURN_IN)
        for _ in range(settings.sampler.burn_in):
            settling.advance()
        first = settling.snapshot()
    limit, before = min(_TIMED_SHARE * budget, _LONGEST_TIMING), time.monotonic()
    trained = training_start(job, first)
    seconds = {"train.steps": _step_seconds(job, training := training_chain(job, trained), limit)}
    compiling = max(time.monotonic() - before - limit, 0)
    evaluated = first._replace(walkers=resized(first.walkers, settings.evaluation_walkers))
    evaluated = evaluated.entering("evaluate")._replace(rooms=training.start.rooms)
    del training
    seconds["evaluate.steps"] = _step_seconds(job, evaluation_chain(job, evaluated, 0), limit)

    # A step of burn-in or pretraining takes about half as long as one of training.
    others = settings.sampler.burn_in * (
        1 + pretrains + (settings.evaluation_walkers > settings.sampler.walkers)
    )
    others += pretrains * settings.pretrain.steps
    fixed = others * seconds["train.steps"] / 2 + pretrains * compiling
    fixed += _GROWTHS * compiling * bool(job.wavefunction.reach)
    fixed += sum(settings.flat()[key] * seconds[key] for key in LENGTHS - {*keys})
    left = (1 - _SPARE_SHARE) * budget - (time.monotonic() - began) - fixed
    shares = {"train.steps": 1 - _EVALUATION_SHARE, "evaluate.steps": _EVALUATION_SHARE}
    steps = {
        key: _rounded(left * shares[key] / sum(map(shares.__getitem__, keys)) / seconds[key]) for key in keys
    }
    least = fixed + sum(FEWEST_STEPS * seconds[key] for key in keys)

    def decide() -> tuple[dict[str, int], float]:
        so_far = time.monotonic() - began
        if least > 2 * budget:
            raise InputError(
                f"run.budget={settings.run.budget} is too short, since a training step takes "
                f"{seconds['train.steps']:.2g} s. Give {math.ceil((so_far + least) / 60)}m or more, fewer "
                "sampler.walkers, or more ranks."
            )
        return steps, so_far + fixed + sum(steps[key] * seconds[key] for key in keys)

    steps, total = job.backend.team.on_leader(decide)
    chosen = ", ".join(f"{key}={steps[key]}" for key in sorted(steps, reverse=True))
    job.journal.say(f"For run.budget={settings.run.budget}, the run takes {chosen}.")
    if total > budget:
        job.journal.warn(f"Fewer steps would tell nothing, so the job will take about {total:.0f} s in all.")
    return replace(job, settings=settings.changed(steps))


def _step_seconds(job: Job, chain: Chain, limit: float) -> float:
    """The mean of whole periods of the spin's measurement, if there is time for one."""
    # The first step compiles, and the second fills memory pools.
    chain.advance()
    chain.advance()
    began, elapsed = time.monotonic(), [0.0]
    while len(elapsed) < 3 or elapsed[-1] < limit:
        rooms = chain.start.rooms
        chain.advance()
        if chain.start.rooms != rooms:
            began, elapsed = time.monotonic(), []
        elapsed.append(job.backend.team.broadcast(time.monotonic() - began))
    count = (len(elapsed) - 1) // WATCH_PERIOD * WATCH_PERIOD or len(elapsed) - 1
    return (elapsed[-1] - elapsed[-1 - count]) / count


def _rounded(steps: float) -> int:
    """Down to tens."""
    return max(int(steps) // 10 * 10, FEWEST_STEPS)
