"""What all shards learn of one another's walkers in a step, and the replacement of those that are lost."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp

from qmc_mpi.chunks import Tree
from qmc_mpi.parallel.collectives import Collectives
from qmc_mpi.sampling.metropolis import Sweep
from qmc_mpi.sampling.walkers import Walkers
from qmc_mpi.steps.system import Inputs, System

CROWDING = "crowding/"  # in a step's report, before the name of one of `Rooms`
# If more than one walker in so many is stuck, the move width is at fault, and it is adapting.
_STUCK_ONE_IN = 10


class Census(NamedTuple):
    values: Tree  # what the caller asked to gather, of all shards
    acceptance: jax.Array
    max_age: jax.Array
    checkpoint_due: jax.Array
    valid_position: jax.Array  # (N, 3), of the first healthy walker of all, or else of the first valid one
    healed: Walkers  # this shard's, with that position in place of the non-finite and the stuck
    replaced: jax.Array  # how many those are, over all shards
    crowding: dict[str, jax.Array]  # for the report: the most room that any walker needed, of each kind


def take_census(system: System, collectives: Collectives, moved: Sweep, inputs: Inputs) -> Census:
    """One collective call."""
    kept, sent = census_entry(system, collectives, moved, inputs)
    return census_of(system, collectives, moved, kept, collectives.gather(sent))


def census_entry(
    system: System,
    collectives: Collectives,
    moved: Sweep,
    inputs: Inputs,
    finite: jax.Array | bool = True,
    values: Tree = (),
    crowding: Mapping[str, jax.Array] | None = None,
) -> tuple[Tree, Tree]:
    """What this shard keeps, and what it gives to the gather. The last three arguments are by walker."""
    positions, ages = moved.walkers
    is_real = system.walker_ids(collectives) < system.n_walkers
    valid = are_valid(system, collectives, moved, finite)
    is_stuck = valid & (ages > (system.settings.sampler.max_age or jnp.iinfo(ages.dtype).max))
    # 2 for healthy, 1 for valid but stuck. The first of the best is the same walker on any shard count.
    grades = 2 * valid.astype(jnp.int32) - is_stuck

    # As float64, which holds them exactly in a buffer that they share with positions.
    counts = jnp.where(is_real, jnp.stack([moved.accepted, ~valid, is_stuck]), 0).sum(1, jnp.float64)
    oldest = jnp.where(is_real, ages, 0).max()
    needed = {"moves": moved.crowding, **(crowding or {})}
    most = {CROWDING + name: jnp.where(is_real, x, 0).max() for name, x in needed.items() if x is not None}
    by_shard = (counts, oldest, grades.max(), positions[grades.argmax()], inputs.checkpoint_due, most)
    return (valid, is_stuck), (values, jax.tree.map(lambda value: value[None], by_shard))


def census_of(system: System, collectives: Collectives, moved: Sweep, kept: Tree, gathered: Tree) -> Census:
    (positions, ages), (valid, is_stuck), (values, by_shard) = moved.walkers, kept, gathered
    is_real = system.walker_ids(collectives) < system.n_walkers
    counts, oldest, best_grades, best_positions, checkpoint_wishes, most = by_shard
    accepted, invalid, stuck = counts.sum(0).astype(jnp.int64)

    few_are_stuck, has_donor = stuck <= max(1, system.n_walkers // _STUCK_ONE_IN), best_grades.max() == 2
    donor, lost = (
        best_positions[best_grades.argmax()],
        is_real & has_donor & (~valid | few_are_stuck & is_stuck),
    )
    return Census(
        values=jax.tree.map(lambda rows: rows[: system.n_walkers], values),
        acceptance=system.acceptance(accepted),
        max_age=oldest.max(),
        checkpoint_due=checkpoint_wishes.any(),
        valid_position=donor,
        healed=Walkers(jnp.where(lost[:, None, None], donor, positions), jnp.where(lost, 0, ages)),
        replaced=has_donor * (invalid + few_are_stuck * stuck),
        crowding=jax.tree.map(jnp.max, most),
    )


def are_valid(system: System, collectives: Collectives, moved: Sweep, finite: jax.Array | bool) -> jax.Array:
    """Which of this shard's walkers are not padding, and have finite values."""
    return (system.walker_ids(collectives) < system.n_walkers) & finite & jnp.isfinite(moved.log_abs)
