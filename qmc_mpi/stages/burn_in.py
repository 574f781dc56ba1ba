"""Moves walkers into equilibrium, measuring nothing."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from qmc_mpi.chunks import Tree
from qmc_mpi.sampling.metropolis import QUICK_ADAPTATION
from qmc_mpi.sampling.streams import Stream
from qmc_mpi.stages import saving
from qmc_mpi.stages.chain import Chain
from qmc_mpi.stages.job import Job
from qmc_mpi.stages.programs import Program
from qmc_mpi.stages.progress import Progress
from qmc_mpi.stages.snapshot import Snapshot
from qmc_mpi.stages.stepping import stop_if_asked, take_steps
from qmc_mpi.steps.burn_in import burn_in_step


def burn_in_chain(
    job: Job,
    start: Snapshot,
    stream: Stream,
    *,
    moves: Program | None = None,
    constants: Mapping[str, Tree] | None = None,
    adaptation: float = QUICK_ADAPTATION,
    repeat: int = 0,
) -> Chain:
    """It samples the network, unless other `moves` are given."""
    count = len(start.walkers.ages)
    program = Program(partial(burn_in_step, job.system(count), adaptation), (burn_in_step, count, adaptation))
    return Chain(job, program, start, stream, repeat, moves=moves or job.moves(count), constants=constants)


def burn_in(
    job: Job,
    start: Snapshot,
    stream: Stream,
    *,
    save: Callable[[Job, Chain], Snapshot] = saving.save,
    **options: Any,
) -> Snapshot:
    """The stage is named after the stream. `options` are those of `burn_in_chain`."""
    start, steps = start.entering(stream.name.lower()), job.settings.sampler.burn_in
    done = int(start.state.step)
    if done >= steps:
        return start
    chain = burn_in_chain(job, start, stream, **options)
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
        return saving.save_snapshot(
            job, training._replace(walkers=moved.walkers, settling=settling, rooms=moved.rooms)
        )

    stream = Stream.ADDED_WALKERS
    state = training.state.without_training()._replace(step=np.int32(training.settling or 0))
    start = training._replace(state=state, stage=stream.name.lower())
    end = burn_in(
        job, start, stream, adaptation=0.0, repeat=int(training.state.step), save=save_within_training
    )
    return training._replace(walkers=end.walkers, settling=None, rooms=end.rooms)
