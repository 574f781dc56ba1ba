"""Means and medians over the valid walkers of all shards, whether their values were gathered or not."""

from dataclasses import dataclass, field, replace
from typing import Self

import jax
import jax.numpy as jnp

from qmc_mpi.chunks import Tree
from qmc_mpi.parallel.collectives import Collectives

_DIGIT_BITS = 8
_SIGN = 1 << 63


@dataclass(frozen=True)
class Samples:
    """Where `others` is a lone shard's, these are all the walkers. Otherwise each statistic makes sums."""

    values: Tree  # by walker
    valid: jax.Array  # (walker,): not padding, and with finite log|ψ| and energy
    others: Collectives = field(default_factory=Collectives)  # the shards that hold the other walkers

    def finite(self) -> Self:
        return replace(self, valid=self.valid & jnp.isfinite(self.values))

    def count(self) -> jax.Array:
        return self.others.sum(self.valid.sum())

    def mean(self, values: jax.Array | None = None) -> jax.Array:
        """Of these walkers' own values, unless others are given."""
        own = jnp.where(self.valid, self.values if values is None else values, 0)
        total, count = self.others.sum((own.sum(), self.valid.sum()))
        return total / count

    def median(self) -> jax.Array:
        """Exact, so it is the same on any number of shards."""
        keys = _keys(jnp.where(self.valid, self.values, jnp.inf).astype(jnp.float64))
        count = self.count()
        places = jnp.stack([(count - 1) // 2, count // 2])
        if self.others.count == 1:
            # A CPU sorts integers five times faster than floats.
            middle = jax.lax.sort(keys, is_stable=False)[places]
        else:
            middle = _selected(self.others, keys, places)
        return _values(middle).sum() / 2


def _selected(collectives: Collectives, keys: jax.Array, places: jax.Array) -> jax.Array:
    """The keys at these places in the order of all shards' keys, found digit by digit from counts."""

    def narrowed(turn: jax.Array, known: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        """`leading` are the digits found so far, and `places` count among the keys that begin with them."""
        leading, places = known
        heads = keys >> jnp.asarray(64 - _DIGIT_BITS * (turn + 1), keys.dtype)
        is_candidate = heads >> _DIGIT_BITS == leading[:, None]
        digits, blank = (heads % 2**_DIGIT_BITS).astype(jnp.int32), jnp.zeros((2, 2**_DIGIT_BITS), jnp.int32)
        counts = collectives.sum(blank.at[:, digits].add(is_candidate.astype(jnp.int32)))
        is_passed = counts.cumsum(1) <= places[:, None]
        return leading << _DIGIT_BITS | is_passed.sum(1, keys.dtype), places - (counts * is_passed).sum(1)

    return jax.lax.fori_loop(0, 64 // _DIGIT_BITS, narrowed, (jnp.zeros(2, keys.dtype), places))[0]


def _keys(values: jax.Array) -> jax.Array:
    """Unsigned integers in the order of the floats."""
    bits, sign = values.view(jnp.uint64), jnp.uint64(_SIGN)
    return jnp.where(bits >= sign, ~bits, bits | sign)


def _values(keys: jax.Array) -> jax.Array:
    sign = jnp.uint64(_SIGN)
    return jnp.where(keys >= sign, keys ^ sign, ~keys).view(jnp.float64)
