"""One training step: measure, weigh the walkers, and update the parameters."""

import math
from collections import defaultdict
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from qmc_mpi.chunks import Tree
from qmc_mpi.fusion import materialised
from qmc_mpi.optimizers.averaging import annealed, averaged
from qmc_mpi.optimizers.interface import Optimizer, WeightedWalkers, set_apart, together
from qmc_mpi.sampling.metropolis import SLOW_ADAPTATION
from qmc_mpi.sampling.walkers import Walkers
from qmc_mpi.steps.burn_in import only_moving
from qmc_mpi.steps.geometries import as_one_batch, take_shared_step
from qmc_mpi.steps.groups import Group, Halves, Stepped, take_step
from qmc_mpi.steps.measurement import local_half, measurement_of
from qmc_mpi.steps.objective import clipping
from qmc_mpi.steps.overlaps import repulsion
from qmc_mpi.steps.spin_penalty import spin_penalties
from qmc_mpi.steps.system import State, System

# Up to so many walkers, one gather and a sort on every shard are quicker than some thirty small sums.
MOST_GATHERED = 16_384


def train_step(system: System, optimizer: Optimizer, *given: Any) -> Stepped:
    """`optimizer` is that of one state."""
    whole, riders = Group(system, *given), [penalty.local for penalty in spin_penalties(system)]
    if system.n_geometries > 1:
        return take_shared_step(
            whole,
            Halves(partial(local_half, riders=riders), _weighed),
            lambda state, each: _descended(optimizer, whole, state, as_one_batch(whole.inputs, each)),
        )
    gathers = system.n_walkers <= MOST_GATHERED or system.settings.states.are_several
    halves = Halves(partial(local_half, riders=riders, gathers=gathers), partial(_updated, optimizer))
    return take_step(whole, halves, only_moving(SLOW_ADAPTATION), repulsion(whole))


def _updated(optimizer: Optimizer, group: Group, *measured: Tree) -> Stepped:
    state, walkers, report, weighted = _weighed(group, *measured)
    state, more = _descended(optimizer, group, state, weighted)
    return state, walkers, report | more


def _weighed(
    group: Group, local: Tree, gathered: Tree, pushes: jax.Array | None = None
) -> tuple[State, Walkers, dict[str, Any], WeightedWalkers]:
    """`pushes` are the weights that keep it from the states below."""
    (system, _, state, _, inputs), found = group, measurement_of(group, local, gathered)
    settings, penalties = system.settings.optimizer, spin_penalties(system)
    window = clipping(found.everyone, settings.clip, settings.clip_floor)
    weights, report = window.weights(found.own.values), found.columns
    for penalty, samples in zip(penalties, found.riders, strict=True):
        share = penalty.weights(*samples, state)
        weights, report, state = weights + share.weights, report | share.columns, share.state
    weights = weights if pushes is None else weights + pushes
    positions, census = found.positions, found.census
    weighted = WeightedWalkers(
        inputs.context,
        # A zero weight is not enough to leave a walker out, since 0 × NaN is NaN.
        jnp.where(found.own.valid[:, None, None], positions, census.valid_position),
        jnp.where(found.own.valid, weights.real, 0).astype(positions.dtype),
        found.own.valid,
        found.columns["samples"],
    )
    if found.imaginary:
        own, everyone = found.imaginary
        turning = clipping(everyone, settings.clip, settings.clip_floor).weights(own.values)
        weighted = with_phase(weighted, turning + weights.imag)
    state = state._replace(move_width=system.adapted_width(state, census.acceptance, SLOW_ADAPTATION))
    report |= {
        "clipped_energy": window.mean,
        "replaced": census.replaced,
        "checkpoint_due": census.checkpoint_due,
    }
    return state, census.healed, report, weighted


def with_phase(walkers: WeightedWalkers, phase_weights: jax.Array) -> WeightedWalkers:
    """For `ModulusOrPhase`: each walker is followed by its copy for the phase."""
    context, positions, weights, included, total = walkers
    both = jnp.stack([weights, jnp.where(included, phase_weights, 0).astype(weights.dtype)], 1).ravel()
    kinds = jnp.broadcast_to((jnp.arange(len(both)) % 2)[:, None, None], (len(both), 1, 3))
    positions = jnp.concatenate([positions.repeat(2, 0), kinds.astype(positions.dtype)], 1)
    return WeightedWalkers(context, positions, math.sqrt(2) * both, included.repeat(2), 2 * total)


def _descended(
    optimizer: Optimizer, group: Group, state: State, weighted: WeightedWalkers
) -> tuple[State, dict[str, Any]]:
    (system, collectives, *_), settings = group, group.system.settings.optimizer
    # A script's optimizer brings its own schedule.
    decay_steps = math.inf if settings.name == "optax" else settings.decay_steps
    learning_rate = settings.learning_rate / (1 + state.step.astype(jnp.float64) / decay_steps)
    proposed = optimizer.update(collectives, state.optimizer, state.parameters, weighted, learning_rate)
    parameters, optimizer_state, finite, raises = guarded(state, proposed, weighted.total)
    if settings.anneal_steps:
        # After the norm constraint, which binds throughout a short run and would undo a lower rate.
        taken = annealed(state.step, settings).astype(weighted.positions.dtype)
        parameters = jax.tree.map(lambda old, new: old + taken * (new - old), state.parameters, parameters)
    # A script's optimizer may decay even those that have no gradient.
    parameters |= {name: state.parameters[name] for name in system.wavefunction.untrained}
    state = state._replace(
        parameters=parameters,
        optimizer=optimizer_state,
        step=state.step + 1,
        skipped_streak=jnp.where(finite, 0, state.skipped_streak + 1),
    )
    if state.mean_parameters is not None:
        mean = averaged(state.mean_parameters, parameters, state.step, system.settings.train.average_steps)
        state = state._replace(mean_parameters=mean)
    return state, {
        "learning_rate": learning_rate,
        "skipped": (~finite).astype(jnp.int32),
        "skipped_streak": state.skipped_streak,
        "damping_raises": raises,
    }


def guarded(
    state: State, proposed: tuple[Tree, Tree], walkers: jax.Array
) -> tuple[Tree, Tree, jax.Array, Any]:
    """The next parameters and optimizer state, whether the update was taken, and its damping raises."""
    common, held = set_apart(proposed[1])
    proposed, current = (proposed[0], common), (state.parameters, set_apart(state.optimizer)[0])
    # The proposal comes from reduced values alone, so all shards decide alike.
    finite = _is_finite(proposed, current) & (walkers > 0)
    if jax.tree.map(jnp.shape, proposed) == jax.tree.map(jnp.shape, current):
        parameters, optimizer_state = jax.lax.cond(finite, lambda: proposed, lambda: current)
    else:
        # A script's optimizer may start an array of its state as a plain zero.
        parameters, optimizer_state = jax.tree.map(partial(jnp.where, finite), proposed, current)
    return parameters, together(optimizer_state, held), finite, getattr(common, "damping_raises", 0)


def _is_finite(proposed: Tree, current: Tree) -> jax.Array:
    """Of the leaves that are new. Those of a type are joined, since every reduction is compiled apart."""
    by_type = defaultdict(list)
    for new, old in zip(jax.tree.leaves(proposed), jax.tree.leaves(current), strict=True):
        if new is not old and jnp.issubdtype(jnp.result_type(new), jnp.inexact):
            by_type[jnp.result_type(new)].append(materialised(new).ravel())
    return jnp.stack(
        [jnp.isfinite(materialised(jnp.concatenate(each))).all() for each in by_type.values()]
    ).all()
