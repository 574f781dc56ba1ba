"""T-moves (Casula and others, 2010): the hops that a non-local potential makes in one DMC time step.

They take its sign-keeping part exactly, which makes the energy an upper bound and the walk stable.
"""

from typing import Any

import jax
import jax.numpy as jnp

from qmc_mpi.ansatz.psi import Psi
from qmc_mpi.chunks import map_where
from qmc_mpi.hamiltonian.pseudopotential import Pseudopotentials, pairs_at_a_time, random_grid


def t_moves(
    tables: Pseudopotentials,
    psi: Psi,
    positions: jax.Array,
    keys: jax.Array,
    time_step: jax.Array,
    chunk: int,
) -> jax.Array:
    """Positions (walker, N, 3) after each electron in turn has had its chance."""
    # An electron stays where it is until its own turn.
    near = jax.vmap(tables.near, (None, 0))(psi.context.nuclei, positions)

    def draw(key: jax.Array) -> tuple[jax.Array, jax.Array]:
        for_grid, for_choices = jax.random.split(key)
        uniforms = jax.random.uniform(for_choices, (positions.shape[1], 2), positions.dtype)
        return random_grid(for_grid, positions.dtype), uniforms

    grids, uniforms = jax.vmap(draw)(keys)

    def move(electron: Any, positions: jax.Array) -> jax.Array:
        def of_pair(walker: jax.Array, row: jax.Array) -> tuple[jax.Array, ...]:
            sphere = tables.sphere(psi, positions[walker], grids[walker], electron, row)
            return sphere.points, jnp.expm1(-time_step * sphere.potentials) @ sphere.projectors, sphere.ratios

        found = map_where(of_pair, near[:, electron], pairs_at_a_time(chunk))
        by_point = (array.reshape(len(positions), -1, *array.shape[3:]) for array in found)
        return positions.at[:, electron].set(
            jax.vmap(_hop)(positions[:, electron], uniforms[:, electron], *by_point)
        )

    return jax.lax.fori_loop(0, positions.shape[1], move, positions)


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
