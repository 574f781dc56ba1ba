"""Carries a walker to a nearby geometry, so that both local energies share their noise.

Each electron follows the nuclei near it, with the shares that the forces use. They are taken halfway, so the
way back is the same map with the two geometries exchanged, and each geometry's walkers can serve the other.
"""

import jax
import jax.numpy as jnp

_ITERATIONS = 16
_MOST_RESIDUAL = 1e-5  # bohr


def warped(here: jax.Array, there: jax.Array, electrons: jax.Array) -> tuple[jax.Array, jax.Array]:
    """From nuclei (M, 3) to others: the new positions (N, 3), and the logarithm of the Jacobian.

    That is NaN where the nuclei have moved too far for the map to be undone.
    """

    def half_shift(place: jax.Array) -> jax.Array:
        squares = ((place - (here + there) / 2) ** 2).sum(-1)
        shares = (squares + jnp.finfo(squares.dtype).eps ** 2) ** -2
        return shares @ (there - here) / (2 * shares.sum())

    def of_one(start: jax.Array) -> tuple[jax.Array, jax.Array]:
        middle = jax.lax.fori_loop(0, _ITERATIONS, lambda _, guess: start + half_shift(guess), start)
        shift, slope = half_shift(middle), jax.jacfwd(half_shift)(middle)
        # The slope's norm bounds its eigenvalues, so both determinants are then positive.
        is_sound = (abs(start + shift - middle).max() < _MOST_RESIDUAL) & (jnp.linalg.norm(slope) < 1)
        after, before = (jnp.linalg.det(jnp.eye(3) + sign * slope) for sign in (1, -1))
        return start + 2 * shift, jnp.where(is_sound, jnp.log(after / before), jnp.nan)

    places, logs = jax.vmap(of_one)(electrons.astype(jnp.float64))
    return places.astype(electrons.dtype), logs.sum()
