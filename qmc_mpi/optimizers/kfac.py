"""KFAC: natural gradient with F = 2⟨OOᵀ⟩, O = ∂log|ψ|/∂θ, in Kronecker and diagonal blocks."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from qmc_mpi.ansatz import Wavefunction
from qmc_mpi.ansatz.layers import Parameters
from qmc_mpi.chunks import sum_in_chunks
from qmc_mpi.config.settings import OptimizerSettings
from qmc_mpi.molecule import Nuclei
from qmc_mpi.optimizers.damping import factorise_surely
from qmc_mpi.optimizers.interface import WeightedWalkers
from qmc_mpi.optimizers.kronecker import Factors, damped_cholesky, solve
from qmc_mpi.parallel.collectives import Collectives


class Curvature(NamedTuple):
    dense: dict[str, Factors]  # by layer
    diagonal: Parameters  # by free parameter


class Statistics(NamedTuple):
    gradient: dict[str, jax.Array]  # by layer, with the bias as the last row, and by free parameter
    curvature: Curvature


class KfacState(NamedTuple):
    average: Curvature
    average_weight: jax.Array  # the sum of the moving average's weights, which corrects its bias
    inverted: Curvature  # Cholesky factors and damped diagonals, from the last refresh
    updates: jax.Array
    damping_raises: Any = np.int32(0)  # how often the last update multiplied the damping by ten


@dataclass(frozen=True)
class Kfac:
    wavefunction: Wavefunction
    settings: OptimizerSettings
    chunk_size: int

    def init(self, parameters: Parameters) -> KfacState:
        dtype = next(iter(parameters.values())).dtype
        # On the host, so that nothing is compiled for it.
        zeros: Any = np.zeros

        def blank(dtype: DTypeLike) -> Curvature:
            dense = {
                layer.name: Factors(
                    *(zeros((n, n), dtype) for n in (layer.inputs + layer.bias, layer.outputs))
                )
                for layer in self.wavefunction.dense_layers
            }
            free = self.wavefunction.free_parameters
            return Curvature(dense, {name: zeros(parameters[name].shape, dtype) for name in free})

        return KfacState(blank(dtype), zeros((), dtype), blank(np.float64), zeros((), np.int32))

    def update(
        self,
        collectives: Collectives,
        state: KfacState,
        parameters: Parameters,
        walkers: WeightedWalkers,
        learning_rate: jax.Array,
    ) -> tuple[Parameters, KfacState]:
        own = sum_in_chunks(
            partial(self._chunk_sums, parameters, walkers.nuclei),
            (walkers.positions, walkers.weights),
            walkers.included,
            self.chunk_size,
        )
        means = jax.tree.map(lambda summed: summed / walkers.total.astype(summed.dtype), collectives.sum(own))

        weight = self.settings.curvature_decay * state.average_weight + 1
        average = jax.tree.map(lambda old, new: old + (new - old) / weight, state.average, means.curvature)
        if self.settings.inverse_period == 1:
            inverted, raises = self._invert_surely(average, state.inverted)
        else:
            is_due = state.updates % self.settings.inverse_period == 0
            inverted, raises = jax.lax.cond(
                is_due, self._invert_surely, lambda _, old: (old, jnp.int32(0)), average, state.inverted
            )

        natural = {name: solve(factors, means.gradient[name]) for name, factors in inverted.dense.items()}
        natural |= {name: means.gradient[name] / diagonal for name, diagonal in inverted.diagonal.items()}
        # The norm constraint caps the step's length in the Fisher metric.
        square_length = sum(jnp.vdot(natural[name], means.gradient[name]) for name in sorted(natural))
        rate = jnp.minimum(learning_rate, jnp.sqrt(self.settings.norm_constraint / jnp.abs(square_length)))
        steps = self._by_parameter(natural)
        parameters = {name: old - (rate * steps[name]).astype(old.dtype) for name, old in parameters.items()}
        return parameters, KfacState(average, weight, inverted, state.updates + 1, raises)

    def _chunk_sums(
        self, parameters: Parameters, nuclei: Nuclei, chunk: tuple[jax.Array, jax.Array], included: jax.Array
    ) -> Statistics:
        """Sums over a chunk's walkers, all from one backward pass."""
        positions, weights = chunk
        found = jax.vmap(partial(self.wavefunction.sensitivities, parameters, nuclei))(positions)
        found = jax.tree.map(lambda rows: jnp.where(_along_walkers(included, rows), rows, 0), found)

        gradient, dense = {}, {}
        for layer in self.wavefunction.dense_layers:
            inputs, cotangents = found.inputs[layer.name], found.cotangents[layer.name]
            gradient[layer.name] = _outer_sum(inputs, _along_walkers(weights, cotangents) * cotangents)
            dense[layer.name] = Factors(
                _outer_sum(inputs, inputs) / layer.repeats,
                2 * _outer_sum(cotangents, cotangents) / layer.repeats,
            )
        gradient |= {name: jnp.tensordot(weights, rows, 1) for name, rows in found.free.items()}
        diagonal = {name: 2 * (rows**2).sum(0) for name, rows in found.free.items()}
        return Statistics(gradient, Curvature(dense, diagonal))

    def _invert_surely(self, average: Curvature, old: Curvature) -> tuple[Curvature, jax.Array]:
        invert = partial(self._invert, average)
        return factorise_surely(invert, _has_finite_diagonals, average, old, self.settings.damping)

    def _invert(self, average: Curvature, damping: jax.Array) -> Curvature:
        return Curvature(
            {
                layer.name: damped_cholesky(average.dense[layer.name], layer.repeats, damping)
                for layer in self.wavefunction.dense_layers
            },
            {name: diagonal.astype(jnp.float64) + damping for name, diagonal in average.diagonal.items()},
        )

    def _by_parameter(self, by_block: dict[str, jax.Array]) -> Parameters:
        steps = {name: by_block[name] for name in self.wavefunction.free_parameters}
        for layer in self.wavefunction.dense_layers:
            block = by_block[layer.name]
            steps |= zip(layer.parameter_names, (block[: layer.inputs], block[-1]), strict=False)
        return steps


def _has_finite_diagonals(curvature: Curvature) -> jax.Array:
    """A failed Cholesky factor is all NaN, and a NaN in a sum of outer products reaches its diagonal."""
    diagonals = [jnp.diagonal(factor) for factor in jax.tree.leaves(curvature.dense)]
    return jnp.isfinite(jnp.concatenate([jnp.zeros(0), *diagonals])).all()


def _along_walkers(values: jax.Array, like: jax.Array) -> jax.Array:
    return values.reshape((-1,) + (1,) * (like.ndim - 1))


def _outer_sum(left: jax.Array, right: jax.Array) -> jax.Array:
    """(walker, repeat, m) and (walker, repeat, n) -> (m, n)."""
    return left.reshape(-1, left.shape[-1]).T @ right.reshape(-1, right.shape[-1])
