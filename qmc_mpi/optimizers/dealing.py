"""Which shards solve which of KFAC's blocks. Done by all, the solves would not shrink with more shards."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi.ansatz.layers import DenseShape
from qmc_mpi.optimizers.stacks import Stack, sides, solve_flops, stacks
from qmc_mpi.parallel.collectives import Collectives

# About 2 ms on one core: less work than this does not repay a branch and a share of a collective call.
_LEAST_GROUP_FLOPS = 6e7

T = TypeVar("T")
Group = tuple[DenseShape, ...]


@dataclass(frozen=True)
class Party:
    """Shards in a row that hold the same groups. Each solves for some columns of every layer."""

    groups: tuple[Group, ...]
    first: int = 0
    members: int = 1

    @property
    def stacks(self) -> list[Stack]:
        return [stack for group in self.groups for stack in stacks(group)]


def solve_groups(layers: Sequence[DenseShape]) -> list[Group]:
    """The layers that are solved together. A small network is one group, whatever the shard count."""
    groups: list[Group] = [()]
    for layer in sorted(layers, key=lambda layer: -solve_flops(*sides(layer))):
        if group_flops(groups[-1]) >= _LEAST_GROUP_FLOPS:
            groups.append(())
        groups[-1] += (layer,)
    if len(groups) > 1 and group_flops(groups[-1]) < _LEAST_GROUP_FLOPS:
        groups[-2:] = [groups[-2] + groups[-1]]
    return groups


def group_flops(group: Group) -> float:
    return sum(solve_flops(*sides(layer)) for layer in group)


def parties(layers: Sequence[DenseShape], shards: int) -> list[Party]:
    """A lone party of one stands for every shard: each then solves all."""
    groups = solve_groups(layers)
    count = min(shards, len(groups))
    if count == 1:
        return [Party(tuple(groups))]
    loads, dealt = np.zeros(count), [list[Group]() for _ in range(count)]
    for group in sorted(groups, key=lambda group: -group_flops(group)):
        dealt[loads.argmin()].append(group)
        loads[loads.argmin()] += group_flops(group)
    # Every shard's part of the gather is as long as the longest, so the others even out the parameters.
    sizes = np.array([sum(np.prod(sides(layer)) for group in own for layer in group) for own in dealt])
    members = np.ones(count, int)
    for _ in range(shards - count):
        members[(sizes / members).argmax()] += 1
    firsts = accumulate(members.tolist(), initial=0)
    return [Party(tuple(own), *place) for own, *place in zip(dealt, firsts, members.tolist(), strict=False)]


def in_own_party(collectives: Collectives, every: Sequence[Party], function: Callable[[Party], T]) -> T:
    """The function must give the same shapes for every party, and make no collective call."""
    if len(every) == 1:
        return function(every[0])
    own = (np.array([party.first for party in every[1:]]) <= collectives.index).sum()
    return jax.lax.switch(own, [partial(function, party) for party in every])


def joined(arrays: Sequence[jax.Array], length: int, dtype: jnp.dtype) -> jax.Array:
    """End to end, and padded to a length that suits every party."""
    return jnp.concatenate([*map(jnp.ravel, arrays), jnp.zeros(length - sum(x.size for x in arrays), dtype)])


def parted(flat: jax.Array, shapes: Sequence[tuple[int, ...]]) -> list[jax.Array]:
    """The reverse, along the last axis."""
    ends = accumulate(int(np.prod(shape)) for shape in shapes)
    return [
        flat[..., end - int(np.prod(shape)) : end].reshape(*flat.shape[:-1], *shape)
        for end, shape in zip(ends, shapes, strict=True)
    ]
