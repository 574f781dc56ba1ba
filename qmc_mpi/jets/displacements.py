"""The vectors between particles, in bohr. Networks and potentials both take them from here."""

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi.jets.functions import per_feature
from qmc_mpi.jets.jet import Jet, Sparsity, Value, value_of
from qmc_mpi.jets.neighbours import Neighbours, rows_of


def track(electrons: jax.Array, directions: jax.Array | None = None, drifts: jax.Array | None = None) -> Jet:
    """Electron positions (N, 3) as the jet from which all others follow.

    With `directions` (slot, N, 3) in place of the axes, every gradient is along those, and every Laplacian
    sums the second derivatives along them and the first ones along the `drifts` (N, 3).
    """
    laplacian = jnp.zeros_like(electrons) if drifts is None else drifts
    if directions is None:
        gradient = jnp.broadcast_to(jnp.eye(3, dtype=electrons.dtype)[:, None], (3, *electrons.shape))
        return Jet(electrons, gradient, laplacian, Sparsity.ELECTRON, len(electrons))
    by_axis = directions.swapaxes(1, 2)
    stretches = by_axis[..., None], by_axis[:, :, None]
    return Jet(electrons, directions, laplacian, Sparsity.ELECTRON, len(electrons), stretches=stretches)


def electron_nucleus(electrons: Value, nuclei: jax.Array) -> Value:
    """r_i - R_I, (N, M, 3)."""
    return per_feature(lambda array: array[:, None], electrons) - nuclei


def electron_electron(electrons: Value) -> Value:
    """r_i - r_j, (N, N, 3), of the positions themselves: a plain array or what `track` returned."""
    if not isinstance(electrons, Jet):
        return electrons[:, None] - electrons
    vectors = electrons.value[:, None] - electrons.value
    dtype = vectors.dtype
    # r_i - r_i is constant.
    gradient = np.eye(3, dtype=dtype)[:, None, None] * (1 - np.eye(len(vectors), dtype=dtype))[..., None]
    if (stretches := electrons.stretches) is None:
        return Jet(vectors, jnp.asarray(gradient), jnp.zeros_like(vectors), Sparsity.PAIR, len(vectors))
    drifts = electrons.laplacian[:, None] - electrons.laplacian
    return Jet(vectors, jnp.asarray(gradient), drifts, Sparsity.PAIR, len(vectors), stretches=stretches)


def electron_partner(electrons: Value, neighbours: Neighbours) -> Value:
    """Likewise for the listed partners, (N, slot, 3). An empty slot holds a unit vector."""
    positions, partners = value_of(electrons), neighbours.partners
    axes = np.eye(3, dtype=positions.dtype)
    vectors = jnp.where(
        neighbours.present[..., None], positions[:, None] - rows_of(positions, partners), axes[0]
    )
    if not isinstance(electrons, Jet):
        return vectors
    gradient = jnp.broadcast_to(axes[:, None, None], (3, *vectors.shape))
    if electrons.stretches is None:
        return Jet(vectors, gradient, jnp.zeros_like(vectors), Sparsity.PAIR, len(vectors))
    first, drifts = (
        electrons.stretches[0],
        electrons.laplacian[:, None] - rows_of(electrons.laplacian, partners),
    )
    stretches = first, first[:, :, partners, 0]
    return Jet(vectors, gradient, drifts, Sparsity.PAIR, len(vectors), stretches=stretches)
