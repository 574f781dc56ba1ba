"""Which shard solves which of KFAC's blocks. Done by all, the solves would not shrink with more shards."""

from collections.abc import Sequence

from qmc_mpi.ansatz.layers import DenseShape
from qmc_mpi.optimizers.stacks import sides, solve_flops

# About 2 ms on one core: less work than this does not repay a branch and a share of a collective call.
_LEAST_GROUP_FLOPS = 6e7

Group = tuple[DenseShape, ...]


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


def owners(groups: Sequence[Group], shards: int) -> list[int]:
    """Each group's shard: the heaviest goes first, to whichever has least so far."""
    loads, found = [0.0] * min(shards, len(groups)), [0] * len(groups)
    for index in sorted(range(len(groups)), key=lambda index: -group_flops(groups[index])):
        found[index] = loads.index(min(loads))
        loads[found[index]] += group_flops(groups[index])
    return found
