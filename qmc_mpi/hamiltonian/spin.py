"""The local value of the total spin's square."""

from typing import Any

import jax
import jax.numpy as jnp

from qmc_mpi.ansatz.psi import Psi


def local_spin_squared(psi: Psi, electrons: jax.Array, turn: jax.Array) -> jax.Array:
    """Of one walker, from exchanges of one down electron with each up one. `turn` counts through them.

    Averaged over the down electrons it is S²ψ/ψ. For a pure spin S = (N↑ - N↓)/2, each alone is exact.
    """
    rows, n_up = jnp.arange(len(electrons)), psi.n_up
    n_down = len(electrons) - n_up
    least = (n_up - n_down) / 2
    if not n_down:
        return jnp.asarray(least * (least + 1), electrons.dtype)
    down = n_up + turn % n_down

    def exchanged(up: jax.Array) -> Any:
        return psi.amplitude(electrons[jnp.where(rows == up, down, jnp.where(rows == down, up, rows))])

    if psi.listed:
        ratios = _updated_ratios(psi, electrons, down.astype(jnp.int32))
    else:
        # Its exchange with itself is the walker as it is, so that the network is compiled once.
        signs, logs = jax.vmap(exchanged)(jnp.append(rows[:n_up], down))
        ratios = signs[:-1] * signs[-1].conj() * jnp.exp(logs[:-1] - logs[-1])
    return least * (least + 1) + n_down * (1 - ratios.sum())


def _updated_ratios(psi: Psi, electrons: jax.Array, down: jax.Array) -> jax.Array:
    """An exchange moves no position, so the rows that change are those of the two electrons' own lists."""
    mover = psi.mover("pairs")
    held = mover.start(mover.arrivals(electrons))

    def exchanged(up: jax.Array) -> jax.Array:
        moved = jnp.stack([up, down])
        return mover.trial(held, moved, mover.arrivals(held.electrons[moved[::-1]], moved), is_far=True).ratio

    return jax.vmap(exchanged)(jnp.arange(psi.n_up, dtype=jnp.int32))
