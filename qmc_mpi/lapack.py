"""Keeps batches of LAPACK calls on the thread that makes them.

In jaxlib 0.10 a batch of over 200,000 operations is handed to XLA's threads, and the caller, itself one of
them, waits. Once every thread waits in such a call or in a pmap collective, the process hangs.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax.custom_batching import custom_vmap

from qmc_mpi.chunks import Tree, apply_in_chunks

_MOST_OPERATIONS = 200_000


def in_small_batches(function: Callable[[Tree], Tree], batch: Tree) -> Tree:
    """`function(batch)`, for arrays (matrix, rows, columns). A GPU takes the batch whole.

    The result cannot be differentiated in reverse mode: give it a `custom_jvp`.
    """
    side = max(max(array.shape[1:]) for array in jax.tree.leaves(batch))
    # Twice what jaxlib counts for any factorisation or solve.
    largest = max(1, _MOST_OPERATIONS // (2 * side**3))

    @custom_vmap
    def apply(batch: Tree) -> Tree:
        if len(jax.tree.leaves(batch)[0]) <= largest:
            return function(batch)
        looped = partial(apply_in_chunks, function, largest=largest)
        return jax.lax.platform_dependent(batch, cpu=looped, default=function)

    @apply.def_vmap
    def _(size: int, are_batched: list[Tree], batch: Tree) -> Any:
        def folded(array: jax.Array, is_batched: bool) -> jax.Array:
            by_walker = array if is_batched else jax.lax.broadcast(array, [size])
            return by_walker.reshape(-1, *by_walker.shape[2:])

        found = apply(jax.tree.map(folded, batch, are_batched[0]))
        unfolded = jax.tree.map(lambda array: array.reshape(size, -1, *array.shape[1:]), found)
        return unfolded, jax.tree.map(lambda _: True, found)

    return apply(batch)
