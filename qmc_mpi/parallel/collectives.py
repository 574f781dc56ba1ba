"""All that a step sees of the other shards."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

T = TypeVar("T")


@dataclass(frozen=True)
class Collectives:
    """Each method is one call, whatever the pytree: its leaves travel in one buffer of their common dtype.

    Never differentiate through one, or call one in a loop or under a condition that differs by shard.
    """

    count: int = 1
    index: Any = 0  # this shard's number; may be traced
    sum_buffer: Callable[[jax.Array], jax.Array] | None = None  # (n,) -> (n,); None for a lone shard
    gather_buffer: Callable[[jax.Array], jax.Array] | None = None  # (n,) -> (count, n)

    def sum(self, tree: T) -> T:
        if self.sum_buffer is None:
            return tree
        buffer, unpack = ravel_pytree(tree)
        return unpack(self.sum_buffer(buffer))

    def first(self, tree: T) -> T:
        """Shard 0's values, for a decision that must not hang on how each device rounds. It is a sum."""
        if self.sum_buffer is None:
            return tree
        return self.sum(
            jax.tree.map(lambda leaf: jnp.where(self.index == 0, leaf, jnp.zeros_like(leaf)), tree)
        )

    def gather(self, tree: T) -> T:
        """Joins the shards' leaves along their first axis, in shard order."""
        if self.gather_buffer is None:
            return tree
        buffer, unpack = ravel_pytree(tree)
        by_shard = jax.vmap(unpack)(self.gather_buffer(buffer))
        return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), by_shard)
