"""The anchored network with a finite range, which a step can take through lists of near electrons."""

from dataclasses import dataclass, replace

import jax
import numpy as np

from qmc_mpi import jets
from qmc_mpi.ansatz.anchored import Anchored
from qmc_mpi.ansatz.jastrow import jastrow_terms
from qmc_mpi.ansatz.layers import DenseShape, Layers, Parameters
from qmc_mpi.ansatz.moves import Rooms
from qmc_mpi.ansatz.orbitals import spin_signs
from qmc_mpi.ansatz.psi import Amplitude, Context, Psi
from qmc_mpi.ansatz.updates import EXPANSIONS, Updates
from qmc_mpi.ansatz.wavefunction import Wavefunction
from qmc_mpi.jets import Value
from qmc_mpi.jets.neighbours import crowding
from qmc_mpi.jets.pair_sums import pair_sums
from qmc_mpi.molecule.molecule import Molecule

# KFAC scales a layer's curvature by its repeats, which must not depend on the lists' room.
_USUAL_PARTNERS = 10
# The orbitals' coefficients grow in number as N², start near their best, and so bring mostly noise.
_PACE_OF_ORBITALS = 0.1


class RangedWavefunction(Wavefunction):
    """Its own methods go through all pairs, and are right for any positions.

    The exceptions are an optimizer's, `log_abs` and the backward passes. Under a context with rooms, those
    are for the walkers themselves.
    """

    reach: float

    def __init__(self, network: Anchored, molecule: Molecule) -> None:
        assert network.size.range is not None
        self.network, self.reach = network, network.size.range
        super().__init__(network, molecule, jastrow=True, cusp=True)
        usual = (self.n_electrons, min(self.n_electrons, _USUAL_PARTNERS))
        for index, layer in enumerate(self.dense_layers):
            if len(layer.rows) == 2:
                self.dense_layers[index] = replace(layer, rows=usual)
            elif layer.name.partition("_")[0] in EXPANSIONS:
                self.dense_layers[index] = replace(layer, pace=_PACE_OF_ORBITALS)

    def bind(self, parameters: Parameters, context: Context) -> Psi:
        listed = None if context.rooms == Rooms() else _Listed(self, self.with_blocks(parameters))
        return replace(super().bind(parameters, context), listed=listed)

    def log_abs(self, parameters: Parameters, context: Context, electrons: jax.Array) -> jax.Array:
        return jets.value_of(_Listed(self, parameters).amplitude(context, electrons).log_abs)

    def _rows(self, layer: DenseShape, context: Context) -> tuple[int, ...]:
        partners = max(context.rooms.pairs - 1, 1) if context.rooms.pairs else self.n_electrons
        return (self.n_electrons, partners) if len(layer.rows) == 2 else layer.rows

    def _log_jastrow(self, layers: Layers, electrons: Value) -> Value:
        is_like = np.outer(*[spin_signs(self._spins)] * 2) > 0
        return jets.total(pair_sums(lambda r: jastrow_terms(layers, r, is_like)[None] / 2, electrons))


@dataclass(frozen=True)
class _Listed:
    of: RangedWavefunction
    parameters: Parameters

    def amplitude(self, context: Context, electrons: Value) -> Amplitude:
        return self.of._amplitude(
            Layers(self.parameters, room=context.rooms.pairs), context.nuclei, electrons
        )

    def crowding(self, electrons: jax.Array) -> jax.Array:
        return crowding(electrons, self.of.reach)

    def mover(self, context: Context, room: int) -> Updates:
        layers = Layers(self.parameters, room=room)
        return Updates(self.of.network, layers, context.nuclei, self.of._spins, self.of._cusp_shares)
