"""Points on the sphere for the non-local potential's integral."""

import jax
import jax.numpy as jnp
import numpy as np

_GOLDEN = (1 + 5**0.5) / 2
# The icosahedron's vertices, with equal weights: exact through degree 5.
POINTS = np.array(
    [np.roll([0, a, b * _GOLDEN], turn) for turn in range(3) for a in (1, -1) for b in (1, -1)]
) / np.hypot(1, _GOLDEN)


def random_grid(key: jax.Array, dtype: np.dtype) -> jax.Array:
    """The points (12, 3), turned uniformly at random, which makes the rule unbiased at any degree."""
    quaternion = jax.random.normal(key, (4,), dtype)
    scalar, axis = jnp.split(quaternion / jnp.linalg.norm(quaternion), [1])
    points = POINTS.astype(dtype)
    return points + 2 * jnp.cross(axis, jnp.cross(axis, points) + scalar * points)


def projectors(cosines: jax.Array, channels: int) -> jax.Array:
    """(point,) -> (channel, point): the weight times (2l + 1) P_l."""
    legendre = [jnp.ones_like(cosines), cosines]
    for ell in range(2, channels):
        legendre.append(((2 * ell - 1) * cosines * legendre[-1] - (ell - 1) * legendre[-2]) / ell)
    return jnp.stack([(2 * ell + 1) / len(POINTS) * legendre[ell] for ell in range(channels)])
