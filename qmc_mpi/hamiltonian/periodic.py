"""Coulomb's terms in a cell, for the whole simulation cell and with the Madelung term."""

from functools import cache

import jax
import jax.numpy as jnp
from jax.scipy.special import erfc

from qmc_mpi.hamiltonian.terms import Terms
from qmc_mpi.molecule import Nuclei
from qmc_mpi.molecule.ewald import USUAL_DEPTH, Ewald
from qmc_mpi.molecule.lattice import Lattice


@cache
def _sum_over(lattice: Lattice) -> Ewald:
    return Ewald(lattice, USUAL_DEPTH, xp=jnp, erfc=erfc)


def periodic_coulomb(electrons: jax.Array, nuclei: Nuclei) -> Terms:
    """Each term has a background of its own, and those cancel in the sum."""
    (positions, charges, cell), own = jax.tree.map(jnp.asarray, nuclei), -jnp.ones_like(electrons[:, 0])
    # The potential of all the simulation cell's nuclei repeats with the primitive cell.
    primitive = _sum_over(cell.primitive)
    return {
        "electron_nucleus": primitive.between(electrons, own, positions, charges),
        "electron_electron": _sum_over(cell.simulation).energy(electrons, own),
        "nucleus_nucleus": cell.copies * primitive.energy(positions, charges),
    }
