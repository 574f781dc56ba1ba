"""One training step: measure, weigh the walkers, and update the parameters."""

import math
from collections import defaultdict
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from qmc_mpi.chunks import Tree
from qmc_mpi.estimators.local_energies import clipping
from qmc_mpi.fusion import materialised
from qmc_mpi.optimizers.averaging import averaged
from qmc_mpi.optimizers.interface import Optimizer, WeightedWalkers
from qmc_mpi.parallel.collectives import Collectives
from qmc_mpi.sampling.metropolis import SLOW_ADAPTATION, Sweep
from qmc_mpi.sampling.walkers import Walkers
from qmc_mpi.steps import measurement
from qmc_mpi.steps.measurement import ABSENT
from qmc_mpi.steps.system import Inputs, State, System


def train_step(
    system: System,
    optimizer: Optimizer,
    collectives: Collectives,
    state: State,
    walkers: Walkers | Sweep,
    inputs: Inputs,
) -> tuple[State, Walkers, dict[str, Any]]:
    settings, hold, mean = system.settings.optimizer, state.spin_hold, state.mean_parameters
    penalty = hold.penalty if hold else system.fixed_spin_penalty
    with_spin = hold.is_due(state.step) if hold else bool(penalty)
    found = measurement.measure(system, collectives, state, walkers, inputs, with_spin=with_spin)
    window = clipping(*found.everyone, settings.clip, settings.clip_floor)
    weights = window.weights(found.own.energies)
    if with_spin is not False:
        own, everyones = found.spins
        spin_window = clipping(everyones, found.everyone.valid & jnp.isfinite(everyones), settings.clip)
        weights += penalty * jnp.where(jnp.isfinite(own), spin_window.weights(own), 0)
        hold = hold and hold.after(jnp.where(with_spin, spin_window.mean, ABSENT) - system.pure_spin_squared)
    positions = found.walkers.positions
    weighted = WeightedWalkers(
        inputs.nuclei,
        # A zero weight is not enough to leave a walker out, since 0 × NaN is NaN.
        jnp.where(found.own.valid[:, None, None], positions, found.valid_position),
        jnp.where(found.own.valid, weights, 0).astype(positions.dtype),
        found.own.valid,
        found.columns["samples"],
    )
    # A script's optimizer brings its own schedule.
    decay_steps = math.inf if settings.name == "optax" else settings.decay_steps
    learning_rate = settings.learning_rate / (1 + state.step.astype(jnp.float64) / decay_steps)
    parameters, optimizer_state, finite, raises = guarded_update(
        optimizer, collectives, state, weighted, learning_rate
    )
    state = State(
        parameters,
        optimizer_state,
        system.adapted_width(state, found.columns["acceptance"], SLOW_ADAPTATION),
        state.step + 1,
        jnp.where(finite, 0, state.skipped_streak + 1),
        hold,
    )
    if mean is not None:
        mean = averaged(mean, parameters, state.step, system.settings.train.average_steps)
        state = state._replace(mean_parameters=mean)
    report = found.columns | {
        "clipped_energy": window.mean,
        "learning_rate": learning_rate,
        "skipped": (~finite).astype(jnp.int32),
        "skipped_streak": state.skipped_streak,
        "replaced": found.replaced,
        "damping_raises": raises,
        "checkpoint_due": found.checkpoint_due,
    }
    return state, found.healed, report | ({"spin_penalty": penalty} if hold else {})


def guarded_update(
    optimizer: Optimizer,
    collectives: Collectives,
    state: State,
    walkers: WeightedWalkers,
    learning_rate: jax.Array,
) -> tuple[Tree, Tree, jax.Array, Any]:
    """The next parameters and optimizer state, whether the update was taken, and its damping raises."""
    current = (state.parameters, state.optimizer)
    proposed = optimizer.update(collectives, state.optimizer, state.parameters, walkers, learning_rate)
    # The proposal comes from reduced values alone, so all shards decide alike.
    finite = _is_finite(proposed, current) & (walkers.total > 0)
    if jax.tree.map(jnp.shape, proposed) == jax.tree.map(jnp.shape, current):
        parameters, optimizer_state = jax.lax.cond(finite, lambda: proposed, lambda: current)
    else:
        # A script's optimizer may start an array of its state as a plain zero.
        parameters, optimizer_state = jax.tree.map(partial(jnp.where, finite), proposed, current)
    return parameters, optimizer_state, finite, getattr(proposed[1], "damping_raises", 0)


def _is_finite(proposed: Tree, current: Tree) -> jax.Array:
    """Of the leaves that are new. Those of a type are joined, since every reduction is compiled apart."""
    by_type = defaultdict(list)
    for new, old in zip(jax.tree.leaves(proposed), jax.tree.leaves(current), strict=True):
        if new is not old and jnp.issubdtype(jnp.result_type(new), jnp.inexact):
            by_type[jnp.result_type(new)].append(materialised(new).ravel())
    return jnp.stack(
        [jnp.isfinite(materialised(jnp.concatenate(each))).all() for each in by_type.values()]
    ).all()
