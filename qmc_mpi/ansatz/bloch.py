"""A network in a cell, whose outputs are the periodic parts of Bloch orbitals."""

import math
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from qmc_mpi.ansatz.layers import Layers
from qmc_mpi.ansatz.periodic import WAVES, with_phases
from qmc_mpi.ansatz.psi import Amplitude
from qmc_mpi.ansatz.wavefunction import FactoredOrbitals, Wavefunction
from qmc_mpi.jets import Value
from qmc_mpi.molecule import Nuclei


@dataclass(frozen=True)
class Bloch:
    inner: Any  # a network with twice the determinants
    untrained = (WAVES,)

    @property
    def rounds_its_distances(self) -> bool:
        return getattr(self.inner, "rounds_its_distances", False)

    def __call__(
        self, layers: Layers, electrons: Value, nuclei: Nuclei, spins: dict[str, range]
    ) -> Value | FactoredOrbitals:
        cell, found = nuclei.cell, self.inner(layers, electrons, nuclei, spins)
        assert cell is not None
        waves = layers.parameter(
            WAVES, electrons.shape, lambda *_: np.vstack([cell.free_waves(len(x)) for x in spins.values()])
        )
        if isinstance(found, FactoredOrbitals):
            return found._replace(matrices=with_phases(cell, waves, electrons, found.matrices))
        return with_phases(cell, waves, electrons, found)


class ModulusOrPhase(Wavefunction):
    """A complex ψ for an optimizer, to which each walker is two: one for log|ψ|, and one for the phase.

    A walker's last row says which. The factor √2 makes up for the doubled count.
    """

    def __init__(self, whole: Wavefunction) -> None:
        vars(self).update(vars(whole))

    def _amplitude(self, layers: Layers, nuclei: Nuclei, electrons: Any) -> Amplitude:
        sign, log_abs = super()._amplitude(layers, nuclei, electrons[:-1])
        chosen: Any = log_abs
        return Amplitude(sign, math.sqrt(2) * jnp.where(electrons[-1, 0] > 0, jnp.angle(sign), chosen))
