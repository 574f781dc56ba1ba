"""Statistics of one step's local energies, and the clipped objective. All take the walkers of all shards."""

from typing import NamedTuple

import jax
import jax.numpy as jnp


def valid_mean(values: jax.Array, valid: jax.Array) -> jax.Array:
    return jnp.where(valid, values, 0).sum() / valid.sum()


def valid_median(values: jax.Array, valid: jax.Array) -> jax.Array:
    ordered = jnp.sort(jnp.where(valid, values, jnp.inf))
    count = valid.sum()
    return (ordered[(count - 1) // 2] + ordered[count // 2]) / 2


class Clipping(NamedTuple):
    lowest: jax.Array
    highest: jax.Array
    mean: jax.Array  # of the clipped energies

    def weights(self, energies: jax.Array) -> jax.Array:
        """d_b, for which ⟨d_b ∂log|ψ|/∂θ⟩ is half the energy's gradient."""
        return jnp.clip(energies, self.lowest, self.highest) - self.mean


def clipping(
    energies: jax.Array, valid: jax.Array, window: float | None, floor: float | None = None
) -> Clipping:
    """A window of so many mean absolute deviations on each side of the median; None clips nothing.

    It reaches `floor` at least. As ψ improves, the window would otherwise close on rare arrangements
    that have energies of their own, such as a stretched bond's ionic ones, and they would go untrained.
    """
    centre = valid_median(energies, valid)
    reach = jnp.inf if window is None else window * valid_mean(jnp.abs(energies - centre), valid)
    reach = jnp.maximum(reach, floor or 0)
    lowest, highest = centre - reach, centre + reach
    return Clipping(lowest, highest, valid_mean(jnp.clip(energies, lowest, highest), valid))
