"""A Jastrow factor with the electron-electron cusps."""

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi import jets
from qmc_mpi.ansatz.layers import Layers, ones
from qmc_mpi.ansatz.periodic import pair_vectors
from qmc_mpi.jets import Value
from qmc_mpi.molecule.cell import Cell

_LIKE, _UNLIKE = 0.25, 0.5


def cusp_slopes(channels: np.ndarray) -> np.ndarray:
    """(N, N), from each electron's spin: Kato's slope of log|ψ| where two meet, and 0 on the diagonal."""
    return np.where(channels[:, None] == channels, _LIKE, _UNLIKE) * (1 - np.eye(len(channels)))


def log_jastrow(layers: Layers, electrons: Value, spins: dict[str, range], cell: Cell | None = None) -> Value:
    """-Σ_{i<j} c α²/(α + r_ij), with c = ¼ for like spins and ½ for unlike ones."""
    channels = np.concatenate([np.full(len(rows), index) for index, rows in enumerate(spins.values())])
    is_like = (channels[:, None] == channels)[..., None]
    reach = _reaches(layers, is_like)
    slopes = np.triu(cusp_slopes(channels))[..., None].astype(reach.dtype)
    distances = jets.norm(pair_vectors(electrons, cell), zero_diagonal=True)
    return jets.total(-slopes * reach**2 / (distances + reach))


def jastrow_terms(layers: Layers, distances: jax.Array, is_like: jax.Array | np.ndarray) -> jax.Array:
    """Those of that sum, for any pairs."""
    reach = _reaches(layers, is_like)
    return jnp.where(is_like, -_LIKE, -_UNLIKE).astype(reach.dtype) * reach**2 / (distances + reach)


def _reaches(layers: Layers, is_like: jax.Array | np.ndarray) -> jax.Array:
    # A negative α would be a pole.
    like, unlike = (jnp.abs(layers.parameter(f"jastrow/{pair}", (1,), ones)) for pair in ("like", "unlike"))
    return jnp.where(is_like, like, unlike)
