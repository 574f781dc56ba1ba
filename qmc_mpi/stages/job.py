"""What every stage's loop works with."""

import json
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import jax
import numpy as np

from qmc_mpi.ansatz import Wavefunction
from qmc_mpi.config.own_parts import NO_PARTS, OwnParts
from qmc_mpi.config.settings import Settings
from qmc_mpi.errors import Parted
from qmc_mpi.hamiltonian.pseudopotential import pseudopotentials_of
from qmc_mpi.molecule import Molecule
from qmc_mpi.parallel.backend import Backend, CompiledStep, Step
from qmc_mpi.parallel.collectives import Collectives
from qmc_mpi.sampling.metropolis import Sweep
from qmc_mpi.sampling.streams import Stream, stream_key
from qmc_mpi.sampling.walkers import Walkers
from qmc_mpi.stages.cost import chunk_sizes
from qmc_mpi.stages.pacing import Pacer
from qmc_mpi.stages.replicas import SKETCHES, common_state, have_drifted, with_sketches
from qmc_mpi.stages.snapshot import Snapshot
from qmc_mpi.stages.system import Inputs, State, System, Target
from qmc_mpi.storage.journal import Journal
from qmc_mpi.storage.lock import DirectoryLock
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.storage.tables import StepTable

T = TypeVar("T")
# Is told each step's stage, number and report.
Listener = Callable[[str, int, dict[str, Any]], object]
_NOT_COMPILED_IN = (
    "molecule.atoms",
    "pretrain.",
    "train.steps",
    "evaluate.steps",
    "run.seed",
    "run.start_from",
)


@dataclass(frozen=True)
class Carried:
    """What the jobs of one command, such as a scan's points, hand on to one another."""

    programs: dict[Hashable, CompiledStep] = field(default_factory=dict)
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
    timings: dict[str, float] = field(default_factory=dict)  # seconds, by stage
    pacer: Pacer = field(default_factory=Pacer)
    history: list[str] = field(default_factory=list)  # where the run started from, and what changed since
    lock: DirectoryLock | None = None  # the leader's
    own: OwnParts = NO_PARTS
    warnings: tuple[str, ...] = ()  # of this process's set-up
    on_step: Listener | None = None
    programs: dict[Hashable, CompiledStep] = field(default_factory=dict)  # a later job may take them over

    def system(self, n_walkers: int) -> System:
        chunks = chunk_sizes(self.wavefunction, self.settings, self.backend.hardware.chunk_bytes)
        return System(self.settings, self.wavefunction, chunks, n_walkers, pseudopotentials_of(self.molecule))

    def compiled(self, step: Step, *name: Hashable) -> CompiledStep:
        """The step of this name, from an earlier stage or an earlier job that differed only in its inputs."""
        fixed = {key: x for key, x in self.settings.flat().items() if not key.startswith(_NOT_COMPILED_IN)}
        if (key := (name, self.molecule.symbols, json.dumps(fixed))) not in self.programs:
            self.programs[key] = self.backend.compile(step)
        return self.programs[key]

    def mover(self, n_walkers: int, target: Target | None = None) -> CompiledStep:
        """The moves with which every step begins, on the network unless another target is given.

        They are a program of their own, so that burn-in, training and evaluation compile them once.
        """
        system = self.system(n_walkers)

        def move(collectives: Collectives, state: State, walkers: Walkers, inputs: Inputs) -> Any:
            log_abs = (target or system.network_log_abs)(state, inputs)
            return None, system.move(collectives, log_abs, state, walkers, inputs), None

        return self.compiled(move, "move", n_walkers, target)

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


class Chain:
    """A compiled step, with its state and walkers on the devices."""

    def __init__(
        self,
        job: Job,
        step: Step,
        start: Snapshot,
        stream: Stream,
        repeat: int = 0,
        *,
        mover: CompiledStep | None = None,
        at_rest: Callable[[State], State] | None = None,
        is_reusable: bool = False,
    ) -> None:
        """With a `mover`, the step is handed its Sweep in place of the walkers.

        `at_rest` turns the state that steps work on into the one that a snapshot holds.
        A step `is_reusable` if its stream, the settings and the walker count settle what it does.
        """
        self._backend, self._at_rest = job.backend, at_rest
        self.start = start  # snapshots take from it all that no step changes
        self.step = step = with_sketches(step)  # not compiled
        count, self._mover = len(start.walkers.ages), mover
        self._step = job.compiled(step, stream, count) if is_reusable else job.backend.compile(step)
        self.state = job.backend.replicate(start.state)
        self._parameters_before = self.state.parameters
        self.mendings = 0  # how often the shards' copies of the state were made equal again
        self._walkers = job.backend.distribute(start.walkers)
        nuclei = job.molecule.nuclei(job.settings.run.precision, start.axes)
        key = stream_key(job.settings.run.seed, stream, repeat)
        self._inputs = {
            due: job.backend.replicate(Inputs(nuclei, key, np.bool_(due))) for due in (False, True)
        }

    @property
    def inputs(self) -> Inputs:
        """Of a step after which no checkpoint is due."""
        return self._inputs[False]

    def advance(self, *, checkpoint_due: bool = False) -> dict[str, Any]:
        """Takes one step, and returns its report as Python numbers and NumPy arrays.

        Raises Parted, on every process, in place of a step from copies of the state that are far apart.
        """
        state, walkers, report = self._stepped(checkpoint_due)
        if SKETCHES in report and have_drifted(np.asarray(report[SKETCHES])):
            # Taken again, so that nothing is kept of a step that began from copies so far apart.
            del state, walkers
            if cause := self.mend():
                raise Parted(cause)
            state, walkers, report = self._stepped(checkpoint_due)
        self._parameters_before, self.state, self._walkers = self.state.parameters, state, walkers
        arrays = {name: np.asarray(value) for name, value in report.items() if name != SKETCHES}
        return {name: array if array.ndim else array.item() for name, array in arrays.items()}

    def mend(self) -> str | None:
        """Makes the shards' states equal, and says if they had parted. Every process must call this."""
        common, cause = common_state(self._backend, self.state, self._parameters_before)
        if common is not None:
            self.state, self.mendings = self._backend.replicate(common), self.mendings + 1
        return cause

    def _stepped(self, checkpoint_due: bool) -> tuple[Any, Any, dict[str, Any]]:
        walkers = self.moved() if self._mover else self._walkers
        state, walkers, report = self._step(self.state, walkers, self._inputs[checkpoint_due])
        # A host collective must not overtake the step's own.
        return jax.block_until_ready(state), walkers, report

    def moved(self) -> Sweep:
        """What the next step's moves give, on the devices. The chain stays where it is."""
        assert self._mover is not None
        return self._mover(self.state.without_training(), self._walkers, self.inputs)[1]

    def note(self, **fields: Any) -> None:
        """Updates what snapshots hold besides the state and the walkers."""
        self.start = self.start._replace(**fields)

    def trace(self) -> Any:
        """The step, moves included, as JAX traces it: ready to be lowered for any platform and examined."""
        return self._step.trace(self.state, self._walkers, self.inputs)  # type: ignore[attr-defined]

    def snapshot(self) -> Snapshot:
        """Every process must call this."""
        walkers = self._backend.collect(self._walkers, len(self.start.walkers.ages))
        state = jax.device_get(self.state)
        return self.start._replace(state=self._at_rest(state) if self._at_rest else state, walkers=walkers)
