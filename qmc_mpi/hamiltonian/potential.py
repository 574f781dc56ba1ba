"""The Coulomb terms of the Hamiltonian, in hartree."""

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi import jets
from qmc_mpi.molecule import Nuclei


def potential_energy(nuclei: Nuclei, electrons: jax.Array) -> jax.Array:
    attraction, among_electrons, among_nuclei = coulomb_terms(nuclei, electrons)
    return attraction + among_electrons + among_nuclei


def coulomb_terms(nuclei: Nuclei, electrons: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Electron-nucleus, electron-electron and nucleus-nucleus."""
    distances = jnp.linalg.norm(jets.value_of(jets.electron_nucleus(electrons, nuclei.positions)), axis=-1)
    attraction = -(nuclei.charges / distances).sum()
    electron_charges = jnp.ones(len(electrons), electrons.dtype)
    return attraction, _repulsion(electrons, electron_charges), _repulsion(nuclei.positions, nuclei.charges)


def _repulsion(positions: jax.Array, charges: jax.Array) -> jax.Array:
    # Pairs i < j alone: a particle's distance to itself has no derivative.
    i, j = np.triu_indices(len(positions), k=1)
    vectors = jets.value_of(jets.electron_electron(positions))[i, j]
    return (charges[i] * charges[j] / jnp.linalg.norm(vectors, axis=-1)).sum()
