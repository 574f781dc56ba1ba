"""DMC's proposal for one walker, with Umrigar, Nightingale and Runge's (1993) corrections near nuclei."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.scipy.special import erfc

from qmc_mpi.molecule import Nuclei
from qmc_mpi.sampling.mala import nearest_nuclei, shortening


class Proposal(NamedTuple):
    """Each electron's: a Gaussian about where it drifts to, or an exponential about its nucleus."""

    drifted: jax.Array  # (N, 3)
    nucleus: jax.Array  # (N, 3), the nearest
    overshoot: jax.Array  # (N, 1): the exponential's share, which is the chance of drifting past the nucleus
    decay: jax.Array  # (N, 1): ζ of exp(-2ζr)
    time_step: jax.Array

    @classmethod
    def at(cls, positions: jax.Array, gradient: jax.Array, cusps: Nuclei, time_step: jax.Array) -> Self:
        """`cusps` has the charges that make a cusp. A nucleus with none needs no correction."""
        nucleus, charge = nearest_nuclei(positions, cusps)
        has_cusp, outward = charge > 0, positions - nucleus
        distance = jnp.linalg.norm(outward, axis=-1, keepdims=True)
        unit = outward / distance
        # Without a cusp, this is the limit far from a nucleus with the drift away from it.
        plain = 2 / (1 + jnp.sqrt(1 + 2 * (gradient**2).sum(-1, keepdims=True) * time_step))
        drift = (
            time_step
            * gradient
            * jnp.where(has_cusp, shortening(gradient, outward, charge, time_step), plain)
        )
        radial = (drift * unit).sum(-1, keepdims=True)
        reached = jnp.maximum(distance + radial, 0)
        drifted = nucleus + reached * unit + 2 * reached / (distance + reached) * (drift - radial * unit)
        return cls(
            jnp.where(has_cusp, drifted, positions + drift),
            nucleus,
            jnp.where(has_cusp, erfc((distance + radial) / jnp.sqrt(2 * time_step)) / 2, 0),
            jnp.sqrt(charge**2 + 1 / time_step),
            time_step,
        )

    def draw(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """New positions (N, 3), and the squared length of the move's random part."""
        # One generator serves all: two normals give an exponential, and six a gamma of shape 3.
        normals = jax.random.normal(key, (len(self.drifted), 11), self.drifted.dtype)
        vector, for_radius, for_choice = jnp.split(normals, [3, 9], axis=1)
        is_near = jnp.exp(-(for_choice**2).sum(1, keepdims=True) / 2) < self.overshoot
        radius = (for_radius**2).sum(1, keepdims=True) / (4 * self.decay)
        scale = jnp.where(
            is_near, radius / jnp.linalg.norm(vector, axis=1, keepdims=True), jnp.sqrt(self.time_step)
        )
        random = scale * vector
        return jnp.where(is_near, self.nucleus, self.drifted) + random, (random**2).sum()

    def log_density(self, positions: jax.Array) -> jax.Array:
        squares = ((positions - self.drifted) ** 2).sum(1, keepdims=True)
        gaussian = -squares / (2 * self.time_step) - 1.5 * jnp.log(2 * jnp.pi * self.time_step)
        distances = jnp.linalg.norm(positions - self.nucleus, axis=1, keepdims=True)
        exponential = jnp.log(self.decay**3 / jnp.pi) - 2 * self.decay * distances
        return jnp.logaddexp(
            jnp.log1p(-self.overshoot) + gaussian, jnp.log(self.overshoot) + exponential
        ).sum()
