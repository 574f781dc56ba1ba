"""A symmetric matrix in half the room, by slices and reversals alone: they are quicker than indexing."""

import jax
import jax.numpy as jnp


def folded(matrix: jax.Array) -> jax.Array:
    """(n, n) -> (⌈n/2⌉, n + 1). Each long row of the upper triangle follows a short one, reversed."""
    half = -(-len(matrix) // 2)
    long, short = jnp.pad(matrix[:half], [(0, 0), (1, 0)]), jnp.pad(jnp.flip(matrix)[:half], [(0, 0), (0, 1)])
    return jnp.where(jnp.tri(half, len(matrix) + 1, dtype=bool), short, long)


def unfolded(triangle: jax.Array) -> jax.Array:
    side = triangle.shape[1] - 1
    upper = jnp.vstack([triangle[:, 1:], jnp.flip(triangle[: side // 2, :-1])])
    return jnp.where(jnp.tri(side, dtype=bool), upper.T, upper)
