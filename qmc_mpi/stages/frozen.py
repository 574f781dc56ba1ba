"""The networks of the lower runs' states, in stacks of those that differ only in their parameters."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from qmc_mpi.ansatz import build_wavefunction
from qmc_mpi.ansatz.wavefunction import Wavefunction
from qmc_mpi.config.method_settings import AnsatzSettings
from qmc_mpi.config.own_parts import OWN_NETWORKS, OwnParts
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.storage.states import LowerState


class FrozenStack(NamedTuple):
    ansatz: AnsatzSettings
    wavefunction: Wavefunction
    states: tuple[LowerState, ...]

    def parameters(self, dtype: DTypeLike) -> dict[str, np.ndarray]:
        """With a leading axis for the states."""
        return {
            name: np.stack([each.parameters[name].reshape(shape) for each in self.states]).astype(dtype)
            for name, shape in self.wavefunction.parameter_shapes.items()
        }


def frozen_stacks(lower: Sequence[LowerState], molecule: Molecule, own: OwnParts) -> tuple[FrozenStack, ...]:
    def stack(ansatz: AnsatzSettings, states: tuple[LowerState, ...]) -> FrozenStack:
        network = own.network if ansatz.name in OWN_NETWORKS else None
        return FrozenStack(ansatz, build_wavefunction(ansatz, molecule, network), states)

    runs = (tuple(states) for _, states in groupby(lower, lambda each: each.ansatz.model_dump()))
    return tuple(stack(states[0].ansatz, states) for states in runs)
