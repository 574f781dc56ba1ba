"""A network of one's own, from the public layers. It trains with KFAC and the forward Laplacian.

This script takes every command of qmc-mpi:

    mpirun -n 2 python examples/own_network.py run examples/h2.yaml -o runs/own ansatz.jastrow=true
"""

import sys

import jax

from qmc_mpi import jets
from qmc_mpi.ansatz import Layers, electron_features, enveloped_orbitals
from qmc_mpi.cli import main
from qmc_mpi.jets import Value
from qmc_mpi.molecule import Nuclei

WIDTH, DEPTH, DETERMINANTS = 32, 2, 4


def gated_network(layers: Layers, electrons: Value, nuclei: Nuclei, spins: dict[str, range]) -> Value:
    """Each electron hears the mean of each spin channel, through a gate."""
    vectors, distances = layers.from_nuclei(electrons, nuclei)
    stream = jets.tanh(layers.dense("embedding", [electron_features(vectors, distances, spins)], WIDTH))
    for index in range(DEPTH):
        means = [jets.mean_over_electrons(stream, rows) for rows in spins.values()]
        gate = jets.elementwise(jax.nn.sigmoid, layers.dense(f"gate_{index}", [stream], WIDTH))
        stream += gate * jets.tanh(layers.dense(f"update_{index}", [stream, *means], WIDTH))
    return enveloped_orbitals(layers, stream, distances, spins, DETERMINANTS)


if __name__ == "__main__":
    sys.exit(main(network=gated_network))
