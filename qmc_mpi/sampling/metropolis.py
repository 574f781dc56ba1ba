"""Random-walk Metropolis moves of all electrons at once, and the adaptation of their width."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from qmc_mpi.ansatz.psi import Psi
from qmc_mpi.fusion import materialised
from qmc_mpi.sampling.leaps import Leaps
from qmc_mpi.sampling.walkers import Walkers

# Rates for `adapted_width`: quick in a burn-in, and slow while the wavefunction changes.
QUICK_ADAPTATION = 1.0
SLOW_ADAPTATION = 0.1


class Sweep(NamedTuple):
    walkers: Walkers
    log_abs: jax.Array  # at the new positions
    accepted: jax.Array  # how many of the moves
    crowding: jax.Array | None = None  # the room that its lists needed, if it had any


@dataclass(frozen=True)
class Metropolis:
    proposals: int
    jumps: int = 0
    exchanges: int = 0
    target_acceptance: float = 0.525

    def leaps(self, psi: Psi, walker: Walkers) -> Leaps:
        has_both_spins = psi.n_up < len(walker.positions)
        return Leaps(psi.context.nuclei, psi.n_up, self.jumps, self.exchanges if has_both_spins else 0)

    def draw(self, key: jax.Array, walker: Walkers) -> tuple[jax.Array, jax.Array]:
        return draws(key, walker, self.proposals)

    def propose(
        self, psi: Psi, positions: jax.Array, displacement: jax.Array, width: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """New positions, and the logarithm of the way back's density over the way there's."""
        return positions + displacement, jnp.zeros((), positions.dtype)

    def sweep(self, psi: Psi, key: jax.Array, walker: Walkers, width: jax.Array) -> Sweep:
        """Makes one walker's moves and then its leaps.

        All are turns of one loop, so that the network is compiled once. The first is a move of no length,
        only to learn log|ψ| at the start.
        """
        moves, leaps = self.proposals, self.leaps(psi, walker)
        normals, thresholds = self.draw(key, walker)
        attempts = leaps.attempts
        displacements = jnp.pad(width.astype(normals.dtype) * normals, [(1, attempts), (0, 0), (0, 0)])
        thresholds = jnp.pad(thresholds, (1, 0))
        if attempts:
            uniforms = leaps.draw(key, normals.dtype)
            thresholds = jnp.append(thresholds, jnp.log1p(-uniforms[:, -1]))

        def move(turn: jax.Array, now: Sweep) -> Sweep:
            attempt, positions = turn - 1 - moves, now.walkers.positions

            # Indexed where they are used: a slice that stood alone would be a launch of its own on a GPU.
            def step() -> tuple[jax.Array, jax.Array]:
                return self.propose(psi, positions, displacements[turn], width.astype(normals.dtype))

            if attempts:
                proposal, log_ratio = jax.lax.cond(
                    attempt < 0,
                    step,
                    lambda: leaps.propose(attempt, uniforms[attempt], positions),
                )
            else:
                proposal, log_ratio = step()
            proposed = materialised(psi.log_abs(materialised(proposal)))
            moved = decide(now, proposal, proposed, thresholds[turn] - log_ratio)[0]
            # Ages and the acceptance tell whether the move width suits a walker, so leaps do not count.
            ages, accepted = jax.tree.map(
                partial(jnp.where, attempt < 0),
                (moved.walkers.ages, moved.accepted),
                (now.walkers.ages, now.accepted),
            )
            moved = Sweep(Walkers(moved.walkers.positions, ages), moved.log_abs, accepted)
            return jax.tree.map(
                partial(jnp.where, now.accepted < 0), Sweep(walker, proposed, jnp.int32(0)), moved
            )

        start = Sweep(walker, jnp.zeros((), normals.dtype), jnp.int32(-1))
        return jax.lax.fori_loop(0, 1 + moves + attempts, move, start)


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


def adapted_width(width: jax.Array, acceptance: jax.Array, rate: float, target: float) -> jax.Array:
    return width * jnp.exp(rate * (acceptance - target))
