"""Minimises the energy."""

import math
from collections import defaultdict, deque
from functools import partial
from statistics import fmean
from typing import Any

import jax
import jax.numpy as jnp

from qmc_mpi.chunks import Tree
from qmc_mpi.estimators.local_energies import clipping
from qmc_mpi.estimators.spin_hold import SpinHold
from qmc_mpi.fusion import materialised
from qmc_mpi.optimizers import build_optimizer
from qmc_mpi.optimizers.averaging import averaged
from qmc_mpi.optimizers.interface import Optimizer, WeightedWalkers
from qmc_mpi.optimizers.kfac import Kfac
from qmc_mpi.parallel.collectives import Collectives
from qmc_mpi.sampling.metropolis import SLOW_ADAPTATION, Sweep
from qmc_mpi.sampling.streams import Stream
from qmc_mpi.sampling.walkers import Walkers
from qmc_mpi.stages import divergence, measurement
from qmc_mpi.stages.cost import DAY, long_run_warning
from qmc_mpi.stages.job import Chain, Job, Snapshot
from qmc_mpi.stages.measurement import ABSENT
from qmc_mpi.stages.progress import Progress
from qmc_mpi.stages.saving import save
from qmc_mpi.stages.stepping import take_steps
from qmc_mpi.stages.system import Inputs, State, System

COLUMNS = (*measurement.COLUMNS, "clipped_energy", "learning_rate", "skipped")
LONGEST_SKIPPED_STREAK = divergence.LONGEST_SKIPPED_STREAK
_LOGGED = (*COLUMNS, "seconds", "replaced", "damping_raises", "spin_squared", "spin_penalty")
_RUNNING_STEPS = 50
_STEPS_BEFORE_FORECAST = 5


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


def job_optimizer(job: Job) -> Optimizer:
    settings, chunks = job.settings.optimizer, job.system(job.settings.sampler.walkers).chunks
    return build_optimizer(settings, job.wavefunction, chunks.gradient, job.own.optimizer, tile=chunks.kernel)


def training_chain(job: Job, start: Snapshot) -> Chain:
    optimizer, walkers = job_optimizer(job), job.settings.sampler.walkers
    system = job.system(walkers)
    start, step = (
        start._replace(state=_in_motion(system, start.state)),
        partial(train_step, system, optimizer),
    )
    at_rest = partial(_at_rest, optimizer)
    return Chain(job, step, start, Stream.TRAIN, mover=job.mover(walkers), at_rest=at_rest, is_reusable=True)


def _in_motion(system: System, state: State) -> State:
    return state._replace(
        parameters=state.last_parameters or state.parameters,
        mean_parameters=state.parameters if system.settings.train.average_steps > 1 else None,
        last_parameters=None,
        spin_hold=(state.spin_hold or SpinHold()) if system.holds_spin else None,
    )


def _at_rest(optimizer: Optimizer, state: State) -> State:
    if isinstance(optimizer, Kfac):
        state = state._replace(optimizer=optimizer.with_inverses(state.optimizer))
    if state.mean_parameters is None:
        return state
    return state._replace(
        parameters=state.mean_parameters, mean_parameters=None, last_parameters=state.parameters
    )


def train(job: Job, start: Snapshot) -> Snapshot:
    """Goes on from `start`'s step, saves as it goes, and returns what the last checkpoint holds."""
    done, steps = int(start.state.step), job.settings.train.steps
    chain = training_chain(job, start)
    recent: deque[float] = deque(maxlen=_RUNNING_STEPS)
    with (
        job.table("train", done) as table,
        Progress(job.journal, "train", steps, done=done, lines=100) as progress,
    ):
        for number, report in take_steps(job, chain, steps, save, table):
            if report.get("spin_squared") == ABSENT:
                report["spin_squared"] = math.nan
            table.append({"step": number} | {name: report[name] for name in _LOGGED if name in report})
            progress.count_faults(number, report)
            chain.note(watch=divergence.checked(job, chain.start.watch, number, report))
            if math.isfinite(report["energy"]):
                recent.append(report["energy"])
            running = fmean(recent or [math.nan])
            progress.update(number, f"energy {running:.5f} Ha  variance {report['variance']:.3g}")
            seconds_left = report["seconds"] * (steps - number)
            if number == done + _STEPS_BEFORE_FORECAST and seconds_left > DAY:
                job.journal.warn(long_run_warning(seconds_left))
    return save(job, chain)
