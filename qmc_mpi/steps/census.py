"""What all shards learn of one another's walkers in a step, and the replacement of those that are lost."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from qmc_mpi.chunks import Tree
from qmc_mpi.parallel.collectives import Collectives
from qmc_mpi.sampling.metropolis import Sweep
from qmc_mpi.sampling.walkers import Walkers
from qmc_mpi.steps.system import Inputs, System

# If more than one walker in so many is stuck, the move width is at fault, and it is adapting.
_STUCK_ONE_IN = 10


class Census(NamedTuple):
    valid: jax.Array  # (walker,), of all shards: not padding, and finite
    values: Tree  # what the caller asked to gather, of all shards
    acceptance: jax.Array
    max_age: jax.Array
    checkpoint_due: jax.Array
    valid_position: jax.Array  # (N, 3), of the first healthy walker of all, or else of the first valid one
    healed: Walkers  # this shard's, with that position in place of the non-finite and the stuck
    replaced: jax.Array  # how many those are, over all shards


def take_census(
    system: System,
    collectives: Collectives,
    moved: Sweep,
    inputs: Inputs,
    finite: jax.Array | bool = True,
    values: Tree = (),
) -> tuple[jax.Array, Census]:
    """One collective call. Returns which of this shard's walkers are valid, too.

    `finite` and `values` are by walker, of this shard.
    """
    positions, ages = moved.walkers
    is_real = system.walker_ids(collectives) < system.n_walkers
    own_valid = is_real & finite & jnp.isfinite(moved.log_abs)
    oldest = system.settings.sampler.max_age or jnp.iinfo(ages.dtype).max
    # 2 for healthy, 1 for valid but stuck. The first of the best is the same walker on any shard count.
    grades = own_valid * (1 + (ages <= oldest).astype(jnp.int32))

    by_walker = (own_valid, moved.accepted, ages, values)
    by_shard = (grades.max(), positions[grades.argmax()], inputs.checkpoint_due)
    by_walker, by_shard = collectives.gather((by_walker, jax.tree.map(lambda value: value[None], by_shard)))
    valid, accepted, all_ages, values = jax.tree.map(lambda rows: rows[: system.n_walkers], by_walker)
    best_grades, best_positions, checkpoint_wishes = by_shard

    few_are_stuck = (valid & (all_ages > oldest)).sum() <= max(1, system.n_walkers // _STUCK_ONE_IN)

    def is_lost(valid: jax.Array, ages: jax.Array) -> jax.Array:
        return (~valid | (few_are_stuck & (ages > oldest))) & (best_grades.max() == 2)

    donor, lost = best_positions[best_grades.argmax()], is_real & is_lost(own_valid, ages)
    return own_valid, Census(
        valid=valid,
        values=values,
        acceptance=system.acceptance(accepted.sum()),
        max_age=all_ages.max(),
        checkpoint_due=checkpoint_wishes.any(),
        valid_position=donor,
        healed=Walkers(jnp.where(lost[:, None, None], donor, positions), jnp.where(lost, 0, ages)),
        replaced=is_lost(valid, all_ages).sum(),
    )
