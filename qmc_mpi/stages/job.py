"""What every stage's loop works with."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from qmc_mpi.ansatz.psi import Context
from qmc_mpi.ansatz.wavefunction import Wavefunction
from qmc_mpi.config.own_parts import NO_PARTS, OwnParts
from qmc_mpi.config.settings import Settings
from qmc_mpi.molecule.molecule import Molecule, Nuclei
from qmc_mpi.optimizers.stacked import stacked
from qmc_mpi.parallel.backend import Backend, CompiledStep
from qmc_mpi.stages.frozen import FrozenStack, frozen_stacks
from qmc_mpi.stages.pacing import Pacer
from qmc_mpi.stages.probing import Probed
from qmc_mpi.stages.programs import Program, Programs
from qmc_mpi.stages.spectrum import Spectrum
from qmc_mpi.steps.cost import chunk_sizes
from qmc_mpi.steps.geometries import PLACES
from qmc_mpi.steps.moving import move_step
from qmc_mpi.steps.system import System
from qmc_mpi.storage.journal import Journal
from qmc_mpi.storage.lock import DirectoryLock
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.storage.tables import StepTable
from qmc_mpi.version import installed_versions

T = TypeVar("T")
# Is told each step's stage, number and report.
Listener = Callable[[str, int, dict[str, Any]], object]


@dataclass(frozen=True)
class Carried:
    """What the jobs of one command, such as a scan's points, hand on to one another."""

    programs: Programs
    pacer: Pacer = field(default_factory=Pacer)
    stored: Settings | None = None  # of the series, if an earlier command began it
    lengthened_by: tuple[Path, str] | None = None  # the series' directory, and its key for this job's steps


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
    programs: Programs
    probed: Probed
    timings: dict[str, float] = field(default_factory=dict)  # seconds, by stage
    pacer: Pacer = field(default_factory=Pacer)
    history: list[str] = field(default_factory=list)  # where the run started from, and what changed since
    lock: DirectoryLock | None = None  # the leader's
    own: OwnParts = NO_PARTS
    warnings: tuple[str, ...] = ()  # of this process's set-up
    on_step: Listener | None = None
    lengthened_by: tuple[Path, str] | None = None  # as in `Carried`
    within: Path | None = None  # the run, if `directory` is only a folder of it, as a DMC walk's is
    frozen: tuple[FrozenStack, ...] = ()  # of states.below
    geometries: tuple[Molecule, ...] = ()  # if several train its network together; `molecule` is the first

    @property
    def run_path(self) -> Path:
        return self.within or self.directory.path

    def above(self, spectrum: Spectrum | None) -> "Job":
        """The same job, which knows the lower runs' networks."""
        return replace(
            self, frozen=frozen_stacks(spectrum.lower if spectrum else (), self.molecule, self.own)
        )

    def system(self, n_walkers: int) -> System:
        def of(wavefunction: Wavefunction) -> System:
            chunks = chunk_sizes(wavefunction, self.settings, self.backend.hardware.chunk_bytes)
            return System.of(self.settings, self.molecule, wavefunction, chunks, n_walkers, self.own)

        return replace(
            of(self.wavefunction),
            frozen=tuple((of(x.wavefunction), len(x.states)) for x in self.frozen),
            n_geometries=len(self.geometries) or 1,
        )

    def context(self, axes: np.ndarray | None, dtype: DTypeLike, **constants: Any) -> Context:
        """With several geometries, `axes` has a leading axis for them, and this is the first one's."""
        if not self.geometries:
            return Context.of(self.molecule, dtype, axes, **constants)
        assert axes is not None
        places = stacked(
            Context.of(x, dtype, own).place for x, own in zip(self.geometries, axes, strict=True)
        )
        return Context.of(self.molecule, dtype, axes[0], **constants, **{PLACES: places})

    def nuclei(self, axes: np.ndarray | None) -> Nuclei:
        """As a checkpoint holds them."""
        context = self.context(axes, np.float64)
        return context.constants[PLACES][0] if self.geometries else context.nuclei

    def compiled(self, program: Program) -> CompiledStep:
        """Every process must call this."""
        frozen = tuple((x.ansatz.model_dump_json(), len(x.states)) for x in self.frozen)
        program = program._replace(name=(program.name, self.probed.digests, frozen, len(self.geometries)))
        return self.programs.compiled(program, self.backend, self.settings, self.molecule, self.own)

    def moves(self, n_walkers: int) -> Program:
        """Those that sample the network."""
        system = self.system(n_walkers)
        return Program(partial(move_step, system, system.psi), (move_step, n_walkers))

    def launch_fields(self) -> dict[str, Any]:
        """Where and with what it runs, as a result and a benchmark record it."""
        return {
            "backend": self.backend.name,
            "ranks": self.backend.team.size,
            "shards": self.backend.shards,
            "device": self.backend.hardware.platform,
            "placement": self.placement,
            "versions": installed_versions(),
        }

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
        path = self.directory.table_to_write(stage)
        if not self.settings.run.tensorboard:
            return StepTable(path, steps_done)
        from qmc_mpi.storage.tensorboard import MirroredTable

        return MirroredTable(path, steps_done, self.directory.path / "tensorboard" / stage)

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self.timings[stage] = round(time.monotonic() - start, 3)
