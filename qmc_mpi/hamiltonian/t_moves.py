"""T-moves (Casula and others, 2010): the hops that a non-local potential makes in one DMC time step.

They take its sign-keeping part exactly, which makes the energy an upper bound and the walk stable.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from qmc_mpi.ansatz.psi import Psi
from qmc_mpi.chunks import map_where
from qmc_mpi.hamiltonian.pseudopotential import Pseudopotentials, Sphere, pairs_at_a_time, random_grids


class HopDraws(NamedTuple):
    """One step's random numbers. The energy's quadrature has the same grids."""

    grids: jax.Array  # (walker, point, 3)
    uniforms: jax.Array  # (walker, N, 2)

    @classmethod
    def of(cls, for_grids: jax.Array, for_choices: jax.Array, positions: jax.Array) -> Self:
        def draw(key: jax.Array) -> jax.Array:
            return jax.random.uniform(key, (positions.shape[1], 2), positions.dtype)

        return cls(random_grids(for_grids, positions.dtype), jax.vmap(draw)(for_choices))


def energies_and_stayers(
    tables: Pseudopotentials,
    psi: Psi,
    positions: jax.Array,
    draws: HopDraws,
    time_step: jax.Array,
    chunk: int,
) -> tuple[jax.Array, jax.Array]:
    """The pseudopotentials' energies (walker,), and the electrons (walker, N) that are then known to stay.

    Those are the ones before a walker's first hop, after which ψ's ratios change. Most walkers make none.
    """
    nuclei = psi.context.nuclei

    def of_pair(walker: jax.Array, electron: jax.Array, row: jax.Array) -> tuple[jax.Array, jax.Array]:
        sphere = tables.sphere(psi, positions[walker], draws.grids[walker], electron, row)
        return sphere.energy, jnp.maximum(_elements(sphere, time_step) * sphere.ratios, 0).sum()

    near = jax.vmap(tables.near, (None, 0))(nuclei, positions)
    energies, weights = map_where(of_pair, near, pairs_at_a_time(chunk))
    hops = draws.uniforms[..., 0] * (1 + weights.sum(2)) < weights.sum(2)
    local = tables.local_energies(nuclei, positions)
    return local + energies.sum((1, 2)), jnp.cumsum(hops, 1) == 0


def t_moves(
    tables: Pseudopotentials,
    psi: Psi,
    positions: jax.Array,
    draws: HopDraws,
    stayers: jax.Array,
    time_step: jax.Array,
    chunk: int,
) -> jax.Array:
    """Positions (walker, N, 3) after each electron in turn has had its chance. `stayers` have had theirs."""
    # An electron stays where it is until its own turn.
    near = jax.vmap(tables.near, (None, 0))(psi.context.nuclei, positions) & ~stayers[..., None]

    def move(electron: Any, positions: jax.Array) -> jax.Array:
        def of_pair(walker: jax.Array, row: jax.Array) -> tuple[jax.Array, ...]:
            sphere = tables.sphere(psi, positions[walker], draws.grids[walker], electron, row)
            return sphere.points, _elements(sphere, time_step), sphere.ratios

        found = map_where(of_pair, near[:, electron], pairs_at_a_time(chunk))
        by_point = (array.reshape(len(positions), -1, *array.shape[3:]) for array in found)
        return positions.at[:, electron].set(
            jax.vmap(_hop)(positions[:, electron], draws.uniforms[:, electron], *by_point)
        )

    return jax.lax.fori_loop(0, positions.shape[1], move, positions)


def _elements(sphere: Sphere, time_step: jax.Array) -> jax.Array:
    """(point,): of exp(-τV) - 1."""
    return jnp.expm1(-time_step * sphere.potentials) @ sphere.projectors


def _hop(
    here: jax.Array, uniforms: jax.Array, points: jax.Array, elements: jax.Array, ratios: jax.Array
) -> jax.Array:
    """A heat bath over staying and the points, then Anderson and Umrigar's (2021) acceptance."""
    ends = jnp.cumsum(jnp.maximum(elements * ratios, 0))
    drawn = uniforms[0] * (1 + ends[-1])
    chosen = jnp.minimum((ends <= drawn).sum(), len(ends) - 1)
    hops = drawn < ends[-1]
    # Seen from there, the way back takes that point's place.
    back = jnp.maximum(elements * ratios.at[chosen].set(1) / jnp.where(hops, ratios[chosen], 1), 0).sum()
    return jnp.where(hops & (uniforms[1] * (1 + back) < 1 + ends[-1]), points[chosen], here)
