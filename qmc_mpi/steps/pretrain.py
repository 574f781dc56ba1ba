"""One step of fitting the network's orbitals to Hartree-Fock's."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax
from numpy.typing import DTypeLike

from qmc_mpi.ansatz.layers import Parameters
from qmc_mpi.ansatz.psi import Amplitude, Context, Psi
from qmc_mpi.chunks import Tree, sum_in_chunks
from qmc_mpi.jets import log_determinant_sum
from qmc_mpi.molecule.gaussians import GaussianOrbitals
from qmc_mpi.molecule.spin_projection import StartingState
from qmc_mpi.optimizers.first_order import descend
from qmc_mpi.parallel.collectives import Collectives
from qmc_mpi.sampling.metropolis import SLOW_ADAPTATION, Sweep
from qmc_mpi.sampling.walkers import Walkers
from qmc_mpi.steps.census import take_census
from qmc_mpi.steps.system import Inputs, State, System

# The arrays of the orbitals that depend on the geometry. The others say where each function sits.
_NUMBERS = ("exponents", "contraction", "up", "down")


def determinant_constants(fitted: StartingState, determinants: int, dtype: DTypeLike) -> dict[str, Tree]:
    """What pretraining's steps read from their context. The network has so many `determinants`."""
    constants = {
        "orbitals": {name: getattr(fitted.orbitals, name) for name in _NUMBERS},
        "sampled_shares": fitted.shares,
        "fitted_shares": fitted.for_network(determinants),
    }
    return jax.tree.map(lambda array: array.astype(dtype), constants)


def layout_of(orbitals: GaussianOrbitals) -> Hashable:
    """All that pretraining's steps compile in."""
    return tuple(array.tobytes() for name, array in orbitals._asdict().items() if name not in _NUMBERS)


def determinant_psi(layout: GaussianOrbitals, _: State, inputs: Inputs) -> Psi:
    """What pretraining samples."""

    def amplitude(context: Context, electrons: Any) -> Amplitude:
        return Amplitude(*log_determinant_sum(_matrices(layout, "sampled_shares", context, electrons)))

    return Psi(amplitude, inputs.context, inputs.context.constants["orbitals"]["up"].shape[1])


def _matrices(layout: GaussianOrbitals, shares: str, context: Context, electrons: jax.Array) -> jax.Array:
    """(N, 3) -> (N, determinant, N)."""
    orbitals = layout._replace(**context.constants["orbitals"])
    return orbitals.values(context.nuclei.positions, electrons)[:, None] * context.constants[shares]


def pretrain_step(
    system: System,
    layout: GaussianOrbitals,
    direction: optax.GradientTransformation,
    collectives: Collectives,
    state: State,
    moved: Sweep,
    inputs: Inputs,
) -> tuple[State, Walkers, dict[str, Any]]:
    def misfit(parameters: Parameters, electrons: jax.Array) -> jax.Array:
        wanted = _matrices(layout, "fitted_shares", inputs.context, electrons)
        return ((system.wavefunction.orbitals(parameters, inputs.context, electrons) - wanted) ** 2).mean()

    def chunk_loss(parameters: Parameters, positions: jax.Array, included: jax.Array) -> jax.Array:
        return (
            jnp.where(included, jax.vmap(partial(misfit, parameters))(positions), 0).sum() / system.n_walkers
        )

    census = take_census(system, collectives, moved, inputs)
    is_real = system.walker_ids(collectives) < system.n_walkers
    # Padding is not healed, and a zero weight would not hide a NaN in it.
    positions = jnp.where(is_real[:, None, None], census.healed.positions, census.valid_position)
    loss_and_gradient = partial(jax.value_and_grad(chunk_loss), state.parameters)
    loss, gradient = collectives.sum(
        sum_in_chunks(loss_and_gradient, positions, is_real, system.chunks.gradient)
    )

    rate = system.settings.pretrain.learning_rate
    parameters, optimizer = descend(direction, state.optimizer, state.parameters, gradient, rate)
    width = system.adapted_width(state, census.acceptance, SLOW_ADAPTATION)
    state = state._replace(parameters=parameters, optimizer=optimizer, move_width=width, step=state.step + 1)
    report = {"loss": loss, "acceptance": census.acceptance, "replaced": census.replaced}
    return state, census.healed, report | {"checkpoint_due": census.checkpoint_due}
