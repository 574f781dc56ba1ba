"""Random-walk Metropolis moves of all electrons at once, and the adaptation of their width."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from qmc_mpi.fusion import materialised
from qmc_mpi.sampling.walkers import Walkers

TARGET_ACCEPTANCE = 0.525
# Rates for `adapted_width`: quick in a burn-in, and slow while the wavefunction changes.
QUICK_ADAPTATION = 1.0
SLOW_ADAPTATION = 0.1


class Sweep(NamedTuple):
    walkers: Walkers
    log_abs: jax.Array  # at the new positions
    accepted: jax.Array  # how many of the moves


def sweep(
    log_abs: Callable[[jax.Array], jax.Array], key: jax.Array, walker: Walkers, width: jax.Array, moves: int
) -> Sweep:
    """Makes `moves` moves of one walker, which then samples ψ²."""
    normals, thresholds = draws(key, walker, moves)

    def move(now: Sweep, drawn: tuple[jax.Array, jax.Array]) -> tuple[Sweep, None]:
        displacement, threshold = drawn
        proposal = now.walkers.positions + displacement
        proposed = materialised(log_abs(materialised(proposal)))
        moved = decide(now, proposal, proposed, threshold)[0]
        return jax.tree.map(
            partial(jnp.where, now.accepted < 0), Sweep(walker, proposed, jnp.int32(0)), moved
        ), None

    # A move of no length comes first, only to learn log|ψ| at the start: so the network is compiled once.
    displacements = jnp.pad(width.astype(normals.dtype) * normals, [(1, 0), (0, 0), (0, 0)])
    start = Sweep(walker, jnp.zeros((), normals.dtype), jnp.int32(-1))
    return jax.lax.scan(move, start, (displacements, jnp.pad(thresholds, (1, 0))))[0]


def draws(key: jax.Array, walker: Walkers, moves: int) -> tuple[jax.Array, jax.Array]:
    """For each move, standard normals (N, 3) and the logarithm of a uniform number."""
    normals = jax.random.normal(key, (moves, walker.positions.size + 2), walker.positions.dtype)
    # Two more normals give the latter, and save compiling a second generator.
    thresholds = -(normals[:, 0] ** 2 + normals[:, 1] ** 2) / 2
    return normals[:, 2:].reshape(moves, *walker.positions.shape), thresholds


def decide(
    now: Sweep, proposal: jax.Array, proposed: jax.Array, threshold: jax.Array
) -> tuple[Sweep, jax.Array]:
    """Takes the proposal, whose log|ψ| is `proposed`, if log(ψ'²/ψ²) is above the threshold; says whether."""
    # A walker on a non-finite value would fail every comparison, so it takes any finite proposal.
    accept = jnp.isfinite(proposed) & (
        (threshold < 2 * (proposed - now.log_abs)) | ~jnp.isfinite(now.log_abs)
    )
    moved = Walkers(
        jnp.where(accept, proposal, now.walkers.positions), jnp.where(accept, 0, now.walkers.ages + 1)
    )
    return Sweep(moved, jnp.where(accept, proposed, now.log_abs), now.accepted + accept), accept


def adapted_width(
    width: jax.Array, acceptance: jax.Array, rate: float, target: float = TARGET_ACCEPTANCE
) -> jax.Array:
    return width * jnp.exp(rate * (acceptance - target))
