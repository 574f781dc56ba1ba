"""One determinant for each spin, and all their double excitations, at about the cost of the two alone."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi import jets
from qmc_mpi.ansatz.layers import in_precision
from qmc_mpi.ansatz.psi import Amplitude
from qmc_mpi.jets import Jet, Value
from qmc_mpi.jets.substitutions import substitutions


def with_doubles(orbitals: Value, amplitudes: jax.Array, n_up: int) -> Amplitude:
    """(1 + ½ Σ t[p, r, q, s] e(p → r, q → s)) on the determinant, where e ignores spins and so keeps S².

    `orbitals` (N, orbital) serve both spins. The full ones come first, then the half-full and the empty.
    In `amplitudes`, p and q count the full and half-full ones, and r and s the half-full and the empty.
    """
    dtype, n_down = jets.value_of(orbitals).dtype, orbitals.shape[0] - n_up
    orbitals = orbitals.dense() if isinstance(orbitals, Jet) else orbitals

    def by_spin(array: jax.Array) -> jax.Array:
        return jnp.pad(array, [(0, n_up - n_down), (0, 0)]).reshape(2, n_up, -1)

    # Where the determinant vanishes and ψ does not, large terms cancel, which float32 would not survive.
    # Only a script's own call of log|ψ| can be without float64, and its value alone is still accurate.
    wide = jax.dtypes.canonicalize_dtype(np.float64)
    rows = jets.per_feature(by_spin, in_precision(jets.stored(orbitals), wide))
    # Rows of the identity fill up the down spins' matrix, so that one elimination serves both.
    filling = np.stack([np.zeros((n_up, n_up)), np.diag(np.arange(n_up) >= n_down)])
    sign, log_abs, ratios = substitutions(
        jets.per_feature(lambda x: x[..., :n_up], rows) + filling,
        jets.per_feature(lambda x: x[..., n_down:], rows),
    )
    factor = 1 + _excited(ratios, amplitudes.astype(wide))
    factor_sign = jnp.sign(jets.value_of(factor))
    log_abs += jets.elementwise(jnp.log, factor * factor_sign)
    return Amplitude((sign * factor_sign).astype(dtype), in_precision(log_abs, dtype))


def _excited(ratios: Value, amplitudes: jax.Array) -> Value:
    """½ Σ t[p, r, q, s] (Σ_στ X^σ_pr X^τ_qs - Σ_σ X^σ_ps X^σ_qr), from X↑ + X↓ and X↑ - X↓."""
    size = amplitudes.shape[0] * amplitudes.shape[1]
    direct = (amplitudes + amplitudes.transpose(2, 3, 0, 1)) / 4
    exchange = direct.transpose(0, 3, 2, 1) / 2

    def form(sign: int, matrix: jax.Array) -> Any:
        x = jets.stored(jets.per_feature(lambda both: (both[0] + sign * both[1]).ravel(), ratios))
        return x * jets.stored(jets.per_feature(lambda each: each @ matrix.reshape(size, size), x))

    return jets.per_feature(jnp.sum, form(1, direct - exchange) - form(-1, exchange))
