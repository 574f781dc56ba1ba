"""Optimizers. They take per-walker weights from an objective, never energies."""

import optax

from qmc_mpi.ansatz.plain import PlainWavefunction
from qmc_mpi.ansatz.wavefunction import Wavefunction
from qmc_mpi.config.method_settings import OptimizerSettings
from qmc_mpi.optimizers.first_order import DIRECTIONS, FirstOrder, on_own_tree, storable
from qmc_mpi.optimizers.interface import Optimizer
from qmc_mpi.optimizers.kfac import Kfac
from qmc_mpi.optimizers.spring import Spring


def build_optimizer(
    settings: OptimizerSettings,
    wavefunction: Wavefunction,
    chunk_size: int,
    own: optax.GradientTransformation | None = None,
    *,
    tile: int | None = None,
    groups: int = 1,
) -> Optimizer:
    """`own` is the user's, which takes the place of the named optimizer. The rest is SPRING's."""
    if own is not None:
        own = on_own_tree(own, wavefunction) if isinstance(wavefunction, PlainWavefunction) else own
        return FirstOrder(wavefunction, storable(own), chunk_size)
    if settings.name == "kfac":
        return Kfac(wavefunction, settings, chunk_size)
    if settings.name in ("spring", "minsr"):
        return Spring(wavefunction, settings, chunk_size, tile or chunk_size, groups)
    return FirstOrder(wavefunction, DIRECTIONS[settings.name](), chunk_size)
