"""Moves that swap an up and a down electron, which small steps cannot do between distant fragments."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from qmc_mpi.sampling.metropolis import Sweep, decide
from qmc_mpi.sampling.streams import Side


def exchange_spins(
    log_abs: Callable[[jax.Array], jax.Array], key: jax.Array, start: Sweep, n_up: int, attempts: int
) -> Sweep:
    """Of one walker. Its age and acceptance stay as they are: they tell whether the move width suits it."""
    positions = start.walkers.positions
    uniforms = jax.random.uniform(
        jax.random.fold_in(key, int(Side.EXCHANGES)), (attempts, 3), positions.dtype
    )
    rows = jnp.arange(len(positions))

    def attempt(now: Sweep, uniform: jax.Array) -> tuple[Sweep, None]:
        up = (uniform[0] * n_up).astype(rows.dtype)
        down = n_up + (uniform[1] * (len(rows) - n_up)).astype(rows.dtype)
        proposal = now.walkers.positions[jnp.where(rows == up, down, jnp.where(rows == down, up, rows))]
        return decide(now, proposal, log_abs(proposal), jnp.log(uniform[2]))[0], None

    end = jax.lax.scan(attempt, start, uniforms)[0]
    return start._replace(
        walkers=start.walkers._replace(positions=end.walkers.positions), log_abs=end.log_abs
    )
