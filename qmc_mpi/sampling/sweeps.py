"""Metropolis moves of each electron in turn, which a network of finite range takes at a small cost."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from qmc_mpi.ansatz.moves import Mover
from qmc_mpi.ansatz.psi import Psi
from qmc_mpi.sampling.leaps import Leaps
from qmc_mpi.sampling.metropolis import Sweep
from qmc_mpi.sampling.scaled import scaled_proposals
from qmc_mpi.sampling.walkers import Walkers


@dataclass(frozen=True)
class Sweeps:
    rounds: int
    n_electrons: int
    jumps: int = 0
    exchanges: int = 0
    target_acceptance: float = 0.525

    @property
    def proposals(self) -> int:
        return self.rounds * self.n_electrons

    def sweep(self, psi: Psi, key: jax.Array, walker: Walkers, width: jax.Array) -> Sweep:
        mover, dtype, count = psi.mover("moves"), walker.positions.dtype, self.n_electrons
        width = width.astype(dtype)

        def one_round(last: tuple[Any, ...], normals: jax.Array) -> tuple[tuple[Any, ...], jax.Array]:
            held, ages = mover.again(last[0]), last[1]
            # An electron stays where it is until its turn, so all their proposals can be prepared together.
            places, log_ratios = scaled_proposals(psi, held.electrons, width * normals[:, :3], width)
            thresholds = -(normals[:, 3] ** 2 + normals[:, 4] ** 2) / 2 - log_ratios.sum(1)
            arrivals = mover.arrivals(places)

            def move(last: tuple[Any, ...], index: jax.Array) -> tuple[tuple[Any, ...], jax.Array]:
                own = jax.tree.map(lambda rows: jax.lax.dynamic_slice_in_dim(rows, index, 1), arrivals)
                held, accept = _attempted(mover, last[0], index[None], own, thresholds[index])
                return (held, jnp.where(accept, 0, last[1] + 1)), accept

            return jax.lax.scan(move, (held, ages), jnp.arange(count, dtype=jnp.int32))

        start = mover.blank(mover.arrivals(walker.positions)), walker.ages
        normals = jax.random.normal(key, (self.rounds, count, 5), dtype)
        (held, ages), accepts = jax.lax.scan(one_round, start, normals)

        leaps = Leaps(psi.context.nuclei, psi.n_up, self.jumps, self.exchanges if psi.n_up < count else 0)
        uniforms = leaps.draw(key, dtype)
        held = _leapt(mover, held, leaps.jump, uniforms[: leaps.jumps])
        held = _leapt(mover, held, leaps.exchange, uniforms[leaps.jumps :])
        crowding = held.crowding if psi.context.rooms.moves else None
        return Sweep(
            Walkers(held.electrons, ages), mover.amplitude(held)[1], accepts.sum(dtype=jnp.int32), crowding
        )


def _leapt(
    mover: Mover, held: Any, propose: Callable[..., tuple[jax.Array, ...]], uniforms: jax.Array
) -> Any:
    def leap(held: Any, drawn: jax.Array) -> tuple[Any, None]:
        moved, places, log_ratio = propose(drawn, held.electrons)
        threshold = jnp.log1p(-drawn[-1]) - log_ratio
        return _attempted(mover, held, moved, mover.arrivals(places, moved), threshold, is_far=True)[0], None

    return jax.lax.scan(leap, held, uniforms)[0] if len(uniforms) else held


def _attempted(
    mover: Mover, held: Any, moved: jax.Array, arrivals: Any, threshold: jax.Array, *, is_far: bool = False
) -> tuple[Any, jax.Array]:
    trial = mover.trial(held, moved, arrivals, is_far=is_far)
    accept = jnp.isfinite(trial.log_ratio) & (threshold < 2 * trial.log_ratio)
    return mover.after(held, trial, accept), accept
