"""LapNet (Li et al., 2024): attention whose queries and keys each depend on one electron alone."""

from dataclasses import dataclass
from functools import partial

from qmc_mpi import jets
from qmc_mpi.ansatz.layers import Layers, xavier_uniform, zeros
from qmc_mpi.ansatz.orbitals import electron_features, enveloped_orbitals
from qmc_mpi.config.method_settings import AnsatzSettings
from qmc_mpi.jets import Value
from qmc_mpi.molecule import Nuclei


@dataclass(frozen=True)
class LapNet:
    size: AnsatzSettings

    def __call__(self, layers: Layers, electrons: Value, nuclei: Nuclei, spins: dict[str, range]) -> Value:
        vectors, distances = layers.from_nuclei(electrons, nuclei)
        width = self.size.width
        projection = partial(layers.dense, initializers=(xavier_uniform, zeros))
        alone = mixed = layers.dense("embedding", [electron_features(vectors, distances, spins)], width)

        for index in range(self.size.layers):
            both = projection(f"query_key_{index}", [alone], 2 * width)
            queries = jets.per_feature(lambda array: array[:, :width], both)
            keys = jets.per_feature(lambda array: array[:, width:], both)
            heard = jets.attention(
                queries, keys, projection(f"value_{index}", [mixed], width), self.size.heads
            )
            mixed += projection(f"attended_{index}", [heard], width)
            mixed += jets.tanh(layers.dense(f"update_{index}", [mixed], width))
            # Nothing reads the last layer's two, but the published network counts their parameters.
            for part in ("first", "second"):
                alone += jets.tanh(layers.dense(f"alone_{part}_{index}", [alone], width))

        return enveloped_orbitals(layers, mixed, distances, spins, self.size.determinants)
