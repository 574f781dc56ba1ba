"""Steps over groups of walkers that share one network, one group for each geometry.

Each has its own nuclei, move width, clipping window and spin penalty. What they learn is pooled once.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi.chunks import Tree
from qmc_mpi.optimizers.interface import WeightedWalkers
from qmc_mpi.sampling.streams import group_key
from qmc_mpi.steps.groups import BY_GROUP, Group, Halves, Stepped, pooled_report, swapped
from qmc_mpi.steps.system import Inputs, State

# Among a context's constants: each geometry's `Context.place`, along a leading axis.
PLACES = "places"


def map_geometries(function: Callable[..., Tree], state: State, inputs: Inputs, *arguments: Tree) -> Tree:
    """`function(state, inputs, *arguments)` for each geometry, with its own part of all of them."""
    context, key, is_due = inputs

    def of_one(own: Tree) -> Tree:
        number, place, constants, width, hold, given = own
        here = context._replace(constants={**context.constants, **constants}).moved_to(place)
        own_state = state._replace(move_width=width, spin_hold=hold)
        return function(own_state, Inputs(here, group_key(key, number), is_due), *given)

    numbers = np.arange(len(state.move_width), dtype=np.uint32)
    constants = context.constants[PLACES], context.constants.get(BY_GROUP, {})
    return jax.lax.map(of_one, (numbers, *constants, state.move_width, state.spin_hold, arguments))


def take_shared_step(
    whole: Group, halves: Halves, learn: Callable[[State, Tree], tuple[State, dict[str, Any]]] | None = None
) -> Stepped:
    """With `learn`, the second half gives a lesson too. It gets all of them, along a leading axis."""
    system, collectives, state, moved, inputs = whole

    def first(own: State, given: Inputs, sweep: Tree) -> Tree:
        return halves.first(Group(system, collectives, own, sweep, given))

    def second(own: State, given: Inputs, sweep: Tree, *both: Tree) -> Tree:
        after, *rest = halves.second(Group(system, collectives, own, sweep, given), *both)
        return after.move_width, after.spin_hold, *rest

    kept, sent = map_geometries(first, state, inputs, moved)
    heard = swapped(collectives.gather(swapped(sent)))
    widths, holds, walkers, reports, *lessons = map_geometries(second, state, inputs, moved, kept, heard)
    state = state._replace(move_width=widths, spin_hold=holds)
    state, common = learn(state, *lessons) if learn else (state._replace(step=state.step + 1), {})
    return state, swapped(walkers), pooled_report([reports]) | common


def as_one_batch(inputs: Inputs, by_geometry: WeightedWalkers) -> WeightedWalkers:
    """For `WithOwnNuclei`."""
    _, positions, weights, included, totals = by_geometry
    nuclei = inputs.context.constants[PLACES][0].positions[:, None]
    positions = jnp.concatenate([positions, nuclei.repeat(positions.shape[1], 1)], 2)
    positions, weights, included = (
        x.reshape(-1, *x.shape[2:]) for x in swapped((positions, weights, included))
    )
    return WeightedWalkers(inputs.context, positions, weights, included, totals.sum())
