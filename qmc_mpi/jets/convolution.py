"""Messages between electrons: each partner's features, weighted by a function of the pair's vector."""

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi.fusion import materialised, short_dot, short_sum
from qmc_mpi.jets.jet import Jet, Sparsity, Value, value_of
from qmc_mpi.jets.neighbours import Neighbours, rows_of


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
    own, others = (filters.by_member(which) * values for which in (0, 1))
    is_own = np.eye(count, dtype=value.dtype)[:, None, :, None]
    gradient = is_own * short_sum(own, 2) - jnp.moveaxis(others, 2, 0)
    if features.sparsity is Sparsity.ELECTRON:
        gradient += jnp.moveaxis(weights * features.gradient[:, None], 2, 0)
        crossed = short_dot(filters.by_member(1), -features.gradient[:, None], -4)
    else:
        gradient += short_dot(weights, features.gradient[:, None], -2).reshape(gradient.shape)
        slots, rows = features.gradient.reshape(count, 3, *values.shape), np.arange(count)
        # ∇_i features[j] and ∇_j features[j], as (axis, i, j, width).
        by_first, by_second = slots.swapaxes(0, 1), slots[rows, :, rows].swapaxes(0, 1)[:, None]
        if filters.stretches is None:
            crossed = short_dot(filters.gradient, by_first - by_second, -4)
        else:
            crossed = short_sum(filters.by_member(0) * by_first - filters.by_member(1) * by_second, -4)
    by_pair = filters.laplacian * values + weights * features.laplacian + 2 * crossed
    return Jet(value, gradient.reshape(-1, *value.shape), short_sum(by_pair, 1), Sparsity.DENSE, count)


def convolve_listed(filters: Value, features: Value, neighbours: Neighbours) -> Value:
    """Likewise over the listed partners, for filters (N, slot, width) that are zero in the empty slots.

    As jets, the features must depend on their own electron alone.
    """

    def of_partners(array: jax.Array) -> jax.Array:
        return materialised(rows_of(array, neighbours.partners))

    weights, values = value_of(filters), of_partners(value_of(features))
    value = short_dot(weights, values, -2)
    if not isinstance(filters, Jet) or not isinstance(features, Jet):
        return value
    assert (filters.sparsity, features.sparsity) == (Sparsity.PAIR, Sparsity.ELECTRON)
    slopes = jax.vmap(of_partners)(features.gradient)
    own = materialised(short_dot(filters.by_member(0), values, -2))
    others = materialised((weights * slopes - filters.by_member(1) * values).transpose(2, 0, 1, 3))
    by_pair = filters.laplacian * values + weights * of_partners(features.laplacian)
    by_pair = materialised(by_pair - 2 * short_dot(filters.by_member(1), slopes, -4))
    gradient = jnp.concatenate([own, others.reshape(-1, *value.shape)])
    return Jet(value, gradient, short_sum(by_pair, 1), Sparsity.NEIGHBOURS, len(value), neighbours=neighbours)
