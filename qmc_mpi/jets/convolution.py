"""Messages between electrons: each partner's features, weighted by a function of the pair's vector."""

import jax.numpy as jnp
import numpy as np

from qmc_mpi.fusion import short_dot, short_sum
from qmc_mpi.jets.jet import Jet, Sparsity, Value, value_of


def convolve(filters: Value, features: Value) -> Value:
    """Σ_j filters[i, j] × features[j]: (N, N, width) and (N, width) -> (N, width).

    As jets, the filters must depend on r_i - r_j alone. No pair's product then needs 3N gradient slots.
    """
    weights, values = value_of(filters), value_of(features)
    value = short_dot(weights, values[None], -2)
    if not isinstance(filters, Jet) or not isinstance(features, Jet):
        return value
    assert filters.sparsity is Sparsity.PAIR
    count = len(values)
    # Gradients are (moved electron, axis, i, width). A filter follows r_i, and goes against r_j.
    through_filters = filters.gradient * values
    is_own = np.eye(count, dtype=value.dtype)[:, None, :, None]
    gradient = is_own * short_sum(through_filters, 2) - jnp.moveaxis(through_filters, 2, 0)
    if features.sparsity is Sparsity.ELECTRON:
        gradient += jnp.moveaxis(weights * features.gradient[:, None], 2, 0)
        relative = -features.gradient[:, None]
    else:
        gradient += short_dot(weights, features.gradient[:, None], -2).reshape(gradient.shape)
        slots, rows = features.gradient.reshape(count, 3, *values.shape), np.arange(count)
        relative = slots.swapaxes(0, 1) - slots[rows, :, rows].swapaxes(0, 1)[:, None]
    # `relative` is (∇_i - ∇_j) features[j], as (axis, i, j, width).
    by_pair = filters.laplacian * values + weights * features.laplacian
    by_pair += 2 * short_dot(filters.gradient, relative, -4)
    return Jet(value, gradient.reshape(-1, *value.shape), short_sum(by_pair, 1), Sparsity.DENSE, count)
