"""The input that the attention networks share."""

import jax.numpy as jnp
import numpy as np

from qmc_mpi import jets
from qmc_mpi.jets import Value


def electron_features(vectors: Value, distances: Value, spins: dict[str, range]) -> Value:
    """(N, 4M + 1): distances and vectors to the nuclei, shrunk to the length log(1 + r), then the spin ±1."""
    lengths = jets.elementwise(jnp.log1p, distances)
    by_nucleus = jets.concatenate([lengths, vectors * (lengths / distances)])
    signs = np.concatenate([np.full(len(rows), 1 if spin == "up" else -1) for spin, rows in spins.items()])
    flat = jets.per_feature(lambda array: array.reshape(len(array), -1), by_nucleus)
    return jets.append_constant(flat, signs[:, None])
