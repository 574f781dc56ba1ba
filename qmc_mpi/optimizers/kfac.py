"""KFAC: natural gradient with F = 2⟨OOᵀ⟩, O = ∂log|ψ|/∂θ, in Kronecker and diagonal blocks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from qmc_mpi.ansatz.layers import Parameters
from qmc_mpi.ansatz.wavefunction import Wavefunction
from qmc_mpi.chunks import Tree, sum_in_chunks
from qmc_mpi.config.method_settings import OptimizerSettings
from qmc_mpi.fusion import materialised
from qmc_mpi.optimizers.averaging import annealed
from qmc_mpi.optimizers.curvature import Curvature, InputSums, Sums, chunk_sums, means, over_shards
from qmc_mpi.optimizers.dealing import Party, parties
from qmc_mpi.optimizers.interface import Optimizer, WeightedWalkers
from qmc_mpi.optimizers.kronecker import Factors, has_finite_diagonals, mean_diagonal
from qmc_mpi.optimizers.large_inputs import (
    Held,
    LargeInputs,
    is_factorised,
    is_measured,
    own_scales,
    steps_covered,
)
from qmc_mpi.optimizers.preconditioner import (
    Blocks,
    damped_diagonal,
    factorised,
    inverted_whole,
    natural_gradient,
)
from qmc_mpi.optimizers.stacks import is_large
from qmc_mpi.optimizers.step_length import shortened
from qmc_mpi.parallel.collectives import Collectives


class KfacState(NamedTuple):
    """Between `deal` and `collect`, the large A are None in both curvatures, and `held` has a shard's own."""

    average: Curvature
    average_weight: jax.Array  # the sum of the moving average's weights, which corrects its bias
    # Cholesky factors and damped diagonals, from the last refresh. Steps drop those that each makes anew.
    inverted: Curvature
    updates: jax.Array
    damping_raises: Any = np.int32(0)  # how often the last update multiplied the damping by ten
    held: Held | None = None


@dataclass(frozen=True)
class Kfac(Optimizer):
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

    def statistics(
        self, collectives: Collectives, state: KfacState, parameters: Parameters, walkers: WeightedWalkers
    ) -> Sums:
        blocks = self.wavefunction.with_blocks(parameters)
        weights = walkers.weights / walkers.total.astype(walkers.weights.dtype)

        def own(chosen: Callable[[Sums], Tree]) -> Tree:
            """The compiler drops what is not chosen: for the large A alone, the whole backward pass."""
            return sum_in_chunks(
                lambda *chunk: chosen(chunk_sums(self.wavefunction, blocks, walkers.context, *chunk)),
                (walkers.positions, weights),
                walkers.included,
                self.chunk_size,
            )

        if self.settings.input_period == 1 or not self.holds:
            return over_shards(collectives, own(lambda sums: sums))
        # A shard that has skipped an update alone counts otherwise. All must still make the same calls.
        wish = is_measured(state.updates, self.settings).astype(walkers.positions.dtype)
        rest, wishes = over_shards(collectives, (own(lambda sums: sums._replace(large={})), wish))
        measure = jax.jit(lambda: over_shards(collectives, own(lambda sums: sums.large)))
        blank = partial(jax.tree.map, jnp.zeros_like, jax.eval_shape(measure))
        return rest._replace(large=jax.lax.cond(wishes > 0, measure, blank))

    def solve(
        self,
        collectives: Collectives,
        state: KfacState,
        parameters: Parameters,
        walkers: WeightedWalkers,
        statistics: Sums,
        learning_rate: jax.Array,
    ) -> tuple[Parameters, KfacState]:
        gradient, fresh = means(self.wavefunction, statistics, walkers.total)
        weight = self.settings.curvature_decay * state.average_weight + 1
        novelty = materialised(1 / weight)
        average = jax.tree.map(
            lambda old, new: materialised(old + (new - old) * novelty), state.average, fresh
        )
        state = state._replace(average=average, average_weight=weight, damping_raises=jnp.int32(0))
        large = self._large_inputs(collectives)
        if self.holds:
            state = self._with_large_refreshed(large, state, statistics.large, walkers.total, gradient)
        natural, state = self._natural(large, state, gradient)

        natural, rate = shortened(
            self.wavefunction.dense_layers, natural, gradient, learning_rate, self.settings
        )
        rate, steps = materialised(rate.astype(weight.dtype)), self._by_parameter(natural)
        parameters = {name: materialised(old - rate * steps[name]) for name, old in parameters.items()}
        return parameters, state._replace(updates=state.updates + 1)

    @property
    def holds(self) -> bool:
        return bool(self._large_layers)

    def deal(self, collectives: Collectives, state: KfacState) -> KfacState:
        both = (
            {name: x.dense[name].inputs for name in self._large_layers}
            for x in (state.average, state.inverted)
        )
        none = dict.fromkeys(self._large_layers)
        return _with_inputs(state, none, none)._replace(held=self._large_inputs(collectives).dealt(*both))

    def collect(self, collectives: Collectives, state: KfacState) -> KfacState:
        assert state.held is not None
        return _with_inputs(state, *self._large_inputs(collectives).collected(state.held))._replace(held=None)

    def from_checkpoint(self, state: KfacState) -> KfacState:
        if self.settings.inverse_period > 1:
            return state
        kept = {name: state.inverted.dense[name]._replace(outputs=None) for name in self._large_layers}
        return state._replace(inverted=Curvature(kept, {}))

    def for_checkpoint(self, state: KfacState) -> KfacState:
        if self.settings.inverse_period > 1:
            return state
        inverted, _ = jax.device_get(self._invert_outside_a_step(state._replace(updates=state.updates - 1)))
        kept = {name: factors.inputs for name, factors in state.inverted.dense.items()}
        return state._replace(inverted=inverted.with_inputs(kept))

    @cached_property
    def _invert_outside_a_step(self) -> Callable[[KfacState], tuple[Curvature, jax.Array]]:
        def invert(state: KfacState) -> tuple[Curvature, jax.Array]:
            large = {name: state.average.dense[name].inputs for name in self._large_layers}
            scales = {name: mean_diagonal(matrix, len(matrix)) for name, matrix in large.items()}
            average = state.average.with_inputs(dict.fromkeys(large))
            return inverted_whole(self.wavefunction.dense_layers, average, scales, self._damping(state))

        return jax.jit(invert)

    @property
    def _large_layers(self) -> list[str]:
        return [layer.name for layer in self.wavefunction.dense_layers if is_large(layer)]

    def _large_inputs(self, collectives: Collectives) -> LargeInputs:
        return LargeInputs(collectives, parties(self.wavefunction.dense_layers, collectives.count))

    def _damping(self, state: KfacState) -> Any:
        """It anneals with the step, so the directions that it holds back keep their first pace."""
        settings = self.settings
        return (
            settings.damping * annealed(state.updates, settings)
            if settings.anneal_steps
            else settings.damping
        )

    def _with_large_refreshed(
        self,
        large: LargeInputs,
        state: KfacState,
        sums: dict[str, InputSums],
        count: jax.Array,
        gradient: Blocks,
    ) -> KfacState:
        """No caller undoes this, so it leaves out a step that will be skipped. Raises are this shard's."""
        held, settings, weight = state.held, self.settings, state.average_weight
        assert held is not None
        outputs = {name: state.average.dense[name].outputs for name in self._large_layers}
        # A weight or a cotangent that is not finite reaches every row of a layer's gradient.
        rows = jnp.concatenate([gradient[name][-1] for name in self._large_layers])
        is_sound = has_finite_diagonals(outputs) & jnp.isfinite(rows).all()
        novelty = jnp.minimum(steps_covered(state.updates, settings) / weight, 1).astype(weight.dtype)
        averages = jax.lax.cond(
            is_sound & is_measured(state.updates, settings),
            partial(large.averaged, held, sums, count, novelty),
            lambda: held.averages,
        )
        cholesky, raises = jax.lax.cond(
            is_sound & is_factorised(state.updates, settings),
            partial(large.factorised, held._replace(averages=averages), outputs, self._damping(state)),
            lambda: (held.cholesky, jnp.int32(0)),
        )
        return state._replace(held=Held(averages, cholesky), damping_raises=raises)

    def _natural(self, large: LargeInputs, state: KfacState, gradient: Blocks) -> tuple[Blocks, KfacState]:
        average, damping, held, raises = state.average, self._damping(state), state.held, state.damping_raises
        inverted, period = state.inverted, self.settings.inverse_period
        if period > 1:
            layers, scales = self.wavefunction.dense_layers, large.scales(held) if held else {}
            inverted, more = jax.lax.cond(
                state.updates % period == 0,
                lambda: inverted_whole(layers, average, scales, damping),
                lambda: (state.inverted, jnp.int32(0)),
            )
            raises = jnp.maximum(raises, more)

        def cholesky_of(party: Party) -> tuple[list[Factors], jax.Array]:
            if period > 1:
                return [x.factors(inverted.dense, padding_diagonal=True) for x in party.stacks], raises
            return factorised(party, average.dense, own_scales(party, held) if held else {}, damping)

        natural, raises = natural_gradient(
            large.collectives, large.parties, gradient, cholesky_of, held, raises
        )
        diagonal = inverted.diagonal if period > 1 else damped_diagonal(average.diagonal, damping, raises)
        natural |= {name: (gradient[name] / x).astype(gradient[name].dtype) for name, x in diagonal.items()}
        return natural, state._replace(inverted=inverted, damping_raises=raises)

    def _by_parameter(self, by_block: dict[str, jax.Array]) -> Parameters:
        steps = {name: by_block[name] for name in self.wavefunction.free_parameters}
        for layer in self.wavefunction.dense_layers:
            block = by_block[layer.name]
            steps |= zip(layer.parameter_names, (block[: layer.inputs], block[-1]), strict=False)
        return steps


def _with_inputs(state: KfacState, averages: Mapping[str, Any], cholesky: Mapping[str, Any]) -> KfacState:
    return state._replace(
        average=state.average.with_inputs(averages), inverted=state.inverted.with_inputs(cholesky)
    )
