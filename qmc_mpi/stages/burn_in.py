"""Moves walkers into equilibrium, measuring nothing."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from qmc_mpi.parallel.collectives import Collectives
from qmc_mpi.sampling.metropolis import QUICK_ADAPTATION, Sweep
from qmc_mpi.sampling.streams import Stream
from qmc_mpi.sampling.walkers import Walkers
from qmc_mpi.stages import saving
from qmc_mpi.stages.census import take_census
from qmc_mpi.stages.job import Chain, Job, Snapshot
from qmc_mpi.stages.progress import Progress
from qmc_mpi.stages.stepping import stop_if_asked, take_steps
from qmc_mpi.stages.system import Inputs, State, System, Target


def burn_in_step(
    system: System,
    target: Target,
    adaptation: float,
    collectives: Collectives,
    state: State,
    walkers: Walkers | Sweep,
    inputs: Inputs,
) -> tuple[State, Walkers, dict[str, Any]]:
    moved = system.move(collectives, target(state, inputs), state, walkers, inputs)
    _, census = take_census(system, collectives, moved, inputs)
    width = system.adapted_width(state, census.acceptance, adaptation)
    report = {
        "acceptance": census.acceptance,
        "move_width": width,
        "replaced": census.replaced,
        "checkpoint_due": census.checkpoint_due,
    }
    return state._replace(move_width=width, step=state.step + 1), census.healed, report


def burn_in(
    job: Job,
    start: Snapshot,
    stream: Stream,
    *,
    target: Target | None = None,
    adaptation: float = QUICK_ADAPTATION,
    repeat: int = 0,
    save: Callable[[Job, Chain], Snapshot] = saving.save,
) -> Snapshot:
    """Samples the network, unless another target is given. The stage is named after the stream."""
    start, steps = start.entering(stream.name.lower()), job.settings.sampler.burn_in
    done = int(start.state.step)
    if done >= steps:
        return start
    system = job.system(len(start.walkers.ages))
    step = partial(burn_in_step, system, target or system.network_log_abs, adaptation)
    mover, is_usual = job.mover(system.n_walkers, target), target is None and adaptation == QUICK_ADAPTATION
    chain = Chain(job, step, start, stream, repeat, mover=mover, is_reusable=is_usual)
    with Progress(job.journal, "burn-in", steps, done=done, lines=1) as progress:
        for number, report in take_steps(job, chain, steps, save):
            progress.count_faults(number, report)
            progress.update(
                number, "acceptance {acceptance:.2f}  move width {move_width:.3f} bohr".format(**report)
            )
    end = save(job, chain)
    stop_if_asked(job, end, before_compiling=True)
    return end


def settle_added_walkers(job: Job, training: Snapshot) -> Snapshot:
    """A burn-in in the midst of training. Its checkpoints are that training step's, with other walkers."""
    job.journal.say("The added walkers start as copies, so all take a burn-in first.")

    def save_within_training(job: Job, chain: Chain) -> Snapshot:
        moved = chain.snapshot()
        done = int(moved.state.step)
        settling = done if done < job.settings.sampler.burn_in else None
        return saving.save_snapshot(job, training._replace(walkers=moved.walkers, settling=settling))

    stream = Stream.ADDED_WALKERS
    state = training.state.without_training()._replace(step=np.int32(training.settling or 0))
    start = training._replace(state=state, stage=stream.name.lower())
    end = burn_in(
        job, start, stream, adaptation=0.0, repeat=int(training.state.step), save=save_within_training
    )
    return training._replace(walkers=end.walkers, settling=None)
