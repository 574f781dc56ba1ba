"""When this process wants a checkpoint, and when it wants the job to stop."""

import math
import time
from dataclasses import dataclass, field

from qmc_mpi.config.fields import duration_seconds
from qmc_mpi.config.run_settings import RunSettings
from qmc_mpi.parallel import allocation, stop_signals
from qmc_mpi.storage.checkpoint_folder import is_kept

_SECONDS_TO_EXIT = 1.0
# Slurm's clock counts whole seconds, and the job's script has yet to requeue it.
_SECONDS_FOR_SLURM = 10.0


@dataclass
class Pacer:
    deadline: float = math.inf  # time.monotonic()
    deadline_name: str = ""
    saved_at: float = field(default_factory=time.monotonic)
    has_progressed: bool = False  # a time limit never stops a job before it has done something
    step_seconds: float = 0.0  # the last step's, if it compiled nothing
    compile_seconds: float = 0.0  # the longest first step's
    may_compile_again: bool = False  # in any step, as when a neighbour list overflows
    save_seconds: float = 0.0  # the longest save's

    def set_deadline(self, settings: RunSettings, began: float, *, asks_scheduler: bool) -> None:
        """`began` is when the command did. One process's deadline stops them all."""
        limits = [(math.inf, "")]
        if settings.walltime:
            limits.append(
                (began + duration_seconds(settings.walltime), f"run.walltime ({settings.walltime})")
            )
        if asks_scheduler and (left := allocation.seconds_left()) is not None:
            limits.append((time.monotonic() + left - _SECONDS_FOR_SLURM, "Slurm's time limit"))
        self.deadline, self.deadline_name = min(limits)

    def reason_to_stop(self, *, before_compiling: bool = False) -> str | None:
        # A wish takes one step to reach the other processes, and comes up to one step late.
        needed = 2 * self.step_seconds + 2 * self.save_seconds + _SECONDS_TO_EXIT
        needed += self.compile_seconds * (before_compiling or self.may_compile_again)
        is_late = self.has_progressed and time.monotonic() + needed >= self.deadline
        return stop_signals.received() or (self.deadline_name if is_late else None)

    def wants_checkpoint(self, settings: RunSettings, stage: str, step: int) -> bool:
        """After `step`, which is about to be taken."""
        every = settings.checkpoint_every
        if isinstance(every, int):
            is_due = step % every == 0
        else:
            is_due = time.monotonic() - self.saved_at >= duration_seconds(every)
        return is_due or is_kept(settings, stage, step) or self.reason_to_stop() is not None
