"""Metropolis moves whose width follows each electron's distance from the nearest nucleus."""

import jax
import jax.numpy as jnp

from qmc_mpi import jets
from qmc_mpi.ansatz.psi import Psi
from qmc_mpi.sampling.metropolis import Metropolis, draws
from qmc_mpi.sampling.walkers import Walkers

_LARGEST_SCALE = 2.0  # bohr


def scaled_proposals(
    psi: Psi, positions: jax.Array, displacement: jax.Array, width: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """New positions, and by coordinate the logarithm of the way back's density over the way there's."""

    def scales(at: jax.Array) -> jax.Array:
        vectors = jets.value_of(jets.electron_nucleus(at, psi.context.nuclei.positions))
        if cell := psi.context.nuclei.cell:
            vectors -= cell.primitive.nearest_points(vectors, jnp)
        distances = jnp.linalg.norm(vectors, axis=-1) + psi.context.constants["core_radii"]
        return jnp.minimum(
            distances.min(1, keepdims=True, initial=None if distances.size else jnp.inf), _LARGEST_SCALE
        )

    proposal = positions + (here := scales(positions)) * displacement
    shrinking = here / scales(proposal)
    return proposal, jnp.log(shrinking) + (displacement / width) ** 2 * (1 - shrinking**2) / 2


class ScaledMetropolis(Metropolis):
    """All electrons move at once: those of the core a little, and those of the valence shell further."""

    def propose(
        self, psi: Psi, positions: jax.Array, displacement: jax.Array, width: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        proposal, log_ratios = scaled_proposals(psi, positions, displacement, width)
        return proposal, log_ratios.sum()


class OneAtATime(ScaledMetropolis):
    """Each move is one electron's, which can then go much further. They take turns, from a random first."""

    def draw(self, key: jax.Array, walker: Walkers) -> tuple[jax.Array, jax.Array]:
        normals, thresholds = draws(key, walker, self.proposals + 1)
        count = len(walker.positions)
        movers = (normals[0, :, 0].argmax() + jnp.arange(self.proposals)) % count
        return jnp.where((movers[:, None] == jnp.arange(count))[..., None], normals[1:], 0), thresholds[1:]
