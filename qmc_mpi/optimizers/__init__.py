"""Optimizers. They take per-walker weights from an objective, never energies."""

from qmc_mpi.ansatz import Wavefunction
from qmc_mpi.config.settings import OptimizerSettings
from qmc_mpi.optimizers.first_order import DIRECTIONS, FirstOrder
from qmc_mpi.optimizers.interface import Optimizer
from qmc_mpi.optimizers.kfac import Kfac


def build_optimizer(settings: OptimizerSettings, wavefunction: Wavefunction, chunk_size: int) -> Optimizer:
    if settings.name == "kfac":
        return Kfac(wavefunction, settings, chunk_size)
    return FirstOrder(wavefunction, DIRECTIONS[settings.name](), chunk_size)
