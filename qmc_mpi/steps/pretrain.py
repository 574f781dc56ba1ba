"""One step of fitting the network's orbitals to Hartree-Fock's."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import optax

from qmc_mpi.ansatz.layers import Parameters
from qmc_mpi.chunks import sum_in_chunks
from qmc_mpi.jets import log_determinant_sum
from qmc_mpi.molecule.spin_projection import StartingState
from qmc_mpi.optimizers.first_order import descend
from qmc_mpi.parallel.collectives import Collectives
from qmc_mpi.sampling.metropolis import SLOW_ADAPTATION, Sweep
from qmc_mpi.sampling.walkers import Walkers
from qmc_mpi.steps.census import take_census
from qmc_mpi.steps.system import Inputs, State, System


def hartree_fock_target(fitted: StartingState, _: State, inputs: Inputs) -> Callable[[jax.Array], Any]:
    count = fitted.shares.shape[1]
    return lambda electrons: log_determinant_sum(fitted.matrices(inputs.nuclei.positions, electrons, count))[
        1
    ]


def pretrain_step(
    system: System,
    fitted: StartingState,
    direction: optax.GradientTransformation,
    collectives: Collectives,
    state: State,
    walkers: Walkers | Sweep,
    inputs: Inputs,
) -> tuple[State, Walkers, dict[str, Any]]:
    moved = system.move(collectives, hartree_fock_target(fitted, state, inputs), state, walkers, inputs)

    def misfit(parameters: Parameters, electrons: jax.Array) -> jax.Array:
        wanted = fitted.matrices(inputs.nuclei.positions, electrons, system.wavefunction.determinants)
        return ((system.wavefunction.orbitals(parameters, inputs.nuclei, electrons) - wanted) ** 2).mean()

    def chunk_loss(parameters: Parameters, positions: jax.Array, included: jax.Array) -> jax.Array:
        return (
            jnp.where(included, jax.vmap(partial(misfit, parameters))(positions), 0).sum() / system.n_walkers
        )

    _, census = take_census(system, collectives, moved, inputs)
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
