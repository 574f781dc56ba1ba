"""Overlaps of several states, from the walkers of all of them together.

The ratio of two wavefunctions diverges at one's nodes and in the other's tail. Over the root of the pool's
density, every normalised wavefunction is bounded.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

# Of the norms' iteration: from a guess, and from the last step's. One alone averages their noise over many.
FIRST_TURNS, TRAINING_TURNS, EVALUATION_TURNS = 300, 3, 1


class Pool(NamedTuple):
    """What a step hands to the next. Float64, and the same on every shard."""

    log_norms: Any  # (state,), of ψ², up to a common constant
    overlaps: Any  # (state, state): in training, a running mean

    @classmethod
    def blank(cls, count: int) -> Self:
        return cls(np.zeros(count), np.zeros((count, count)))


class Values(NamedTuple):
    """Of every state at every walker: (walker, the state that it samples, state)."""

    signs: jax.Array
    logs: jax.Array  # of |ψ|, float64; -inf where it has no finite value

    @classmethod
    def of(cls, signs: jax.Array, logs: jax.Array) -> Self:
        is_finite = jnp.isfinite(logs)
        return cls(jnp.where(is_finite, signs, 0), jnp.where(is_finite, logs.astype(jnp.float64), -jnp.inf))

    @property
    def own_logs(self) -> jax.Array:
        """(walker, state)."""
        return jnp.diagonal(self.logs, axis1=1, axis2=2)

    def guessed_norms(self) -> jax.Array:
        return 2 * self.own_logs.mean(0, where=jnp.isfinite(self.own_logs))

    def reduced(self, log_norms: jax.Array) -> jax.Array:
        """u: each normalised ψ over the root of the pool's density, and 0 at a walker that is lost."""
        valid, logs = jnp.isfinite(self.own_logs), self.logs - log_norms / 2
        logs = jnp.where(valid[..., None], logs, 0)
        sizes = jnp.exp(logs - logs.max(-1, keepdims=True))
        density = (sizes**2 * valid.sum(0)).sum(-1, keepdims=True)
        # Scaled so that a sum over the pool is the integral.
        return jnp.where(valid[..., None], self.signs * sizes / jnp.sqrt(density), 0)

    def bridged(self, log_norms: jax.Array, turns: Any) -> jax.Array:
        """Norms that are nearer to those under which every state's ⟨u²⟩ is 1."""

        def turn(_: Any, now: jax.Array) -> jax.Array:
            now += jnp.log((self.reduced(now) ** 2).sum((0, 1)))
            return now - now[0]

        found = jax.lax.fori_loop(0, turns, turn, log_norms)
        return jnp.where(jnp.isfinite(found).all(), found, log_norms)

    def ratios(self, log_norms: jax.Array, largest: float) -> jax.Array:
        """Of each normalised ψ to that of the walker's own state, with sizes cut off at `largest`."""
        logs, own_signs = self.logs - log_norms / 2, jnp.diagonal(self.signs, axis1=1, axis2=2)
        own = jnp.where(jnp.isfinite(self.own_logs), self.own_logs - log_norms / 2, 0)
        sizes = jnp.exp(jnp.minimum(logs - own[..., None], jnp.log(largest)))
        return self.signs * own_signs[..., None] * sizes


def products(reduced: jax.Array, factors: Any = 1.0) -> jax.Array:
    """(state, state): ⟨i|factor|j⟩, with `factors` (walker, state) at the walkers."""
    rows = reduced.reshape(-1, reduced.shape[-1])
    return (rows * jnp.reshape(factors, (-1, 1))).T @ rows
