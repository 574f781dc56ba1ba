"""KFAC's large factors A, which are most of its bytes and of its serial work.

Each is held only by the party that solves its layer. It is measured and factorised once in
`optimizer.input_period` steps: a layer's inputs are bounded and change slowly. G is not, and stays fresh.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi.config.method_settings import OptimizerSettings
from qmc_mpi.fusion import materialised
from qmc_mpi.optimizers.curvature import InputSums, input_factor
from qmc_mpi.optimizers.damping import factorise_surely
from qmc_mpi.optimizers.dealing import Party, in_own_party, joined, parted
from qmc_mpi.optimizers.kronecker import (
    Factors,
    damped_cholesky,
    each_has_finite_diagonals,
    has_finite_diagonals,
    mean_diagonal,
)
from qmc_mpi.optimizers.stacks import Stack
from qmc_mpi.parallel.collectives import Collectives

Matrices = dict[str, jax.Array]  # by layer


class Held(NamedTuple):
    """One shard's large stacks, end to end."""

    averages: jax.Array
    cholesky: jax.Array  # float64, transposed: that is LAPACK's order, so no step has to turn them


def is_measured(updates: Any, settings: OptimizerSettings) -> Any:
    """In all of the first steps too, when G may only just be leaving zero."""
    return (updates < settings.input_period) | (updates % settings.input_period == 0)


def is_factorised(updates: Any, settings: OptimizerSettings) -> Any:
    period = settings.inverse_period
    return is_measured(updates, settings) if period == 1 else updates % period == 0


def steps_covered(updates: jax.Array, settings: OptimizerSettings) -> jax.Array:
    """The moving average's weights of all the steps that a measurement stands for."""
    steps, decay = (
        jnp.where(updates <= settings.input_period, 1, settings.input_period),
        settings.curvature_decay,
    )
    return (1 - decay ** steps.astype(jnp.float64)) / (1 - decay)


def held_by_stack(party: Party, held: Held) -> dict[Stack, Held]:
    """As arrays (layer, side, side), with the Cholesky factors lower."""
    parts = (parted(flat, _shapes(party)) for flat in held)
    return {stack: Held(mean, lower.mT) for stack, mean, lower in zip(_large(party), *parts, strict=True)}


def own_scales(party: Party, held: Held) -> dict[str, jax.Array]:
    """The mean diagonal of each of the party's large A, by which A and G share the damping."""
    return {
        layer.name: scale
        for stack, each in held_by_stack(party, held).items()
        for layer, scale in zip(stack.layers, mean_diagonal(each.averages, stack.sizes[0]), strict=True)
    }


@dataclass(frozen=True)
class LargeInputs:
    collectives: Collectives
    parties: Sequence[Party]

    def dealt(self, averages: Matrices, cholesky: Matrices) -> Held:
        """From those of all layers, which every shard has."""
        dtype = next(iter(averages.values())).dtype

        def own(party: Party) -> Held:
            means = [stack.matrices(averages, 0) for stack in _large(party)]
            lower = [stack.matrices(cholesky, 0, padding_diagonal=True).mT for stack in _large(party)]
            return Held(self._joined(means, dtype), self._joined(lower, jnp.float64))

        return in_own_party(self.collectives, self.parties, own)

    def collected(self, held: Held) -> tuple[Matrices, Matrices]:
        """The reverse, in one sum."""
        offered: tuple[dict[str, jax.Array], ...] = ({}, {})
        for party in self.parties:
            is_giver = self.collectives.index == party.first
            for stack, both in held_by_stack(party, held).items():
                for by_layer, matrices in zip(offered, both, strict=True):
                    by_layer |= stack.matrices_by_layer(jnp.where(is_giver, matrices, 0), 0)
        averages, cholesky = self.collectives.sum(offered)
        return averages, cholesky

    def scales(self, held: Held) -> Matrices:
        """Those of all parties, in one sum."""
        return self.collectives.sum(
            {
                name: jnp.where(self.collectives.index == party.first, scale, 0)
                for party in self.parties
                for name, scale in own_scales(party, held).items()
            }
        )

    def averaged(
        self, held: Held, sums: Mapping[str, InputSums], count: jax.Array, novelty: jax.Array
    ) -> Any:
        """The held averages, once they have taken in the sums over `count` walkers."""

        def own(party: Party) -> jax.Array:
            found = []
            for stack, (old, _) in held_by_stack(party, held).items():
                fresh = {layer.name: input_factor(layer, sums[layer.name], count) for layer in stack.layers}
                new = materialised(old + (stack.matrices(fresh, 0) - old) * novelty)
                found.append(jnp.where(has_finite_diagonals(new), new, old))
            return self._joined(found, held.averages.dtype)

        return in_own_party(self.collectives, self.parties, own)

    def factorised(self, held: Held, outputs: Matrices, damping: Any) -> tuple[jax.Array, jax.Array]:
        """New Cholesky factors, and this shard's damping raises. `outputs`, the G, share the damping."""

        def upper(stack: Stack, average: jax.Array, damping: jax.Array) -> jax.Array:
            scales = Factors(*map(mean_diagonal, (average, stack.matrices(outputs, 1)), stack.sizes))
            return damped_cholesky(
                Factors(average, None), stack.repeats, damping, stack.sizes, scales
            ).inputs.mT

        def own(party: Party) -> tuple[jax.Array, jax.Array]:
            given = [each.averages for each in held_by_stack(party, held).values()]
            if not given:
                return held.cholesky, jnp.int32(0)
            found, raises = factorise_surely(
                lambda dampings: [*map(upper, _large(party), given, dampings)],
                each_has_finite_diagonals,
                given,
                [jnp.zeros_like(each, jnp.float64) for each in given],
                damping,
            )
            return self._joined(found, jnp.float64), raises.max()

        return in_own_party(self.collectives, self.parties, own)

    def _joined(self, arrays: Sequence[jax.Array], dtype: Any) -> jax.Array:
        return joined(arrays, max(sum(map(np.prod, _shapes(party))) for party in self.parties), dtype)


def _large(party: Party) -> list[Stack]:
    return [stack for stack in party.stacks if stack.is_large]


def _shapes(party: Party) -> list[tuple[int, ...]]:
    return [(len(stack.layers), *[int(stack.sizes[0].max())] * 2) for stack in _large(party)]
