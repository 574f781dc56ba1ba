"""The term w(r) L² of a pseudo-Hamiltonian, which turns into an anisotropic mass and a drift.

With d the vector from the nucleus, L² = 2 d·∇ - (d² 1 - d dᵀ) : ∇∇. So an electron's kinetic energy becomes
-½ A : ∇∇ + b·∇, where A = 1 + 2 Σ w (d² 1 - d dᵀ) and b = 2 Σ w d, and no quadrature is left.
"""

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi import jets
from qmc_mpi.hamiltonian.radial import Radial
from qmc_mpi.molecule import Nuclei


def directions_and_drifts(
    angular: Radial, nuclei: Nuclei, electrons: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """As `jets.track` takes them: the columns of each A's Cholesky factor, and -2b."""
    vectors = jets.value_of(jets.electron_nucleus(electrons, nuclei.positions[angular.atoms]))
    squares = (vectors**2).sum(-1)
    twice = 2 * angular(jnp.sqrt(squares))[..., 0]
    masses = (1 + (twice * squares).sum(1))[:, None, None] * np.eye(3, dtype=electrons.dtype)
    masses -= (twice[..., None, None] * vectors[..., None] * vectors[..., None, :]).sum(1)
    columns = []
    for axis in range(3):
        columns.append(masses[..., axis] * jax.lax.rsqrt(masses[:, axis, axis, None]))
        masses -= columns[-1][..., None] * columns[-1][:, None]
    return jnp.stack(columns), -2 * (twice[..., None] * vectors).sum(1)
