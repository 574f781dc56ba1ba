"""Steps over groups of walkers, one group for each state. Every shard has its share of every group.

A step is written for one group, as two halves with the gather between them. A loop takes the groups through
the first half, one gather serves them all, and another loop takes them through the second.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi.ansatz.psi import Psi
from qmc_mpi.chunks import Tree
from qmc_mpi.parallel.collectives import Collectives
from qmc_mpi.sampling.metropolis import Sweep
from qmc_mpi.sampling.streams import group_key
from qmc_mpi.sampling.walkers import Walkers
from qmc_mpi.steps.census import CROWDING, census_entry
from qmc_mpi.steps.system import Inputs, State, System

# Among a context's constants: the parameters of each frozen run, and what differs between trained groups.
FROZEN, BY_GROUP = "frozen", "by_group"
# In a report: for each stack, its groups' own reports along a leading axis.
STACKS = "stacks"

Stepped = tuple[State, Walkers, dict[str, Any]]


class Group(NamedTuple):
    """One state's walkers, after their moves, with all else that its step is given."""

    system: System
    collectives: Collectives
    state: State
    moved: Sweep
    inputs: Inputs

    @property
    def psi(self) -> Psi:
        return self.system.psi(self.state, self.inputs)


class Halves(NamedTuple):
    first: Callable[[Group], tuple[Tree, Tree]]  # gives what the shard keeps, and what is gathered
    second: Callable[..., Any]  # of the group, those two, and the coupling's weights if there are any


def census_half(group: Group) -> tuple[Tree, Tree]:
    """The first half of a step that measures nothing."""
    return census_entry(group.system, group.collectives, group.moved, group.inputs)


@dataclass(frozen=True)
class Stack:
    """Groups whose networks differ only in their parameters."""

    system: System
    state: State  # by group, but for the step and the streak
    inputs: Inputs
    places: slice  # among all groups
    is_frozen: bool

    def map(self, function: Callable[..., Tree], *arguments: Tree) -> Tree:
        """`function(state, inputs, *arguments)` for each group, with its own part of all of them."""
        whole, (context, key, is_due) = self.state, self.inputs

        def of_one(own: Tree) -> Tree:
            place, state, constants, given = own
            state = state._replace(step=whole.step, skipped_streak=whole.skipped_streak)
            own_context = context._replace(constants={**context.constants, **constants})
            return function(state, Inputs(own_context, group_key(key, place), is_due), *given)

        places = np.arange(self.places.start, self.places.stop, dtype=np.uint32)
        constants = {} if self.is_frozen else context.constants.get(BY_GROUP, {})
        return jax.lax.map(
            of_one, (places, whole._replace(step=None, skipped_streak=None), constants, arguments)
        )

    def map_groups(self, function: Callable[..., Tree], collectives: Collectives, *arguments: Tree) -> Tree:
        """Likewise `function(group, ...)`. The first of the `arguments` are the moved walkers."""

        def of_one(state: State, inputs: Inputs, moved: Sweep, *others: Tree) -> Tree:
            return function(Group(self.system, collectives, state, moved, inputs), *others)

        return self.map(of_one, *arguments)


def stacks_of(system: System, state: State, inputs: Inputs) -> list[Stack]:
    """Those of the frozen runs, and last the trained one."""
    found, first = [], 0
    for (own, count), parameters in zip(system.frozen, inputs.context.constants[FROZEN], strict=True):
        places = slice(first, first := first + count)
        frozen = state.without_training()._replace(parameters=parameters, move_width=state.move_width[places])
        found.append(Stack(own, frozen, inputs, places, True))
    places = slice(first, len(state.move_width))
    trained = state._replace(move_width=state.move_width[places], pool=None)
    return [*found, Stack(system, trained, inputs, places, False)]


class Coupled(NamedTuple):
    state: State  # with its pool brought up to date
    report: dict[str, jax.Array]
    weights: jax.Array | None = None  # (trained group, walker), of this shard; they add to the energy's


class Coupling(NamedTuple):
    """What ties the groups together. Its values travel in the step's gather."""

    # (stacks, positions (walker, group, N, 3)) -> values by walker
    local: Callable[[Sequence[Stack], jax.Array], Tree]
    # (this shard's values, everyone's, what the trained groups gathered)
    pooled: Callable[[Tree, Tree, Tree], Coupled]


def swapped(tree: Tree) -> Tree:
    """Between steps and in a gather the walkers' axis comes first, and in a loop the groups'."""
    return jax.tree.map(lambda array: jnp.swapaxes(array, 0, 1), tree)


def take_step(
    whole: Group, halves: Halves, frozen: Halves | None = None, coupling: Coupling | None = None
) -> Stepped:
    """With several states, `whole` has all groups, and the frozen ones take other halves if there are any."""
    system, collectives, state, moved, inputs = whole
    if not system.settings.states.are_several:
        kept, sent = halves.first(whole)
        return halves.second(whole, kept, collectives.gather(sent))

    stacks, sweeps = stacks_of(system, state, inputs), cast(list[Sweep], moved)
    work = [
        (x, frozen if x.is_frozen and frozen else halves, own) for x, own in zip(stacks, sweeps, strict=True)
    ]
    kept, sent = zip(*(x.map_groups(its.first, collectives, own) for x, its, own in work), strict=True)
    shared = (
        coupling.local(stacks, _joined([each.walkers.positions for _, _, each in work])) if coupling else ()
    )
    heard, everyones = collectives.gather((swapped(sent), shared))
    heard, coupled = swapped(heard), Coupled(state, {})
    if coupling:
        coupled = coupling.pooled(shared, jax.tree.map(lambda x: x[: system.n_walkers], everyones), heard[-1])
    weights = () if coupled.weights is None else (coupled.weights,)
    states, walkers, reports = zip(
        *(
            x.map_groups(its.second, collectives, own, *both, *(() if x.is_frozen else weights))
            for (x, its, own), *both in zip(work, kept, heard, strict=True)
        ),
        strict=True,
    )
    state = states[-1]._replace(
        move_width=jnp.concatenate([each.move_width for each in states]),
        step=states[-1].step[0],
        skipped_streak=states[-1].skipped_streak.max(),
        pool=coupled.state.pool,
    )
    return state, _joined(walkers), pooled_report(reports) | coupled.report


def _joined(by_stack: Sequence[Tree]) -> Tree:
    return swapped(jax.tree.map(lambda *parts: jnp.concatenate(parts), *by_stack))


def pooled_report(reports: Sequence[dict[str, jax.Array]]) -> dict[str, Any]:
    """What decides the next step is the most of any group."""
    most: dict[str, Any] = {}
    for report in reports:
        for name in [x for x in report if x.startswith((CROWDING, "checkpoint_due", "skipped_streak"))]:
            own = report.pop(name).max()
            most[name] = jnp.maximum(most.get(name, own), own)
    return most | {STACKS: list(reports)}
