"""SPRING (Goldshlager, Abrahamsen and Lin, 2024): the natural gradient, solved in the space of walkers.

MinSR is the same with no momentum.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi.ansatz.layers import Parameters
from qmc_mpi.ansatz.wavefunction import Wavefunction
from qmc_mpi.chunks import map_in_chunks
from qmc_mpi.config.method_settings import OptimizerSettings
from qmc_mpi.optimizers.first_order import weighted_gradient
from qmc_mpi.optimizers.interface import Optimizer, WeightedWalkers
from qmc_mpi.optimizers.kernel_solve import coefficients
from qmc_mpi.optimizers.tangent_kernel import kernel_strip
from qmc_mpi.parallel.collectives import Collectives


class SpringState(NamedTuple):
    direction: Any  # φ: the last one, before the learning rate and the norm constraint
    damping_raises: Any = np.int32(0)  # how often the last update multiplied the damping by ten


@dataclass(frozen=True)
class Spring(Optimizer):
    wavefunction: Wavefunction
    settings: OptimizerSettings
    chunk_size: int
    tile: int  # the most walkers along a side of a tile of the kernel
    groups: int = 1  # the geometries among which the walkers take turns
    solves_together: ClassVar[bool] = True

    def init(self, parameters: Parameters) -> SpringState:
        return SpringState({name: np.zeros(value.shape, value.dtype) for name, value in parameters.items()})

    def statistics(
        self, collectives: Collectives, state: SpringState, parameters: Parameters, walkers: WeightedWalkers
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """This shard's strip of the kernel, and the residuals and masks of all walkers."""
        own, residuals = walkers.positions, walkers.weights
        if self._momentum:
            residuals -= self._momentum * self._slopes(parameters, state.direction, walkers)
        everyone, residuals, included = collectives.gather((own, residuals, walkers.included))
        strip = kernel_strip(self.wavefunction, parameters, walkers.context, own, everyone, self.tile)
        return strip, residuals, included

    def solve(
        self,
        collectives: Collectives,
        state: SpringState,
        parameters: Parameters,
        walkers: WeightedWalkers,
        statistics: tuple[jax.Array, jax.Array, jax.Array],
        learning_rate: jax.Array,
    ) -> tuple[Parameters, SpringState]:
        found, raises = coefficients(collectives, *statistics, self.settings.damping, self.groups)
        weights = found.reshape(collectives.count, -1)[collectives.index].astype(walkers.positions.dtype)
        change = collectives.sum(
            weighted_gradient(
                self.wavefunction, parameters, walkers._replace(weights=weights), self.chunk_size
            )
        )
        direction = jax.tree.map(lambda old, new: self._momentum * old + new, state.direction, change)
        # This constraint caps the step's Euclidean length.
        square_length = sum((part.astype(jnp.float64) ** 2).sum() for part in jax.tree.leaves(direction))
        rate = jnp.minimum(learning_rate, jnp.sqrt(self.settings.norm_constraint / square_length))
        parameters = {
            name: old - rate.astype(old.dtype) * direction[name] for name, old in parameters.items()
        }
        return parameters, SpringState(direction, raises)

    @property
    def _momentum(self) -> float:
        return self.settings.momentum if self.settings.name == "spring" else 0.0

    def _slopes(self, parameters: Parameters, direction: Parameters, walkers: WeightedWalkers) -> jax.Array:
        """Oφ: each walker's derivative of log|ψ| along the direction."""

        def slope(electrons: jax.Array) -> jax.Array:
            log_abs = partial(self.wavefunction.log_abs, context=walkers.context, electrons=electrons)
            return jax.jvp(log_abs, (parameters,), (direction,))[1]

        return map_in_chunks(slope, walkers.positions, self.chunk_size)
