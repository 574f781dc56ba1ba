"""From KFAC's averages and the gradient to the natural gradient, each party of shards for its own layers."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from itertools import chain
from operator import or_
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi.ansatz.layers import DenseShape
from qmc_mpi.fusion import materialised
from qmc_mpi.optimizers.curvature import Curvature
from qmc_mpi.optimizers.damping import factorise_surely
from qmc_mpi.optimizers.dealing import Party, in_own_party, joined, parted, parties
from qmc_mpi.optimizers.kronecker import (
    Factors,
    damped_cholesky,
    each_has_finite_diagonals,
    mean_diagonal,
    solve,
    solve_columns,
)
from qmc_mpi.optimizers.large_inputs import Held, held_by_stack
from qmc_mpi.optimizers.stacks import Stack, stacks
from qmc_mpi.parallel.collectives import Collectives

Blocks = dict[str, jax.Array]  # by layer, with the bias as the last row, or by free parameter
Dense = Mapping[str, Factors]  # by layer; a large A is None, since its party holds it


def factorised(
    party: Party, averages: Dense, input_scales: Blocks, least: Any
) -> tuple[list[Factors], jax.Array]:
    """By stack, without the large A, whose mean diagonals are `input_scales`; and the damping's most raises.

    Each group has a damping of its own, so that none depends on which others its party has.
    """
    layers = [stacks(group) for group in party.groups]
    given = [[stack.factors(averages) for stack in group] for group in layers]

    def one(damping: jax.Array, stack: Stack, factors: Factors) -> Factors:
        scales = None
        if stack.is_large:
            inputs = jnp.stack([input_scales[layer.name] for layer in stack.layers])
            scales = Factors(inputs, mean_diagonal(factors.outputs, stack.sizes[1]))
        # Transposed, which is LAPACK's order: the loop would otherwise turn them over and back.
        return jax.tree.map(
            jnp.matrix_transpose, damped_cholesky(factors, stack.repeats, damping, stack.sizes, scales)
        )

    def factorise(dampings: jax.Array) -> list[list[Factors]]:
        return [
            [*map(partial(one, x), own, factors)]
            for x, own, factors in zip(dampings, layers, given, strict=True)
        ]

    blank = jax.tree.map(partial(jnp.zeros_like, dtype=jnp.float64), given)
    found, raises = factorise_surely(factorise, each_has_finite_diagonals, given, blank, least)
    return jax.tree.map(jnp.matrix_transpose, [*chain(*found)]), raises.max()


def damped_diagonal(diagonal: Blocks, least: Any, raises: jax.Array) -> Blocks:
    damping = least * 10.0 ** raises.astype(jnp.float64)
    return {name: values.astype(jnp.float64) + damping for name, values in diagonal.items()}


def inverted_whole(
    layers: Sequence[DenseShape], average: Curvature, input_scales: Blocks, least: Any
) -> tuple[Curvature, jax.Array]:
    """All groups, on this shard, for keeping."""
    (party,) = parties(layers, 1)
    cholesky, raises = factorised(party, average.dense, input_scales, least)
    dense: dict[str, Factors] = reduce(or_, map(Stack.factors_by_layer, party.stacks, cholesky), {})
    return Curvature(dense, damped_diagonal(average.diagonal, least, raises)), raises


def natural_gradient(
    collectives: Collectives,
    every: Sequence[Party],
    gradient: Blocks,
    cholesky_of: Callable[[Party], tuple[list[Factors], jax.Array]],
    held: Held | None,
    raises: jax.Array,
) -> tuple[Blocks, jax.Array]:
    """Of the dense layers, in the gradient's precision; and the most raises, with this shard's so far."""

    def solved(party: Party) -> tuple[list[jax.Array], jax.Array]:
        large = held_by_stack(party, held) if held else {}
        found, (cholesky, more) = [], cholesky_of(party)
        for stack, factors in zip(party.stacks, cholesky, strict=True):
            both = factors._replace(inputs=large[stack].cholesky) if stack.is_large else factors
            found.append(_own_columns(collectives, party, both, stack.gradients(gradient)))
        return found, jnp.maximum(raises, more)

    if len(every) == 1:
        found, raises = solved(every[0])
        return _by_layer(every[0].stacks, found), raises

    length = 1 + max(sum(map(np.prod, _slab_shapes(party))) for party in every)
    dtype = next(iter(gradient.values())).dtype

    def message(party: Party) -> jax.Array:
        slabs, most = solved(party)
        return joined([most.astype(dtype), *slabs], length, dtype)

    rows, blocks = collectives.gather(in_own_party(collectives, every, message)[None]), Blocks()
    for party in every:
        slabs = parted(rows[party.first : party.first + party.members, 1:], _slab_shapes(party))
        whole = [jnp.moveaxis(slab, 0, 2).reshape(*slab.shape[1:3], -1) for slab in slabs]
        blocks |= _by_layer(party.stacks, [materialised(each) for each in whole])
    return blocks, rows[:, 0].max().astype(jnp.int32)


def _own_columns(collectives: Collectives, party: Party, cholesky: Factors, gradient: jax.Array) -> jax.Array:
    if party.members == 1:
        return materialised(solve(cholesky, gradient).astype(gradient.dtype))
    width = -(-gradient.shape[-1] // party.members)
    columns = (collectives.index - party.first) * width + jnp.arange(width)
    return solve_columns(cholesky, gradient, columns).astype(gradient.dtype)


def _slab_shapes(party: Party) -> list[tuple[int, ...]]:
    """Of one member's columns of each stack."""
    sizes = [stack.sizes.max(1).tolist() for stack in party.stacks]
    return [(len(x.layers), a, -(-g // party.members)) for x, (a, g) in zip(party.stacks, sizes, strict=True)]


def _by_layer(layers: Sequence[Stack], stacked: Sequence[jax.Array]) -> Blocks:
    return reduce(or_, map(Stack.gradients_by_layer, layers, stacked), {})
