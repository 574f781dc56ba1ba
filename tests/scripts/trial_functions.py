"""Usage: trial_functions.py NAME ARGUMENTS... Runs qmc-mpi with a wavefunction that is known in closed form.

NAME is a function below. Its one parameter does nothing, so runs take train.steps=0.
"""

import sys

import jax.numpy as jnp
import numpy as np

from qmc_mpi.ansatz import PlainFunction
from qmc_mpi.cli import main
from qmc_mpi.config.loading import load
from qmc_mpi.jets.elimination import slogdet


def length(vectors):
    return jnp.linalg.norm(vectors, axis=-1)


def determinant():
    """Hartree-Fock's, for the molecule and basis of the `run` command that follows."""
    from qmc_mpi.molecule.hartree_fock import solve_hartree_fock

    found = load(sys.argv[3], [word for word in sys.argv[4:] if word.startswith(("molecule", "pretrain"))])
    orbitals = solve_hartree_fock(found.molecule, "uhf", found.settings.pretrain.basis)[0].orbitals
    return lambda electrons, nuclei: slogdet(orbitals.matrix(nuclei.positions, electrons))


def wrong_exponent():
    return lambda electrons, nuclei: (1.0, -0.8 * nuclei.charges[0] * length(electrons).sum())


def lopsided():
    """One electron, with a p part that its ground state lacks."""
    return lambda electrons, nuclei: (1.0, -1.2 * length(electrons).sum() + 0.5 * jnp.tanh(electrons[0, 2]))


def helium_atoms():
    """A Slater-Jastrow function on each nucleus. Far apart, it is their product."""

    def amplitude(electrons, nuclei):
        up, down = jnp.split(electrons, 2)
        signs, logs = jnp.linalg.slogdet(
            jnp.exp(-2 * length(jnp.stack([up, down])[:, :, None] - nuclei.positions))
        )
        distances = length(up[:, None] - down)
        return signs.prod(), logs.sum() + (distances / (2 + 0.3 * distances)).sum(where=distances < 20)

    return amplitude


def far_clouds():
    """One electron in the ground state of either nucleus, with odds of 27 : 1."""

    def amplitude(electrons, nuclei):
        norms = jnp.log(jnp.array([27, 1]) * nuclei.charges**3) / 2
        return 1.0, (norms - nuclei.charges * length(electrons - nuclei.positions)).max()

    return amplitude


def undefined_outside():
    """Its Laplacian is not finite from 2 bohr on."""
    return lambda electrons, nuclei: (1.0, -length(electrons[0]) + jnp.sqrt(4 - (electrons**2).sum()) / 100)


chosen = globals()[sys.argv[1]]()
network = PlainFunction(lambda *_: np.zeros(1), lambda _, electrons, nuclei, __: chosen(electrons, nuclei))
sys.exit(main(sys.argv[2:], network=network))
