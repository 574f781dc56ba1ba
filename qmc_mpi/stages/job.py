"""What every stage's loop works with."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import jax
import numpy as np

from qmc_mpi.ansatz import Wavefunction
from qmc_mpi.config.own_parts import NO_PARTS, OwnParts
from qmc_mpi.config.settings import Settings
from qmc_mpi.molecule import Molecule
from qmc_mpi.parallel.backend import Backend, Step
from qmc_mpi.sampling.streams import Stream, stream_key
from qmc_mpi.stages.cost import chunk_sizes
from qmc_mpi.stages.pacing import Pacer
from qmc_mpi.stages.snapshot import Snapshot
from qmc_mpi.stages.system import Inputs, System
from qmc_mpi.storage.journal import Journal
from qmc_mpi.storage.lock import DirectoryLock
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.storage.tables import StepTable

T = TypeVar("T")


@dataclass(frozen=True)
class Job:
    settings: Settings
    molecule: Molecule
    wavefunction: Wavefunction
    backend: Backend
    directory: RunDirectory
    journal: Journal
    placement: list[dict[str, Any]]  # where each rank runs
    started: float  # time.monotonic()
    timings: dict[str, float] = field(default_factory=dict)  # seconds, by stage
    pacer: Pacer = field(default_factory=Pacer)
    history: list[str] = field(default_factory=list)  # where the run started from, and what changed since
    lock: DirectoryLock | None = None  # the leader's
    own: OwnParts = NO_PARTS

    def system(self, n_walkers: int) -> System:
        chunks = chunk_sizes(self.wavefunction, self.settings, self.backend.hardware.chunk_bytes)
        return System(self.settings, self.wavefunction, chunks, n_walkers)

    def write(self, action: Callable[[], T]) -> T:
        """Runs `action` on the leader, if the directory is still this job's. Every process must call this."""

        def if_still_locked() -> T:
            if self.lock:
                self.lock.confirm()
            return action()

        return self.backend.team.on_leader(if_still_locked)

    def table(self, stage: str, steps_done: int = 0) -> StepTable:
        if not self.backend.team.is_leader:
            return StepTable(None)
        if self.lock:
            self.lock.confirm()
        return StepTable(self.directory.table(stage), steps_done)

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self.timings[stage] = round(time.monotonic() - start, 3)


class Chain:
    """A compiled step, with its state and walkers on the devices."""

    def __init__(self, job: Job, step: Step, start: Snapshot, stream: Stream, repeat: int = 0) -> None:
        self._backend = job.backend
        self.start = start  # snapshots take from it all that no step changes
        self._step = job.backend.compile(step)
        self.state = job.backend.replicate(start.state)
        self._walkers = job.backend.distribute(start.walkers)
        nuclei = job.molecule.nuclei(job.settings.run.precision)
        key = stream_key(job.settings.run.seed, stream, repeat)
        self._inputs = {
            due: job.backend.replicate(Inputs(nuclei, key, np.bool_(due))) for due in (False, True)
        }

    def advance(self, *, checkpoint_due: bool = False) -> dict[str, Any]:
        """Takes one step, and returns its report as Python numbers."""
        self.state, self._walkers, report = self._step(
            self.state, self._walkers, self._inputs[checkpoint_due]
        )
        # A host collective must not overtake the step's own.
        jax.block_until_ready(self.state)
        return {name: value.item() for name, value in jax.device_get(report).items()}

    def note(self, **fields: Any) -> None:
        """Updates what snapshots hold besides the state and the walkers."""
        self.start = self.start._replace(**fields)

    def trace(self) -> Any:
        """The step as JAX has traced it, ready to be lowered for any platform and examined."""
        return self._step.trace(self.state, self._walkers, self._inputs[False])  # type: ignore[attr-defined]

    def snapshot(self) -> Snapshot:
        """Every process must call this."""
        walkers = self._backend.collect(self._walkers, len(self.start.walkers.ages))
        return self.start._replace(state=jax.device_get(self.state), walkers=walkers)
