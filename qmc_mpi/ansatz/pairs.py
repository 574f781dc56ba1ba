"""What the anchored network sees of pairs of electrons: all of them, or those within its range."""

from collections.abc import Callable
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi import jets
from qmc_mpi.ansatz.layers import Layers
from qmc_mpi.fusion import materialised, short_dot
from qmc_mpi.jets import Value
from qmc_mpi.jets.convolution import convolve, convolve_listed
from qmc_mpi.jets.displacements import electron_partner
from qmc_mpi.jets.functions import spread
from qmc_mpi.jets.neighbours import Neighbours, rows_of
from qmc_mpi.jets.pair_sums import pair_sums

# 1/bohr, of the functions of a pair's distance; and those of them that also multiply the pair's vector.
_DECAYS, _DIRECTED = np.array([0.6, 1.3, 2.8, 6.0, 13.0]), (1, 3)
# The differences of neighbours are nearer to orthogonal.
_MIXING = (np.eye(len(_DECAYS)) - np.eye(len(_DECAYS), k=-1)) * np.sqrt(_DECAYS)
RADIAL_FEATURES = 2 * len(_DECAYS)
# Of the range: up to here a message is as strong as with none.
_PLATEAU = 1 / 3


class Pairs(NamedTuple):
    features: Value  # (N, partner, feature). They are zero for an electron and itself, and beyond the range.
    convolve: Callable[[Value, Value], Value]  # Σ_partner filters × that partner's features
    radial_sums: Value  # (1, feature): the functions of the distance alone, over all pairs at any distance


def pairs_of(layers: Layers, electrons: Value, signs: np.ndarray, reach: float | None) -> Pairs:
    dtype, count = jets.value_of(electrons).dtype, len(signs)
    alike: Any
    alike, others = np.outer(signs, signs).astype(dtype), 1 - np.eye(count, dtype=dtype)[..., None]
    sums = pair_sums(lambda r: jnp.concatenate([(x := _shells(r)), x * alike]), electrons)
    sums = jets.stored(jets.per_feature(lambda array: array[None], sums))
    if reach is None:
        vectors = jets.stored(jets.electron_electron(electrons))
        lengths = jets.stored(jets.norm(vectors, zero_diagonal=True))
        return Pairs(pair_features(vectors, lengths, alike[..., None], others), convolve, sums)

    present: Any
    if layers.room:
        near = Neighbours.of(jets.value_of(electrons), reach, layers.room)
        vectors, present = jets.stored(electron_partner(electrons, near)), near.present[..., None]
        alike = signs.astype(dtype)[:, None] * rows_of(signs.astype(dtype), near.partners)
    else:
        vectors = jets.electron_electron(electrons) + (1 - others)
        present = (others > 0) & (jets.value_of(jets.norm(vectors)) < reach)

    def convolved(filters: Value, offered: Value) -> Value:
        # It changes no value, but keeps the absent pairs out of KFAC's curvature.
        filters = filters if isinstance(filters, jets.Jet) else jnp.where(present, filters, 0)
        return convolve_listed(filters, offered, near) if layers.room else convolve(filters, offered)

    return Pairs(ranged_features(vectors, alike[..., None], present, reach), convolved, sums)


def ranged_features(vectors: Value, alike: Any, present: Any, reach: float) -> Value:
    """Vectors (..., 3), none of them zero -> (..., feature). `alike` (..., 1) is ±1, for the two spins."""
    lengths = jets.stored(jets.norm(vectors))
    strengths = jets.stored(jets.elementwise(lambda r: _cutoff(r / reach), lengths) * present)
    return pair_features(vectors, lengths, alike, strengths)


def radial_terms(weights: jax.Array, distances: jax.Array, alike: jax.Array) -> jax.Array:
    """For any pairs, what each adds to `radial_sums` @ weights (feature,), where it counts twice."""
    plain, signed = 2 * weights.reshape(2, -1) @ _MIXING.astype(weights.dtype).T
    terms = (
        (plain[a] + signed[a] * alike) * _bump(distances * float(decay)) for a, decay in enumerate(_DECAYS)
    )
    return reduce(add, terms)


def columns_of(x: Value, first: int, count: int) -> Value:
    return jets.per_feature(lambda array: array[..., first : first + count], x)


def _bump(x: jax.Array) -> jax.Array:
    """It has no slope at zero, and so adds no cusp."""
    return (1 + x) * jnp.exp(-x)


def _cutoff(x: jax.Array) -> jax.Array:
    """From 1 to 0, at x = 1. Two derivatives are continuous, and so is the local energy."""
    left = jnp.clip((1 - x) / (1 - _PLATEAU), 0, 1)
    return left**3 * (10 + left * (6 * left - 15))


def _shells(distances: jax.Array) -> jax.Array:
    """(N, N) -> (feature, N, N)."""
    bumps = materialised(_bump(_DECAYS.astype(distances.dtype)[:, None, None] * distances))
    return materialised(short_dot(_MIXING.astype(distances.dtype)[..., None, None], bumps[:, None], 0))


def pair_features(vectors: Value, lengths: Value, alike: Any, strengths: Any) -> Value:
    """Shells of the distance, those times `alike`, the vector times two bumps, and those times `alike`.

    Each is a product of three factors, since a loop that joined them would not be vectorised.
    """
    dtype, count = jets.value_of(vectors).dtype, 3 * len(_DIRECTED)
    directed = np.repeat(np.diag(_DECAYS)[:, _DIRECTED], 3, 1)
    radial = np.hstack([_MIXING, _MIXING, directed, directed]).astype(dtype)
    axes = np.hstack([np.zeros((3, RADIAL_FEATURES)), np.tile(np.eye(3), 2 * len(_DIRECTED))])
    is_signed = np.repeat([False, True] * 2, [len(_DECAYS)] * 2 + [count] * 2)
    bumps = [jets.stored(jets.elementwise(_bump, lengths * float(decay)) * strengths) for decay in _DECAYS]
    shells = reduce(add, (bump * row for bump, row in zip(bumps, radial, strict=True)))
    directions = spread(vectors, axes) + (1 - axes.sum(0)).astype(dtype)
    return jets.stored(shells * directions * jnp.where(is_signed, alike, 1))
