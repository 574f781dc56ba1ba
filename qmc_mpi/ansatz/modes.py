"""A Jastrow term that reaches any distance, and costs no more for it.

It is Σ_k L_k R_k, where each factor sums a function of one electron over them all. The factors measure how
charge and spin are spread over the nuclei, so the term correlates far electrons, as dispersion does.
"""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from qmc_mpi import jets
from qmc_mpi.ansatz.layers import Layers, fan_in_normal, zeros
from qmc_mpi.ansatz.pairs import columns_of
from qmc_mpi.jets import Value

# Of the R beside the L, whose means grow with the molecule, so that the term starts near zero.
_FIRST_SCALE = 3e-4


def mode_shares(layers: Layers, seen: Value, signs: ArrayLike, count: int) -> Value:
    """What each electron adds to the L and then to the R, from its features of the nuclei (n, feature)."""
    return layers.dense("modes", _with_spin(seen, signs), 2 * count, bias=False)


def mode_totals(layers: Layers, shares: Value) -> Value:
    """(1, 2 × count), from the shares of all electrons."""
    return jets.stored(summed(shares) + layers.parameter("modes/bias", (), zeros))


def log_modes(layers: Layers, seen: Value, signs: np.ndarray, count: int) -> Value:
    if layers.skips_layers:
        return paired(mode_totals(layers, mode_shares(layers, seen, signs, count)))

    def first(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return fan_in_normal(rng, shape) * np.repeat([1, _FIRST_SCALE], count)

    # The same, but summed before the layer, whose block of KFAC's curvature then has one row a walker.
    sums = [*map(summed, _with_spin(seen, signs))]
    return paired(layers.dense("modes", sums, 2 * count, initializers=(first, zeros)))


def paired(totals: Value) -> Value:
    count = totals.shape[-1] // 2
    return jets.total(columns_of(totals, 0, count) * columns_of(totals, count, count))


def paired_gain(totals: jax.Array, change: jax.Array) -> jax.Array:
    """What a change of the totals adds to `paired`, without the rounding error of two large values."""
    count = totals.shape[-1] // 2
    (left, right), (more_left, more_right) = ((x[..., :count], x[..., count:]) for x in (totals, change))
    return (more_left * (right + more_right) + left * more_right).sum()


def summed(rows: Value) -> Value:
    """(N, feature) -> (1, feature)."""
    return jets.stored(jets.mean_over_electrons(rows, range(rows.shape[0])) * rows.shape[0])


def _with_spin(seen: Value, signs: ArrayLike) -> list[Value]:
    return [seen, jets.stored(seen * jnp.asarray(signs, jets.value_of(seen).dtype)[:, None])]
