"""Psiformer (von Glehn, Spencer and Pfau, 2023): self-attention among the electrons."""

from dataclasses import dataclass
from functools import partial

from qmc_mpi import jets
from qmc_mpi.ansatz.layers import Layers
from qmc_mpi.ansatz.orbitals import electron_features, enveloped_orbitals
from qmc_mpi.config.method_settings import AnsatzSettings
from qmc_mpi.jets import Value
from qmc_mpi.molecule import Nuclei


@dataclass(frozen=True)
class Psiformer:
    size: AnsatzSettings

    def __call__(self, layers: Layers, electrons: Value, nuclei: Nuclei, spins: dict[str, range]) -> Value:
        vectors, distances = layers.from_nuclei(electrons, nuclei)
        dense = partial(layers.dense, outputs=self.size.width)
        features = jets.stored(electron_features(vectors, distances, spins))
        stream = dense("embedding", [features], bias=False)

        for index in range(self.size.layers):
            queries, keys, values = (
                dense(f"{role}_{index}", [stream], bias=False)
                if index
                else layers.dense_after("embedding", features, f"{role}_0", stream, self.size.width)
                for role in ("query", "key", "value")
            )
            heard = jets.attention(queries, keys, values, self.size.heads)
            stream += dense(f"attended_{index}", [heard], bias=False)
            stream = layers.layer_norm(f"attention_norm_{index}", stream)
            hidden = jets.tanh(dense(f"hidden_{index}", [stream]))
            stream += jets.tanh(dense(f"update_{index}", [hidden]))
            stream = layers.layer_norm(f"update_norm_{index}", stream)

        return enveloped_orbitals(layers, stream, distances, spins, self.size.determinants)
