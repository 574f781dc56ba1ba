"""A wavefunction in plain JAX: one determinant of small neural orbitals, times a Jastrow factor.

It trains with SPRING, or with optimizer.name=adam. This script takes every command of qmc-mpi:

    mpirun -n 2 python examples/plain_function.py run examples/h2.yaml -o runs/plain
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi.ansatz import PlainFunction
from qmc_mpi.cli import main
from qmc_mpi.jets.elimination import slogdet
from qmc_mpi.molecule import Nuclei

WIDTH = 32


def init(key: jax.Array, nuclei: Nuclei, spins: dict[str, range]) -> dict:
    inputs, n_electrons = 4 * len(nuclei.charges), sum(map(len, spins.values()))
    keys = iter(jax.random.split(key, 1 + len(spins)))
    return {
        "hidden": jax.random.normal(next(keys), (2 * inputs, WIDTH)) / (2 * inputs) ** 0.5,
        "bias": jnp.linspace(-1, 1, WIDTH),
        "orbitals": {
            spin: jax.random.normal(next(keys), (WIDTH, n_electrons)) / WIDTH**0.5 for spin in spins
        },
        "decay": jnp.ones((len(nuclei.charges), n_electrons)),
        "reach": jnp.ones(()),
    }


def apply(
    parameters: dict, electrons: jax.Array, nuclei: Nuclei, spins: dict[str, range]
) -> tuple[jax.Array, jax.Array]:
    """The sign and log|ψ| at positions (N, 3), in bohr."""
    vectors = electrons[:, None] - nuclei.positions
    distances = jnp.linalg.norm(vectors, axis=-1, keepdims=True)
    own = jnp.concatenate([distances, vectors], -1).reshape(len(electrons), -1)
    features = jnp.concatenate([own, jnp.broadcast_to(own.mean(0), own.shape)], -1)
    hidden = jnp.tanh(features @ parameters["hidden"] + parameters["bias"])
    orbitals = jnp.concatenate(
        [hidden[rows.start : rows.stop] @ parameters["orbitals"][spin] for spin, rows in spins.items()]
    )
    sign, log_abs = slogdet(orbitals * jnp.exp(-distances * jnp.abs(parameters["decay"])).sum(1))

    first, second = np.triu_indices(len(electrons), 1)
    apart = jnp.linalg.norm(electrons[first] - electrons[second], axis=-1)
    reach = jnp.abs(parameters["reach"])
    return sign, log_abs - (0.5 * reach**2 / (reach + apart)).sum()


if __name__ == "__main__":
    sys.exit(main(network=PlainFunction(init, apply)))
