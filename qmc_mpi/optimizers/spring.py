"""SPRING (Goldshlager, Abrahamsen and Lin, 2024): the natural gradient, solved in the space of walkers.

MinSR is the same with no momentum. An update makes three collective calls.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve

from qmc_mpi.ansatz.layers import Parameters
from qmc_mpi.ansatz.wavefunction import Wavefunction
from qmc_mpi.chunks import map_in_chunks
from qmc_mpi.config.settings import OptimizerSettings
from qmc_mpi.optimizers.damping import factorise_surely
from qmc_mpi.optimizers.first_order import weighted_gradient
from qmc_mpi.optimizers.interface import WeightedWalkers
from qmc_mpi.optimizers.tangent_kernel import kernel_strip
from qmc_mpi.parallel.collectives import Collectives


class SpringState(NamedTuple):
    direction: Any  # φ: the last one, before the learning rate and the norm constraint
    damping_raises: Any = np.int32(0)  # how often the last update multiplied the damping by ten


@dataclass(frozen=True)
class Spring:
    wavefunction: Wavefunction
    settings: OptimizerSettings
    chunk_size: int
    tile: int  # the most walkers along a side of a tile of the kernel
    # It gathers the residuals, and then the kernel.
    calls_before_solve: ClassVar[int] = 2

    def for_checkpoint(self, state: SpringState) -> SpringState:
        return state

    def init(self, parameters: Parameters) -> SpringState:
        return SpringState({name: np.zeros(value.shape, value.dtype) for name, value in parameters.items()})

    def update(
        self,
        collectives: Collectives,
        state: SpringState,
        parameters: Parameters,
        walkers: WeightedWalkers,
        learning_rate: jax.Array,
    ) -> tuple[Parameters, SpringState]:
        momentum = self.settings.momentum if self.settings.name == "spring" else 0.0
        own, residuals = walkers.positions, walkers.weights
        if momentum:
            residuals -= momentum * self._slopes(parameters, state.direction, walkers)
        everyone, residuals, included = collectives.gather((own, residuals, walkers.included))
        strip = kernel_strip(self.wavefunction, parameters, walkers.context, own, everyone, self.tile)
        coefficients, raises = _solve(collectives.gather(strip), residuals, included, self.settings.damping)

        weights = coefficients.reshape(collectives.count, -1)[collectives.index].astype(own.dtype)
        change = collectives.sum(
            weighted_gradient(
                self.wavefunction, parameters, walkers._replace(weights=weights), self.chunk_size
            )
        )
        direction = jax.tree.map(lambda old, new: momentum * old + new, state.direction, change)
        # This constraint caps the step's Euclidean length.
        square_length = sum((part.astype(jnp.float64) ** 2).sum() for part in jax.tree.leaves(direction))
        rate = jnp.minimum(learning_rate, jnp.sqrt(self.settings.norm_constraint / square_length))
        parameters = {
            name: old - rate.astype(old.dtype) * direction[name] for name, old in parameters.items()
        }
        return parameters, SpringState(direction, raises)

    def _slopes(self, parameters: Parameters, direction: Parameters, walkers: WeightedWalkers) -> jax.Array:
        """Oφ: each walker's derivative of log|ψ| along the direction."""

        def slope(electrons: jax.Array) -> jax.Array:
            log_abs = partial(self.wavefunction.log_abs, context=walkers.context, electrons=electrons)
            return jax.jvp(log_abs, (parameters,), (direction,))[1]

        return map_in_chunks(slope, walkers.positions, self.chunk_size)


def _solve(
    kernel: jax.Array, residuals: jax.Array, included: jax.Array, damping: float
) -> tuple[jax.Array, jax.Array]:
    """The c for which Oᵀc = Ōᵀ(ŌŌᵀ + λ)⁻¹ε, from O Oᵀ and √B ε uncentred; and the damping's raises."""
    count = included.sum()

    def centred(array: jax.Array) -> jax.Array:
        array = jnp.where(included, array, 0)
        return jnp.where(included, array - array.sum(-1, keepdims=True) / count, 0)

    # Centring leaves a null vector, which the last term lifts.
    matrix = (centred(centred(kernel).T) + (included[:, None] & included)) / count
    identity = jnp.eye(len(matrix))
    factor, raises = factorise_surely(
        lambda raised: jnp.linalg.cholesky(matrix + raised * identity),
        lambda found: jnp.isfinite(jnp.diagonal(found)).all(),
        matrix,
        identity,
        damping,
    )
    return centred(cho_solve((factor, True), centred(residuals.astype(jnp.float64)))) / count, raises
