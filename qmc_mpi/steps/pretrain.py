"""One step of fitting the network's orbitals to Hartree-Fock's."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from numpy.typing import DTypeLike

from qmc_mpi.ansatz.layers import Parameters
from qmc_mpi.ansatz.psi import Amplitude, Context, Psi
from qmc_mpi.chunks import Tree, sum_in_chunks
from qmc_mpi.jets.complex_determinants import signed_determinant_sum
from qmc_mpi.molecule.gaussians import GaussianOrbitals
from qmc_mpi.molecule.spin_projection import StartingState
from qmc_mpi.optimizers.first_order import descend
from qmc_mpi.sampling.metropolis import SLOW_ADAPTATION
from qmc_mpi.sampling.walkers import Walkers
from qmc_mpi.steps.burn_in import only_moving
from qmc_mpi.steps.census import census_of
from qmc_mpi.steps.geometries import take_shared_step
from qmc_mpi.steps.groups import BY_GROUP, Group, Halves, Stepped, census_half, take_step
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


def constants_by_group(
    starts: Sequence[StartingState], determinants: int, dtype: DTypeLike
) -> dict[str, Tree]:
    """Likewise for several states, each of whose determinants has orbitals of its own, or geometries."""

    def own(start: StartingState) -> dict[str, Tree]:
        if start.picks is None:
            return determinant_constants(start, determinants, dtype)
        picks = start.picks[np.arange(determinants) % len(start.picks)]
        whole = StartingState(
            start.orbitals._replace(up=start.orbitals.up[:, picks.ravel()]), start.for_network(determinants)
        )
        return determinant_constants(whole, determinants, dtype)

    return {BY_GROUP: jax.tree.map(lambda *each: np.stack(each), *map(own, starts))}


def layout_of(orbitals: GaussianOrbitals) -> Hashable:
    """All that pretraining's steps compile in."""
    return tuple(array.tobytes() for name, array in orbitals._asdict().items() if name not in _NUMBERS)


def determinant_psi(layout: GaussianOrbitals, n_up: int, _: State, inputs: Inputs) -> Psi:
    """What pretraining samples."""

    def amplitude(context: Context, electrons: Any) -> Amplitude:
        return Amplitude(*signed_determinant_sum(_matrices(layout, "sampled_shares", context, electrons)))

    return Psi(amplitude, inputs.context, n_up)


def _matrices(layout: GaussianOrbitals, shares: str, context: Context, electrons: jax.Array) -> jax.Array:
    """(N, 3) -> (N, determinant, N)."""
    orbitals = layout._replace(**context.constants["orbitals"])
    values = orbitals.values(context.nuclei.positions, electrons)
    return values.reshape(len(electrons), -1, len(electrons)) * context.constants[shares]


def pretrain_step(
    system: System, layout: GaussianOrbitals, direction: optax.GradientTransformation, *given: Any
) -> Stepped:
    whole = Group(system, *given)

    def learn(state: State, gradient: Parameters) -> State:
        rate = system.settings.pretrain.learning_rate
        parameters, optimizer = descend(direction, state.optimizer, state.parameters, gradient, rate)
        return state._replace(parameters=parameters, optimizer=optimizer, step=state.step + 1)

    def fitted(group: Group, *measured: Tree) -> Stepped:
        state, walkers, report, sums = _misfit(layout, group, *measured)
        loss, gradient = whole.collectives.sum(sums)
        return learn(state, gradient), walkers, report | {"loss": loss}

    def learn_from_all(state: State, sums: Tree) -> tuple[State, dict[str, Any]]:
        loss, gradient = whole.collectives.sum(jax.tree.map(lambda each: each.mean(0), sums))
        return learn(state, gradient), {"loss": loss}

    if system.n_geometries > 1:
        return take_shared_step(whole, Halves(census_half, partial(_misfit, layout)), learn_from_all)
    return take_step(whole, Halves(census_half, fitted), only_moving(SLOW_ADAPTATION))


def _misfit(
    layout: GaussianOrbitals, group: Group, kept: Tree, gathered: Tree
) -> tuple[State, Walkers, dict[str, Any], Tree]:
    """Lastly, this shard's part of the loss and of its gradient."""
    system, collectives, state, moved, inputs = group

    def misfit(parameters: Parameters, electrons: jax.Array) -> jax.Array:
        wanted = _matrices(layout, "fitted_shares", inputs.context, electrons)
        miss = system.wavefunction.orbitals(parameters, inputs.context, electrons) - wanted
        return (miss.real**2 + miss.imag**2 if system.is_complex else miss**2).mean()

    def chunk_loss(parameters: Parameters, positions: jax.Array, included: jax.Array) -> jax.Array:
        return (
            jnp.where(included, jax.vmap(partial(misfit, parameters))(positions), 0).sum() / system.n_walkers
        )

    census = census_of(system, collectives, moved, kept, gathered)
    is_real = system.walker_ids(collectives) < system.n_walkers
    # Padding is not healed, and a zero weight would not hide a NaN in it.
    positions = jnp.where(is_real[:, None, None], census.healed.positions, census.valid_position)
    loss_and_gradient = partial(jax.value_and_grad(chunk_loss), state.parameters)
    sums = sum_in_chunks(loss_and_gradient, positions, is_real, system.chunks.gradient)
    state = state._replace(move_width=system.adapted_width(state, census.acceptance, SLOW_ADAPTATION))
    report = {"acceptance": census.acceptance, "replaced": census.replaced}
    return state, census.healed, report | {"checkpoint_due": census.checkpoint_due}, sums
