"""What every stage's loop works with."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from qmc_mpi.ansatz import Wavefunction
from qmc_mpi.config.settings import Settings
from qmc_mpi.molecule import Molecule
from qmc_mpi.molecule.hartree_fock import HartreeFock
from qmc_mpi.parallel.backend import Backend, Step
from qmc_mpi.sampling.streams import Stream, stream_key
from qmc_mpi.sampling.walkers import Walkers
from qmc_mpi.stages.cost import chunk_sizes
from qmc_mpi.stages.system import Inputs, State, System
from qmc_mpi.storage.journal import Journal
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.storage.tables import StepTable


class Snapshot(NamedTuple):
    """A run between two steps, on the host, whatever the shard count. Stages hand it to one another."""

    state: State
    walkers: Walkers  # all of them
    hartree_fock: HartreeFock | None

    def for_next_stage(self, optimizer: Any = None) -> "Snapshot":
        return self._replace(state=self.state._replace(optimizer=optimizer, step=np.int32(0)))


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

    def system(self, n_walkers: int) -> System:
        chunks = chunk_sizes(self.wavefunction, self.settings, self.backend.hardware.chunk_bytes)
        return System(self.settings, self.wavefunction, chunks, n_walkers)

    def table(self, stage: str, steps_done: int = 0) -> StepTable:
        return StepTable(self.directory.table(stage) if self.backend.team.is_leader else None, steps_done)

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self.timings[stage] = round(time.monotonic() - start, 3)


class Chain:
    """A compiled step, with its state and walkers on the devices."""

    def __init__(self, job: Job, step: Step, start: Snapshot, stream: Stream, repeat: int = 0) -> None:
        self._backend, self._start = job.backend, start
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

    def trace(self) -> Any:
        """The step as JAX has traced it, ready to be lowered for any platform and examined."""
        return self._step.trace(self.state, self._walkers, self._inputs[False])  # type: ignore[attr-defined]

    def snapshot(self) -> Snapshot:
        """Every process must call this."""
        walkers = self._backend.collect(self._walkers, len(self._start.walkers.ages))
        return self._start._replace(state=jax.device_get(self.state), walkers=walkers)
