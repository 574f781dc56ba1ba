"""One walker's share of the structure factor and of the pair correlation function."""

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi import jets
from qmc_mpi.ansatz.periodic import shortest
from qmc_mpi.ansatz.psi import Psi
from qmc_mpi.estimators.periodic import PAIR_BINS, STRUCTURE_WAVES


def density_waves(psi: Psi, electrons: jax.Array) -> jax.Array:
    """(3, wave): the real part of Σ exp(iG·r), its imaginary part, and its squared modulus."""
    assert psi.context.nuclei.cell is not None
    waves = psi.context.nuclei.cell.simulation.shells(STRUCTURE_WAVES)[0]
    angles = electrons @ waves.T.astype(electrons.dtype)
    real, imaginary = jnp.cos(angles).sum(0), jnp.sin(angles).sum(0)
    return jnp.stack([real, imaginary, real**2 + imaginary**2])


def pair_counts(psi: Psi, electrons: jax.Array) -> jax.Array:
    """(2, bin): the pairs of like and of unlike spins, by their distance."""
    assert psi.context.nuclei.cell is not None
    lattice, (first, second) = psi.context.nuclei.cell.simulation, np.triu_indices(len(electrons), 1)
    vectors = jets.value_of(shortest(lattice, electrons[first] - electrons[second]))
    bins = jnp.floor(jnp.linalg.norm(vectors, axis=-1) * (PAIR_BINS / lattice.inner_radius))
    is_like = (first < psi.n_up) == (second < psi.n_up)
    return np.array([is_like, ~is_like], electrons.dtype) @ (bins[:, None] == np.arange(PAIR_BINS))
