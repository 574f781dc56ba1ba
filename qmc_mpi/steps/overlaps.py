"""What couples the states of a step: the penalty on their overlaps, and their transition dipoles."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi.chunks import Tree, map_in_chunks
from qmc_mpi.estimators.pooling import (
    EVALUATION_TURNS,
    FIRST_TURNS,
    TRAINING_TURNS,
    Pool,
    Values,
    products,
)
from qmc_mpi.steps.groups import Coupled, Coupling, Group, Stack
from qmc_mpi.steps.measurement import gathered_energies
from qmc_mpi.steps.system import Inputs, State, System

# Among a context's constants, (state,) in hartree: the start's excitation energies, and the frozen states'
# own energies.
EXCITATIONS, FROZEN_ENERGIES = "excitations", "frozen_energies"
# The penalty must exceed the gap. At four times, a lower state's error returns 1.8-fold in the upper one.
_MARGIN, _LEAST_GAP = 4, 0.05
# A mean over the last few steps has less noise, and none in common with the step's own ratios.
_MEMORY = 0.8
# A ratio's mean square is 1, but a Rydberg state's few walkers in the valence region carry all of it.
_LARGEST_RATIO = 30.0


def repulsion(whole: Group) -> Coupling:
    """Each pair of states pushes only its higher one, so the ground state trains as if it were alone."""
    return Coupling(_values, partial(_pushes, whole))


def transitions(whole: Group) -> Coupling:
    return Coupling(lambda stacks, at: (_values(stacks, at), at.sum(-2)), partial(_moments, whole.state))


def _values(stacks: Sequence[Stack], positions: jax.Array) -> Values:
    def of_one(system: System, state: State, inputs: Inputs) -> Tree:
        everywhere = positions.reshape(-1, *positions.shape[2:])
        return map_in_chunks(system.psi(state, inputs).amplitude, everywhere, system.chunks.sampling)

    by_stack = (stack.map(partial(of_one, stack.system)) for stack in stacks)
    signs, logs = (
        jnp.concatenate(x).T.reshape(*positions.shape[:2], -1) for x in zip(*by_stack, strict=True)
    )
    return Values.of(signs, logs)


def _norms(state: State, everyone: Values, turns: int) -> jax.Array:
    assert state.pool is not None
    is_first = state.step == 0
    start = jnp.where(is_first, everyone.guessed_norms(), state.pool.log_norms)
    return everyone.bridged(start, jnp.where(is_first, FIRST_TURNS, turns))


def _pushes(whole: Group, own: Values, everyone: Values, gathered: Tree) -> Coupled:
    state, frozen = whole.state, sum(count for _, count in whole.system.frozen)
    assert state.pool is not None
    log_norms, before = _norms(state, everyone, TRAINING_TURNS), state.pool.overlaps
    overlaps = _MEMORY * before + (1 - _MEMORY) * products(everyone.reduced(log_norms))
    overlaps = jnp.where(jnp.isfinite(overlaps), overlaps, before)
    is_below = np.tri(len(overlaps), k=-1)
    forces = (is_below * before)[frozen:] * _penalties(whole, gathered)

    def weights(values: Values) -> jax.Array:
        return (values.ratios(log_norms, _LARGEST_RATIO)[:, frozen:] * forces).sum(-1).T

    valid = jax.vmap(lambda x: gathered_energies(whole.system, x).valid)(gathered)
    return Coupled(
        state._replace(pool=Pool(log_norms, overlaps)),
        {"largest_overlap": jnp.abs(is_below * overlaps).max()},
        weights(own) - weights(everyone).mean(1, keepdims=True, where=valid),
    )


def _penalties(whole: Group, gathered: Tree) -> jax.Array | float:
    """(trained state, state), hartree. The start's gap counts too, since a collapse closes the real one."""
    if stated := whole.system.settings.states.penalty:
        return stated

    def level(own: Tree) -> tuple[jax.Array, jax.Array]:
        energies = gathered_energies(whole.system, own)
        middle = energies.median()
        return middle, energies.mean(jnp.abs(energies.values - middle))

    constants, (energies, deviations) = whole.inputs.context.constants, jax.lax.map(level, gathered)
    frozen, excitations = constants[FROZEN_ENERGIES], constants[EXCITATIONS]
    gaps = jnp.fmax(
        energies[:, None] - jnp.append(frozen, energies), excitations[len(frozen) :, None] - excitations
    )
    return _MARGIN * jnp.fmax(gaps, jnp.fmax(deviations[:, None], _LEAST_GAP))


def _moments(state: State, _: Tree, everyone: Tree, __: Tree) -> Coupled:
    values, sums = everyone
    assert state.pool is not None
    # The last step's norms, whose noise is not that of these walkers.
    log_norms = _norms(state, values, 0)
    reduced, sums = values.reduced(log_norms), jnp.nan_to_num(sums.astype(jnp.float64))
    report = {
        "pool/overlaps": products(reduced),
        "pool/positions": jax.vmap(partial(products, reduced), -1, -1)(sums),
    }
    pool = state.pool._replace(log_norms=values.bridged(log_norms, EVALUATION_TURNS))
    return Coupled(state._replace(pool=pool), report)
