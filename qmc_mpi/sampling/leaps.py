"""Moves that small steps cannot make: one electron's jump to any nucleus, and a swap of two spins.

They free a walker from a pocket that a node or a long way cuts off, and carry charge and spin between
far fragments. Both keep ψ² exact.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from qmc_mpi import jets
from qmc_mpi.molecule import Nuclei
from qmc_mpi.sampling.streams import Side

# Bohr: a jump's median distance from its nucleus. Half of the jumps aim at the core, at this over Z.
_VALENCE_RADIUS = 1.5


class Leaps(NamedTuple):
    """Those that a walker attempts in one step."""

    nuclei: Nuclei
    n_up: int
    jumps: int
    exchanges: int

    @property
    def attempts(self) -> int:
        return self.jumps + self.exchanges

    def draw(self, key: jax.Array, dtype: jnp.dtype) -> jax.Array:
        """(attempt, 7) uniform numbers. The last of each is for its acceptance."""
        return jax.random.uniform(jax.random.fold_in(key, int(Side.LEAPS)), (self.attempts, 7), dtype)

    def propose(self, attempt: jax.Array, uniforms: jax.Array, positions: jax.Array) -> tuple[jax.Array, ...]:
        """New positions (N, 3), and the logarithm of the way back's density over the way there's."""
        jump, exchange = (partial(_applied, leap) for leap in (self.jump, self.exchange))
        if not (self.jumps and self.exchanges):
            return (jump if self.jumps else exchange)(uniforms, positions)
        return jax.lax.cond(attempt < self.jumps, jump, exchange, uniforms, positions)

    def exchange(self, uniforms: jax.Array, positions: jax.Array) -> tuple[jax.Array, ...]:
        """The electrons that move, their places, and that logarithm."""
        up, down = _pick(uniforms[0], self.n_up), self.n_up + _pick(uniforms[1], len(positions) - self.n_up)
        return jnp.stack([up, down]), positions[jnp.stack([down, up])], jnp.zeros((), positions.dtype)

    def jump(self, uniforms: jax.Array, positions: jax.Array) -> tuple[jax.Array, ...]:
        """Likewise. The place does not depend on where the electron was."""
        centres, charges, cell = jax.tree.map(jnp.asarray, self.nuclei)
        if cell:
            anywhere = (uniforms[2:5] - 0.5) @ cell.simulation.reduced.astype(positions.dtype)
            return _pick(uniforms[0], len(positions))[None], anywhere[None], jnp.zeros((), positions.dtype)
        radii = _VALENCE_RADIUS / jnp.stack([jnp.ones_like(charges), charges], 1)  # (M, 2)
        electron, cloud = _pick(uniforms[0], len(positions)), _pick(uniforms[1], radii.size)
        distance = radii.ravel()[cloud] * jnp.sqrt(uniforms[2] / (1 - uniforms[2]))
        height, angle = 2 * uniforms[3] - 1, 2 * jnp.pi * uniforms[4]
        ring = jnp.sqrt(1 - height**2)
        direction = jnp.stack([ring * jnp.cos(angle), ring * jnp.sin(angle), height])
        place = centres[cloud // 2] + distance * direction
        vectors = jets.electron_nucleus(jnp.stack([positions[electron], place]), centres)
        r = jnp.linalg.norm(jets.value_of(vectors), axis=-1, keepdims=True)
        # The tail falls as a power, more slowly than any bound ψ², so a far electron's return is accepted.
        back, there = (radii**2 / (r * (r**2 + radii**2) ** 2)).sum((1, 2))
        return electron[None], place[None], jnp.log(back / there)


def _applied(leap: Callable[..., Any], uniforms: jax.Array, positions: jax.Array) -> tuple[jax.Array, ...]:
    moved, places, log_ratio = leap(uniforms, positions)
    for electron, place in zip(moved, places, strict=True):
        positions = jnp.where((jnp.arange(len(positions)) == electron)[:, None], place, positions)
    return positions, log_ratio


def _pick(uniform: jax.Array, count: int) -> jax.Array:
    return jnp.minimum((uniform * count).astype(jnp.int32), count - 1)
