"""Metropolis-adjusted Langevin moves: all electrons drift up the gradient of log|ψ|, and diffuse."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from qmc_mpi import jets
from qmc_mpi.ansatz.psi import Psi
from qmc_mpi.molecule import Nuclei
from qmc_mpi.sampling.metropolis import Sweep, decide, draws
from qmc_mpi.sampling.walkers import Walkers


@dataclass(frozen=True)
class Mala:
    proposals: int
    target_acceptance: float = 0.57

    def sweep(self, psi: Psi, key: jax.Array, walker: Walkers, width: jax.Array) -> Sweep:
        """The time step is width²."""
        width = width.astype(walker.positions.dtype)
        time_step = width**2

        def value_and_drift(positions: jax.Array) -> tuple[jax.Array, jax.Array]:
            value, gradient = jax.value_and_grad(psi.log_abs)(positions)
            return value, limited_drift(gradient, positions, psi.context.nuclei, time_step)

        def move(
            last: tuple[Sweep, jax.Array], drawn: tuple[jax.Array, ...]
        ) -> tuple[tuple[Sweep, jax.Array], None]:
            (now, drift), (normal, threshold) = last, drawn
            displacement = time_step * drift + width * normal
            proposal = now.walkers.positions + displacement
            proposed, new_drift = value_and_drift(proposal)
            correction = log_proposal_ratio(displacement, drift, new_drift, time_step)
            now, accept = decide(now, proposal, proposed, threshold - correction)
            return (now, jnp.where(accept, new_drift, drift)), None

        value, drift = value_and_drift(walker.positions)
        start = Sweep(walker, value, jnp.zeros((), jnp.int32))
        return jax.lax.scan(move, (start, drift), draws(key, walker, self.proposals))[0][0]


def log_proposal_ratio(
    displacement: jax.Array, drift: jax.Array, new_drift: jax.Array, time_step: jax.Array
) -> jax.Array:
    """Of the density of proposing the way back, to that of the way there."""
    return jnp.vdot(drift + new_drift, time_step * (drift - new_drift) / 2 - displacement)


def limited_drift(
    gradient: jax.Array, positions: jax.Array, nuclei: Nuclei, time_step: jax.Array
) -> jax.Array:
    """(N, 3). It stays bounded at a node, and carries no electron past its nearest nucleus."""
    nucleus, charge = nearest_nuclei(positions, nuclei)
    outward = positions - nucleus
    distance, speed = (jnp.linalg.norm(vector, axis=-1, keepdims=True) for vector in (outward, gradient))
    drift = gradient * jnp.minimum(
        shortening(gradient, outward, charge, time_step), distance / (time_step * speed)
    )
    # Any drift keeps detailed balance, as long as it depends on the position alone.
    return jnp.where(jnp.isfinite(drift), drift, 0)


def nearest_nuclei(positions: jax.Array, nuclei: Nuclei) -> tuple[jax.Array, jax.Array]:
    """For each electron, its position (N, 3) and charge (N, 1)."""
    nuclei = jax.tree.map(jnp.asarray, nuclei)
    vectors = jets.value_of(jets.electron_nucleus(positions, nuclei.positions))
    if nuclei.cell and nuclei.cell.rs:
        # A far one with no charge stands in.
        return positions + 10 * nuclei.cell.simulation.outer_radius, jnp.zeros_like(positions[:, :1])
    if nuclei.cell:
        vectors -= nuclei.cell.primitive.nearest_points(vectors, jnp)
        nearest = (vectors**2).sum(-1).argmin(1)
        return positions - vectors[jnp.arange(len(nearest)), nearest], nuclei.charges[nearest, None]
    nearest = (vectors**2).sum(-1).argmin(1)
    return nuclei.positions[nearest], nuclei.charges[nearest, None]


def shortening(gradient: jax.Array, outward: jax.Array, charge: jax.Array, time_step: jax.Array) -> jax.Array:
    """(N, 1): the mean drift over a time step, as a share of the gradient, which diverges at a node."""
    distance, speed = (jnp.linalg.norm(vector, axis=-1, keepdims=True) for vector in (outward, gradient))
    scaled = (charge * distance) ** 2
    cosine = (gradient * outward).sum(-1, keepdims=True) / (speed * distance)
    crossover = (1 + cosine) / 2 + scaled / (10 * (4 + scaled))
    return 2 / (1 + jnp.sqrt(1 + 2 * crossover * speed**2 * time_step))
