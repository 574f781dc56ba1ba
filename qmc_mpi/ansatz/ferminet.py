"""FermiNet (Pfau, Spencer, Matthews and Foulkes, 2020)."""

import math
from dataclasses import dataclass

from qmc_mpi import jets
from qmc_mpi.ansatz.layers import Layers
from qmc_mpi.ansatz.orbitals import enveloped_orbitals
from qmc_mpi.ansatz.periodic import pair_vectors
from qmc_mpi.config.method_settings import AnsatzSettings
from qmc_mpi.jets import Value
from qmc_mpi.jets.partner_means import partner_means
from qmc_mpi.molecule import Nuclei


@dataclass(frozen=True)
class FermiNet:
    size: AnsatzSettings

    def __call__(self, layers: Layers, electrons: Value, nuclei: Nuclei, spins: dict[str, range]) -> Value:
        vectors, distances = layers.from_nuclei(electrons, nuclei)
        singles = jets.per_feature(
            lambda array: array.reshape(len(array), -1), jets.concatenate([distances, vectors])
        )
        separations = pair_vectors(electrons, nuclei.cell)
        separations = separations * (1 / nuclei.cell.scale) if nuclei.cell else separations
        pairs = jets.concatenate([jets.norm(separations, zero_diagonal=True), separations])

        for index in range(self.size.layers):
            shared = jets.concatenate([jets.mean_over_electrons(singles, rows) for rows in spins.values()])
            partners = partner_means(pairs, [*spins.values()])
            update = layers.dense(f"single_{index}", [singles, shared, partners], self.size.width)
            singles = _residual(singles, jets.tanh(update))
            if index < self.size.layers - 1:
                update = layers.dense(f"pair_{index}", [pairs], self.size.pair_width)
                singles, pairs = jets.stored(singles), jets.stored(_residual(pairs, jets.tanh(update)))

        return enveloped_orbitals(
            layers,
            singles,
            distances,
            spins,
            self.size.determinants,
            blocks=self.size.blocks,
            vectors=vectors if self.size.anisotropic else None,
        )


def _residual(old: Value, new: Value) -> Value:
    return (old + new) * math.sqrt(0.5) if old.shape == new.shape else new
