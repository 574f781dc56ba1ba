"""A compiled step, with its state and walkers on the devices."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from qmc_mpi.ansatz.moves import Rooms
from qmc_mpi.chunks import Tree
from qmc_mpi.errors import Parted
from qmc_mpi.estimators.state_columns import prefix_of
from qmc_mpi.sampling.metropolis import Sweep
from qmc_mpi.sampling.streams import Stream, stream_key
from qmc_mpi.stages.job import Job
from qmc_mpi.stages.programs import Program
from qmc_mpi.stages.replicas import SKETCHES, common_state, have_drifted, with_sketches
from qmc_mpi.stages.rooms import first_rooms, grown
from qmc_mpi.stages.snapshot import Snapshot
from qmc_mpi.steps.census import CROWDING
from qmc_mpi.steps.groups import FROZEN, STACKS
from qmc_mpi.steps.holding import after_dealing, holding
from qmc_mpi.steps.moving import after_moves
from qmc_mpi.steps.overlaps import EXCITATIONS, FROZEN_ENERGIES
from qmc_mpi.steps.system import Inputs, State


class Dealer(NamedTuple):
    """For a state of which each shard holds a part that is its own."""

    deal: Program
    collect: Program


class Chain:
    """A compiled step, with its state and walkers on the devices."""

    def __init__(
        self,
        job: Job,
        program: Program,
        start: Snapshot,
        stream: Stream,
        repeat: int = 0,
        *,
        moves: Program | None = None,
        dealer: Dealer | None = None,
        at_rest: Callable[[State], State] | None = None,
        constants: Mapping[str, Tree] | None = None,
    ) -> None:
        """With `moves`, the step is handed their Sweep in place of the walkers.

        `at_rest` turns the state that steps work on into the one that a snapshot holds.
        """
        self._backend, self._at_rest = job.backend, at_rest
        self._kind_of_group = "point" if job.geometries else "state"
        self.start = start  # snapshots take from it all that no step changes
        step = with_sketches(program.step)
        self.whole_step = after_moves(moves.step, step) if moves else step  # not compiled
        self._mover = job.compiled(moves) if moves else None
        self._step = job.compiled(program._replace(step=holding(step) if dealer else step))
        self.state = job.backend.replicate(start.state)
        self._parameters_before = self.state.parameters
        self.mendings = 0  # how often the shards' copies of the state were made equal again
        self._walkers = job.backend.distribute(start.walkers)
        constants = {**_constants_of_states(job, start), **(constants or {})}
        context = job.context(start.axes, job.settings.run.precision, **constants)
        key = stream_key(job.settings.run.seed, stream, repeat)
        self._first_inputs, self._journal = Inputs(context, key, np.False_), job.journal
        # DMC moves all electrons at once, reports no crowding, and so takes all pairs.
        reach = job.wavefunction.reach if moves else None
        self._furnish((reach and (start.rooms or first_rooms(start.walkers.positions, reach))) or None)
        self._held = self._deal = self._collect = None
        if dealer:
            self.whole_step = after_dealing(dealer.deal.step, self.whole_step)
            self._deal, self._collect = map(job.compiled, dealer)
        self._take(self.state)

    def _furnish(self, rooms: Rooms | None) -> None:
        """Each program gets only the rooms that it reads, so that no other's growth compiles it again."""

        def inputs(own: Rooms, *, is_due: bool = False) -> Inputs:
            context = self._first_inputs.context._replace(rooms=own)
            return self._backend.replicate(Inputs(context, self._first_inputs.key, np.bool_(is_due)))

        self.note(rooms=rooms)
        rooms = rooms or Rooms()
        self._inputs = {due: inputs(replace(rooms, moves=0), is_due=due) for due in (False, True)}
        self._inputs_of_moves = inputs(Rooms(moves=rooms.moves))

    def _take(self, whole: State) -> None:
        self.state = whole
        if self._deal:
            self.state, self._held, _ = jax.block_until_ready(self._deal(whole, self._walkers, self.inputs))

    @property
    def inputs(self) -> Inputs:
        """Of a step after which no checkpoint is due."""
        return self._inputs[False]

    @property
    def whole_inputs(self) -> Inputs:
        """Of `whole_step`."""
        return self.inputs._replace(context=self.inputs.context._replace(rooms=self.start.rooms or Rooms()))

    def advance(self, *, checkpoint_due: bool = False) -> dict[str, Any]:
        """Takes one step, and returns its report as Python numbers and NumPy arrays.

        Raises Parted, on every process, in place of a step from copies of the state that are far apart.
        """
        state, own, report = self._stepped(checkpoint_due)
        if SKETCHES in report and have_drifted(np.asarray(report[SKETCHES])):
            # Taken again, so that nothing is kept of a step that began from copies so far apart.
            del state, own
            if cause := self.mend():
                raise Parted(cause)
            state, own, report = self._stepped(checkpoint_due)
        self._parameters_before, self.state = self.state.parameters, state
        self._walkers, self._held = own if self._collect else (own, None)
        arrays = _by_state(report.pop(STACKS, ()), self.start.first_trained, self._kind_of_group)
        arrays |= {name: np.asarray(value) for name, value in report.items() if name != SKETCHES}
        return {name: array if array.ndim else array.item() for name, array in arrays.items()}

    def mend(self) -> str | None:
        """Makes the shards' states equal, and says if they had parted. Every process must call this."""
        common, cause = common_state(self._backend, self.state, self._parameters_before)
        if common is not None:
            self.state, self.mendings = self._backend.replicate(common), self.mendings + 1
            # Shards that hold the same part have copies of it too.
            self._take(self.whole_state())
        return cause

    def _stepped(self, checkpoint_due: bool) -> tuple[Any, Any, dict[str, Any]]:
        while True:
            walkers = self.moved() if self._mover else self._walkers
            own = (walkers, self._held) if self._collect else walkers
            state, own, report = self._step(self.state, own, self._inputs[checkpoint_due])
            # A host collective must not overtake the step's own.
            jax.block_until_ready(state)
            # These are the most of all shards, so all of them take the step again, or none.
            crowding = {
                x.removeprefix(CROWDING): int(report.pop(x)) for x in [*report] if x.startswith(CROWDING)
            }
            rooms = self.start.rooms
            if (
                not rooms
                or (larger := grown(rooms, crowding, self.start.walkers.positions.shape[-2])) == rooms
            ):
                return state, own, report
            self._journal.record(f"A neighbour list overflowed, so the step is taken again with {larger}")
            if watchdog := self._backend.team.watchdog:
                watchdog.begin_step(None)
            self._furnish(larger)

    def moved(self) -> Sweep:
        """What the next step's moves give, on the devices. The chain stays where it is."""
        assert self._mover is not None
        return self._mover(self.state.without_training(), self._walkers, self._inputs_of_moves)[1]

    def note(self, **fields: Any) -> None:
        """Updates what snapshots hold besides the state and the walkers."""
        self.start = self.start._replace(**fields)

    def trace(self) -> Any:
        """The step, moves included, as JAX traces it: ready to be lowered for any platform and examined."""
        compiled: Any = self._backend.compile(self.whole_step)
        return compiled.trace(self.whole_state(), self._walkers, self.whole_inputs)

    def lowered(self) -> list[Any]:
        """The moves and the rest of the step, as they are run."""
        mover, step = cast(Any, self._mover), cast(Any, self._step)
        own = (self.moved(), self._held) if self._collect else self.moved()
        moves = mover.lower(self.state.without_training(), self._walkers, self._inputs_of_moves)
        return [moves, step.lower(self.state, own, self.inputs)]

    def whole_state(self) -> State:
        """With what the shards hold apart. Every process must call this."""
        if self._collect is None:
            return self.state
        return jax.block_until_ready(self._collect(self.state, self._held, self.inputs)[0])

    def snapshot(self) -> Snapshot:
        """Every process must call this."""
        walkers = self._backend.collect(self._walkers, len(self.start.walkers.ages))
        state = jax.device_get(self.whole_state())
        return self.start._replace(state=self._at_rest(state) if self._at_rest else state, walkers=walkers)


def _constants_of_states(job: Job, start: Snapshot) -> dict[str, Tree]:
    if (spectrum := start.spectrum) is None:
        return {}
    return {
        FROZEN: [stack.parameters(job.settings.run.precision) for stack in job.frozen],
        FROZEN_ENERGIES: np.array([each.energy for each in spectrum.lower], np.float64),
        EXCITATIONS: spectrum.excitations,
    }


def _by_state(stacks: Sequence[Mapping[str, jax.Array]], first: int, kind: str) -> dict[str, np.ndarray]:
    """The stacks' reports as one, with the names of `state_columns`."""
    each = (
        dict(zip(x, own, strict=True))
        for x in stacks
        for own in zip(*map(np.asarray, x.values()), strict=True)
    )
    return {
        prefix_of(number, first, kind) + name: x for number, own in enumerate(each) for name, x in own.items()
    }
