"""More damping for a Cholesky factorisation that fails."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp

T = TypeVar("T")
_MOST_RAISES = 12


def factorise_surely(
    factorise: Callable[[jax.Array], T],
    is_finite: Callable[[T], jax.Array],
    given: T,
    blank: T,
    damping: float,
) -> tuple[T, jax.Array]:
    """Multiplies the damping by ten until `factorise(damping)` is finite, and says how often.

    Rounding can leave float32 products with an eigenvalue below minus the damping. `given` is what is
    factorised: a reduced value, so all shards go round the loop alike. `blank` has the result's shapes.
    If `is_finite` judges several parts, each has a damping and a count of its own.
    """

    # No damping mends a NaN; that update is skipped.
    can_succeed = is_finite(given)

    def attempt(last: tuple[T, jax.Array, jax.Array]) -> tuple[T, jax.Array, jax.Array]:
        raises = last[1] + last[2]
        found = factorise(damping * 10.0 ** raises.astype(jnp.float64))
        return found, raises, can_succeed & ~is_finite(found) & (raises < _MOST_RAISES)

    # The first attempt is inside the loop too, so that the factorisations are compiled once.
    start = blank, jnp.full(can_succeed.shape, -1, jnp.int32), jnp.ones_like(can_succeed)
    return jax.lax.while_loop(lambda last: last[2].any(), attempt, start)[:2]
