"""Sums over all pairs of electrons, of functions of their distance alone."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi.fusion import materialised, short_sum
from qmc_mpi.jets.jet import Jet, Sparsity, Value, value_of
from qmc_mpi.jets.neighbours import separations


def pair_sums(function: Callable[[jax.Array], jax.Array], electrons: Value) -> Value:
    """(feature,): Σ_{i≠j} f(r_ij), of the positions themselves or of what `track` returned.

    `function` takes the distances (N, N) to (feature, N, N), entry by entry, and treats i and j alike.
    """
    positions = value_of(electrons)
    own = np.eye(len(positions), dtype=positions.dtype)
    vectors = separations(positions, positions)
    lengths = materialised(jnp.sqrt(short_sum(vectors**2, 0) + own))
    if not isinstance(electrons, Jet):
        return materialised(function(lengths) * (1 - own)).sum((1, 2))

    ones = jnp.ones_like(lengths)
    (value, slope), (_, curvature) = jax.jvp(
        lambda at: jax.jvp(function, (at,), (ones,)), (lengths,), (ones,)
    )
    value, pull, curvature = (materialised(x * (1 - own)) for x in (value, slope / lengths, curvature))
    # (feature, axis, i). Each electron is the first of one pair, and the second of its mirror image.
    gradient = 2 * materialised(pull[:, None] * vectors).sum(-1)
    if electrons.stretches is None:
        laplacian = 2 * (curvature + 2 * pull).sum((1, 2))
    else:
        seeds = electrons.gradient
        along = short_sum(jnp.einsum("cia,aij->cij", seeds, vectors) ** 2, 0) / lengths**2
        laplacian = 2 * ((curvature - pull) * along + pull * (seeds**2).sum((0, 2))[:, None]).sum((1, 2))
        laplacian += jnp.einsum("fai,ia->f", gradient, electrons.laplacian)
        gradient = jnp.einsum("cia,fai->fci", seeds, gradient)
    return Jet(value.sum((1, 2)), gradient.T.reshape(-1, len(value)), laplacian, Sparsity.DENSE, len(own))


def summed_over_pairs(pairs: Value) -> Value:
    """(N, N, feature) -> (1, feature), for pairs whose slots lie along the axes."""
    if not isinstance(pairs, Jet):
        return pairs.sum((0, 1))[None]
    assert pairs.sparsity is Sparsity.PAIR and pairs.stretches is None
    slots = (pairs.gradient.sum(2) - pairs.gradient.sum(1)).swapaxes(0, 1).reshape(-1, 1, pairs.shape[-1])
    value, laplacian = (x.sum((0, 1))[None] for x in (pairs.value, pairs.laplacian))
    return Jet(value, slots, laplacian, Sparsity.DENSE, pairs.n_electrons)
