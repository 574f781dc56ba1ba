"""Splits heavy walkers and merges light ones, so that their number, and each shard's, stays as it is."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from qmc_mpi.chunks import Tree
from qmc_mpi.parallel.collectives import Collectives

# Of the mean weight.
HEAVIEST, LIGHTEST = 2.0, 0.4
# At most one walker in so many is copied in a step, which bounds the message. The others wait their turn.
_ONE_IN = 16


class Branching(NamedTuple):
    """Of all shards' walkers. An index that is their number stands for no walker."""

    weights: jax.Array  # (walker,), afterwards
    sources: jax.Array  # (copy,): the walkers that are split
    targets: jax.Array  # (copy,): the places that merging has freed for their copies


def most_copies(count: int) -> int:
    return min(-(-count // _ONE_IN), count // 3)


def plan_branching(weights: jax.Array, uniforms: jax.Array) -> Branching:
    """`weights` have mean 1, and there are `most_copies` uniform numbers. Each expected weight is kept."""
    count, most = len(weights), len(uniforms)
    order = jnp.argsort(weights, stable=True)
    heavy, (first, second) = order[::-1][:most], order[: 2 * most].reshape(most, 2).T
    is_due = (weights[heavy] > HEAVIEST) | (weights[first] < LIGHTEST)
    merged = weights[first] + weights[second]
    first_survives = uniforms * merged < weights[first]
    survivors, freed = jnp.where(first_survives, first, second), jnp.where(first_survives, second, first)
    places = jnp.where(is_due, jnp.stack([survivors, heavy, freed]), count)
    new = jnp.stack([merged, weights[heavy] / 2, weights[heavy] / 2])
    return Branching(weights.at[places].set(new, mode="drop"), places[1], places[2])


def copy_walkers(collectives: Collectives, plan: Branching, own: Tree, first_id: jax.Array) -> Tree:
    """Carries out a plan on this shard's walkers, numbered from `first_id`, in one sum of the copies."""
    length = len(jax.tree.leaves(own)[0])

    def local(ids: jax.Array) -> jax.Array:
        is_here = (ids >= first_id) & (ids < jnp.minimum(first_id + length, len(plan.weights)))
        return jnp.where(is_here, ids - first_id, length)

    # Each copy has one owner, and adding the others' zeros is exact.
    sent = jax.tree.map(lambda rows: rows.at[local(plan.sources)].get(mode="fill", fill_value=0), own)
    return jax.tree.map(
        lambda rows, copies: rows.at[local(plan.targets)].set(copies, mode="drop"), own, collectives.sum(sent)
    )
