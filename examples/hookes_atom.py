"""Hooke's atom: two electrons that repel each other in a harmonic well. For k = 1/4 its energy is 2 Ha.

Usage: mpirun -n 2 python examples/hookes_atom.py [SETTINGS.yaml]
"""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp

import qmc_mpi
from qmc_mpi.molecule import Nuclei

SPRING = 0.25  # k, in hartree per bohr²


def distance(psi: object, electrons: jax.Array) -> jax.Array:
    return jnp.linalg.norm(electrons[0] - electrons[1])


def potential(electrons: jax.Array, nuclei: Nuclei) -> dict[str, jax.Array]:
    """It replaces all Coulomb terms, so helium's nucleus only marks the middle of the well."""
    return {
        "well": SPRING / 2 * ((electrons - nuclei.positions[0]) ** 2).sum(),
        "repulsion": 1 / jnp.linalg.norm(electrons[0] - electrons[1]),
    }


base = sys.argv[1] if sys.argv[1:] else Path(__file__).with_name("h2.yaml")
settings = qmc_mpi.make_settings(base, ansatz={"cusp": False}, evaluate={"observables": ["energy_terms"]})
qmc_mpi.run("He", settings, "runs/hookes_atom", potential=potential, observables={"distance": distance})
