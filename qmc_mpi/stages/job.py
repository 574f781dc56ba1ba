"""What every stage's loop works with."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from qmc_mpi.ansatz import Wavefunction
from qmc_mpi.config.own_parts import NO_PARTS, OwnParts
from qmc_mpi.config.settings import Settings
from qmc_mpi.hamiltonian.pseudopotential import pseudopotentials_of
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.parallel.backend import Backend, CompiledStep
from qmc_mpi.parallel.collectives import Collectives
from qmc_mpi.sampling.walkers import Walkers
from qmc_mpi.stages.pacing import Pacer
from qmc_mpi.stages.programs import Program, Programs
from qmc_mpi.steps.cost import chunk_sizes
from qmc_mpi.steps.system import Inputs, State, System, Target
from qmc_mpi.storage.journal import Journal
from qmc_mpi.storage.lock import DirectoryLock
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.storage.tables import StepTable

T = TypeVar("T")
# Is told each step's stage, number and report.
Listener = Callable[[str, int, dict[str, Any]], object]


@dataclass(frozen=True)
class Carried:
    """What the jobs of one command, such as a scan's points, hand on to one another."""

    programs: Programs
    pacer: Pacer = field(default_factory=Pacer)
    stored: Settings | None = None  # of the series, if an earlier command began it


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
    timings: dict[str, float] = field(default_factory=dict)  # seconds, by stage
    pacer: Pacer = field(default_factory=Pacer)
    history: list[str] = field(default_factory=list)  # where the run started from, and what changed since
    lock: DirectoryLock | None = None  # the leader's
    own: OwnParts = NO_PARTS
    warnings: tuple[str, ...] = ()  # of this process's set-up
    on_step: Listener | None = None

    def system(self, n_walkers: int) -> System:
        chunks = chunk_sizes(self.wavefunction, self.settings, self.backend.hardware.chunk_bytes)
        return System(self.settings, self.wavefunction, chunks, n_walkers, pseudopotentials_of(self.molecule))

    def compiled(self, program: Program) -> CompiledStep:
        """Every process must call this."""
        return self.programs.compiled(program, self.backend, self.settings, self.molecule, self.own)

    def mover(self, n_walkers: int, target: Target | None = None) -> CompiledStep:
        """The moves with which every step begins, on the network unless another target is given.

        They are a program of their own, so that burn-in, training and evaluation compile them once.
        """
        system = self.system(n_walkers)

        def move(collectives: Collectives, state: State, walkers: Walkers, inputs: Inputs) -> Any:
            log_abs = (target or system.network_log_abs)(state, inputs)
            return None, system.move(collectives, log_abs, state, walkers, inputs), None

        return self.compiled(Program(move, ("move", n_walkers, target)))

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
        return StepTable(self.directory.table_to_write(stage), steps_done)

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self.timings[stage] = round(time.monotonic() - start, 3)
