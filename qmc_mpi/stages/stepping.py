"""The loop of every stage: steps, checkpoints between them, and stopping in time."""

import time
from collections.abc import Callable, Iterator
from typing import Any

from qmc_mpi.errors import Parted, Stopped
from qmc_mpi.stages.chain import Chain
from qmc_mpi.stages.job import Job
from qmc_mpi.stages.saving import parted_and_saved
from qmc_mpi.stages.snapshot import Snapshot
from qmc_mpi.storage.tables import StepTable


def take_steps(
    job: Job,
    chain: Chain,
    steps: int,
    save: Callable[[Job, Chain], Snapshot],
    table: StepTable | None = None,
    is_enough: Callable[[int], bool] = lambda _: False,
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yields each step's number and report, up to step `steps`, and saves between steps when that is due.

    `is_enough`, given a step's number, ends the stage early, and must say the same on every process.
    The caller saves the stage's end. Raises Stopped or Parted, on every process at the same step.
    """
    pacer, watchdog = job.pacer, job.backend.team.watchdog
    stage, first = chain.start.stage, int(chain.start.state.step) + 1
    slowest = 0.0  # of the steps after the first, which compiles
    try:
        for number in range(first, steps + 1):
            if watchdog:
                usual = (slowest or pacer.compile_seconds) + pacer.save_seconds
                # A breakpoint may hold a step in debug mode.
                watchdog.begin_step(None if number == first or job.settings.run.debug else usual)
            began, pacer.has_progressed, rooms = time.monotonic(), True, chain.start.rooms
            pacer.may_compile_again = rooms is not None
            try:
                report = chain.advance(checkpoint_due=pacer.wants_checkpoint(job.settings.run, stage, number))
            except Parted as error:
                if table:
                    table.sync()
                raise parted_and_saved(job, save(job, chain), str(error)) from None
            seconds = time.monotonic() - began
            if number == first or chain.start.rooms != rooms:
                pacer.compile_seconds = max(pacer.compile_seconds, seconds)
            else:
                pacer.step_seconds, slowest = seconds, max(slowest, seconds)
            report["seconds"] = round(seconds, 6)
            yield number, report
            if job.on_step:
                told = {key: x for key, x in report.items() if key != "checkpoint_due" and "/" not in key}
                job.on_step(stage, number, told)
            is_last = number == steps or is_enough(number)
            if table and (report["checkpoint_due"] or is_last):
                table.sync()
            if is_last:
                return
            if report["checkpoint_due"]:
                stop_if_asked(job, save(job, chain))
    finally:
        if watchdog:
            watchdog.end_steps()


def stop_if_asked(job: Job, saved: Snapshot, *, before_compiling: bool = False) -> None:
    """Every process must call this, with nothing done since the checkpoint that holds `saved`."""
    reasons = job.backend.team.gather(job.pacer.reason_to_stop(before_compiling=before_compiling))
    if reason := next(filter(None, reasons), None):
        raise Stopped(
            f"{reason} stopped the job at {saved.place}. It is saved in {job.run_path}: "
            "run the same command again to carry on."
        )
