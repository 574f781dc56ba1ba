"""Evaluation of per-walker functions a chunk of walkers at a time, to bound memory and stay in cache."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

# Any nest of arrays that JAX understands.
Tree = Any


@dataclass(frozen=True)
class ChunkSizes:
    """The most walkers that a shard takes at a time."""

    sampling: int
    energy: int
    gradient: int
    kernel: int  # a side of a tile of SPRING's kernel
    # With neighbour lists:
    updates: int = 1  # walkers that are moved, or trials of a move
    listed_energy: int = 1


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


def map_where(function: Callable[..., Tree], wanted: jax.Array, largest: int) -> Tree:
    """`function(*index)` at each index where `wanted` is True, and zeros elsewhere.

    Only those are computed, `largest` at a time. It cannot be differentiated in reverse mode.
    """
    total, size = wanted.size, min(largest, wanted.size)
    # The filling lies past the end, where nothing is written.
    chosen = jnp.flatnonzero(wanted, size=total + size, fill_value=total)
    on_chunk = jax.jit(jax.vmap(lambda flat: function(*jnp.unravel_index(flat, wanted.shape))))

    def fill(turn: jax.Array, found: Tree) -> Tree:
        own = jax.lax.dynamic_slice_in_dim(chosen, turn * size, size)
        values = on_chunk(jnp.where(own < total, own, own[0]))
        return jax.tree.map(lambda array, new: array.at[own].set(new, mode="drop"), found, values)

    shapes = jax.eval_shape(on_chunk, chosen[:size])
    blank = jax.tree.map(lambda shape: jnp.zeros((total, *shape.shape[1:]), shape.dtype), shapes)
    found = jax.lax.fori_loop(0, -(-wanted.sum() // size), fill, blank)
    return jax.tree.map(lambda array: array.reshape(wanted.shape + array.shape[1:]), found)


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
