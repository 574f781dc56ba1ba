"""Evaluation of per-walker functions a chunk of walkers at a time, to bound memory and stay in cache."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

# Any nest of arrays that JAX understands.
Tree = Any


def _length(batch: Tree) -> int:
    return len(jax.tree.leaves(batch)[0])


def _split(batch: Tree, largest: int) -> Tree:
    """(walker, ...) -> (chunk, walker, ...), the last chunk filled up with copies of the last walker."""
    # Equal chunks compile once; a remainder of another shape would compile everything twice.
    length = _length(batch)
    count = -(-length // largest)
    size = -(-length // count)

    def split(array: jax.Array) -> jax.Array:
        filled = jnp.concatenate([array, *[array[-1:]] * (count * size - length)])
        return filled.reshape(count, size, *array.shape[1:])

    return jax.tree.map(split, batch)


def map_in_chunks(function: Callable[[Any], Tree], batch: Tree, largest: int) -> Tree:
    """`jax.vmap(function)(batch)`, on at most `largest` walkers at a time."""
    return apply_in_chunks(jax.vmap(function), batch, largest)


def apply_in_chunks(function: Callable[[Any], Tree], batch: Tree, largest: int) -> Tree:
    """`function(batch)`, for a function that gives each walker a row of its own."""
    length = _length(batch)
    if length <= largest:
        return function(batch)
    chunks = jax.lax.map(function, _split(batch, largest))
    return jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:])[:length], chunks)


def sum_in_chunks(
    function: Callable[[Any, jax.Array], Tree], batch: Tree, mask: jax.Array, largest: int
) -> Tree:
    """Adds up `function(chunk, chunk's mask)`, which must leave out the walkers whose mask is False."""
    length = _length(batch)
    if length <= largest:
        return function(batch, mask)
    chunks, masks = _split((batch, mask), largest)
    masks &= jnp.arange(masks.size).reshape(masks.shape) < length
    # Jitted so that the shapes and the loop share one trace.
    function = jax.jit(function)
    shapes = jax.eval_shape(function, *jax.tree.map(lambda array: array[0], (chunks, masks)))

    def add(total: Tree, chunk: Tree) -> tuple[Tree, None]:
        return jax.tree.map(jnp.add, total, function(*chunk)), None

    return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, shapes), (chunks, masks))[0]
