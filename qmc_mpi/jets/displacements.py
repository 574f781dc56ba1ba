"""The vectors between particles, in bohr. Networks and potentials both take them from here."""

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi.jets.functions import per_feature
from qmc_mpi.jets.jet import Jet, Sparsity, Value


def track(electrons: jax.Array) -> Jet:
    """Electron positions (N, 3) as the jet from which all others follow."""
    gradient = jnp.broadcast_to(jnp.eye(3, dtype=electrons.dtype)[:, None], (3, *electrons.shape))
    return Jet(electrons, gradient, jnp.zeros_like(electrons), Sparsity.ELECTRON, len(electrons))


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
    return Jet(vectors, jnp.asarray(gradient), jnp.zeros_like(vectors), Sparsity.PAIR, len(vectors))
