"""Usage: mistaken.py MISTAKE ARGUMENTS... A user's script with a small network, which may be wrong."""

import os
import sys

import jax.numpy as jnp
import numpy as np
import optax

from qmc_mpi import jets
from qmc_mpi.ansatz import PlainFunction, enveloped_orbitals
from qmc_mpi.cli import main
from qmc_mpi.parallel.launchers import detect_launch

mistake = sys.argv[1]
launch = detect_launch(os.environ)


def network(layers, electrons, nuclei, spins):
    vectors, distances = layers.from_nuclei(electrons, nuclei)
    features = jets.per_feature(lambda array: array[:, 0], vectors)
    if mistake == "numbered electrons":
        features = jets.append_constant(features, np.arange(features.shape[0])[:, None])
    if mistake == "edited" or (mistake == "edited on one rank" and launch.rank):
        features *= 2.0
    if mistake == "own distance":
        pairs = jets.norm(jets.electron_electron(electrons))
        features += jets.mean_over_partners(pairs, range(pairs.shape[0]))
    if mistake == "same name":
        features *= layers.parameter("hidden", (3,), lambda _, shape: np.ones(shape))
    hidden = layers.dense("hidden", [features], 5 if mistake == "widened" else 4)
    if mistake == "no orbitals":
        return hidden
    activation = {"not linear": lambda x: jets.per_feature(jnp.tanh, x), "plain jnp": jnp.tanh}
    return enveloped_orbitals(layers, activation.get(mistake, jets.tanh)(hidden), distances, spins, 1)


def bosons(parameters, electrons, *_):
    return 1.0, -parameters * jnp.linalg.norm(electrons, axis=1).sum()


parts = {
    "bosons": {"network": PlainFunction(lambda *_: jnp.ones(()), bosons)},
    "no sign": {"network": PlainFunction(lambda *_: jnp.ones(()), lambda *at: bosons(*at)[1])},
    "class": {"network": PlainFunction},
    "line search": {"network": network, "optimizer": optax.lbfgs()},
}
if mistake == "early JAX":
    jnp.ones(3)
sys.exit(main(sys.argv[2:], **parts.get(mistake, {"network": network})))
