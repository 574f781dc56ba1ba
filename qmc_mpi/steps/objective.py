"""What training lowers: the clipped energy, plus any penalties. Statistics take all shards' walkers."""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp

from qmc_mpi.ansatz.psi import Psi
from qmc_mpi.chunks import Tree
from qmc_mpi.steps.samples import Samples
from qmc_mpi.steps.system import State

# What a step reports in place of a value that it lacks. A NaN would stop a job under run.debug.
ABSENT = jnp.inf


class Share(NamedTuple):
    """A penalty's part in one step."""

    weights: jax.Array  # (walker,), of this shard; they are added to the energy's, and complex if ψ is
    columns: dict[str, jax.Array]  # for the log
    state: State  # with what the penalty keeps in it brought up to date


class Penalty(Protocol):
    def local(self, psi: Psi, positions: jax.Array, ids: jax.Array, state: State) -> Tree:
        """Values by walker. If the energies are gathered, these travel with them."""

    def weights(self, own: Samples, everyone: Samples, state: State) -> Share:
        """From those values, of this shard and of all."""


class Clipping(NamedTuple):
    lowest: jax.Array
    highest: jax.Array
    mean: jax.Array  # of the clipped energies

    def weights(self, energies: jax.Array) -> jax.Array:
        """d_b, for which ⟨d_b ∂log|ψ|/∂θ⟩ is half the energy's gradient."""
        return jnp.clip(energies, self.lowest, self.highest) - self.mean


def clipping(energies: Samples, window: float | None, floor: float | None = None) -> Clipping:
    """A window of so many mean absolute deviations on each side of the median; None clips nothing.

    It reaches `floor` at least. As ψ improves, the window would otherwise close on rare arrangements
    that have energies of their own, such as a stretched bond's ionic ones, and they would go untrained.
    """
    centre = energies.median()
    reach = jnp.inf if window is None else window * energies.mean(jnp.abs(energies.values - centre))
    reach = jnp.maximum(reach, floor or 0)
    lowest, highest = centre - reach, centre + reach
    return Clipping(lowest, highest, energies.mean(jnp.clip(energies.values, lowest, highest)))
