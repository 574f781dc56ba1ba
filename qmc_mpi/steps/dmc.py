"""One DMC step of one shard: move, gather, reweight, branch. It makes three collective calls."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi.ansatz.psi import Psi
from qmc_mpi.chunks import map_where
from qmc_mpi.hamiltonian.local_energy import LocalValues
from qmc_mpi.hamiltonian.t_moves import HopDraws, energies_and_stayers, t_moves
from qmc_mpi.molecule import Nuclei
from qmc_mpi.molecule.cell import Cell
from qmc_mpi.parallel.collectives import Collectives
from qmc_mpi.sampling.branching import copy_walkers, most_copies, plan_branching
from qmc_mpi.sampling.drift_diffusion import Proposal
from qmc_mpi.sampling.streams import Side, side_keys, walker_keys
from qmc_mpi.steps.system import Inputs, System, quadrature_keys

COLUMNS = (
    *("energy", "variance", "growth_energy", "acceptance", "effective_time_step", "weight_spread"),
    *("max_age", "stuck", "branched", "masked"),
)
# The cutoff on E - E_L is this times √(ΣZ²/τ). A sum over the electrons keeps the energy size-consistent
# (Zen and others, 2016), and their charges keep it in step with local energies, which grow as Z².
_CUTOFF = 0.2
# Past this many rejections in a row, a walker's acceptance grows by a tenth with each further one.
_PATIENCE = 50
_STUCK_AGE = 20
_STEPS_IN_REFERENCE = 1000
# Few walkers hop in one step, so a turn of their loop takes a share of the walkers, or a vector's worth.
_ONE_HOP_IN, _FEWEST_HOPS_AT_A_TIME = 16, 16


class DmcWalkers(NamedTuple):
    positions: Any  # (walker, N, 3)
    ages: Any  # (walker,), int32: rejections since the last accepted move
    values: LocalValues  # there, kept so that a step evaluates its proposals alone


class DmcState(NamedTuple):
    """The same on every shard, and in float64 but for the first and the last."""

    parameters: Any
    time_step: Any
    weights: Any  # (walker,), of all shards, with mean 1
    reference: Any  # hartree: the running energy, about which the cutoff is taken
    diffusion: Any  # (2,): the weighted squared lengths of all moves so far, as accepted and as proposed
    step: Any  # steps done, int32


class _Outcome(NamedTuple):
    """Of each walker's move: what all shards need to know."""

    old: jax.Array  # local energy
    new: jax.Array
    chance: jax.Array  # of acceptance
    length: jax.Array  # squared, of the proposal's random part
    ages: jax.Array
    masked: jax.Array  # the proposal had no finite energy


def first_state(parameters: Any, time_step: float, positions: np.ndarray) -> tuple[DmcState, DmcWalkers]:
    """The first step is a move of no length, which fills in the values: so the network is compiled once."""
    count, blank = len(positions), np.zeros(len(positions), positions.dtype)
    state = DmcState(
        parameters, np.float64(time_step), np.ones(count), np.float64(0), np.zeros(2), np.int32(0)
    )
    values = LocalValues(blank, blank, np.ones_like(positions), blank)
    return state, DmcWalkers(positions, np.zeros(count, np.int32), values)


def dmc_step(
    system: System,
    cusp_charges: tuple[float, ...],
    squared_charges: float,
    collectives: Collectives,
    state: DmcState,
    walkers: DmcWalkers,
    inputs: Inputs,
) -> tuple[DmcState, DmcWalkers, dict[str, Any]]:
    ids, count = system.walker_ids(collectives), system.n_walkers
    cusps = inputs.context.nuclei._replace(charges=jnp.asarray(cusp_charges, walkers.positions.dtype))
    walkers = _wrapped(cusps.cell, walkers) if cusps.cell else walkers
    walkers, own = _move(system, cusps, state, walkers, inputs, ids)
    outcome, wishes = collectives.gather((own, inputs.checkpoint_due[None]))
    state, columns = _reweight(state, jax.tree.map(lambda rows: rows[:count], outcome), squared_charges)

    # A last bit would break a tie between weights, and shards with different plans would copy nonsense.
    state = state._replace(weights=collectives.first(state.weights))
    (key,) = side_keys(walker_keys(inputs.key, state.step, jnp.zeros(1, jnp.int32)), Side.BRANCHING)
    plan = plan_branching(state.weights, jax.random.uniform(key, (most_copies(count),), jnp.float64))
    walkers = copy_walkers(collectives, plan, walkers, ids[0])
    report = columns | {"branched": (plan.sources < count).sum(), "checkpoint_due": wishes.any()}
    return state._replace(weights=plan.weights, step=state.step + 1), walkers, report


def _wrapped(cell: Cell, walkers: DmcWalkers) -> DmcWalkers:
    """Back into the cell. At a twist of a half that flips the sign, which must not pass for a node."""
    shifts = cell.simulation.nearest_points(walkers.positions, jnp)
    flips = jnp.sign(jnp.cos(shifts.sum(1) @ cell.wavevectors(np.zeros(3)).astype(shifts.dtype)))
    values = walkers.values._replace(sign=walkers.values.sign * flips)
    return DmcWalkers(walkers.positions - shifts, walkers.ages, values)


def _after_t_moves(system: System, psi: Psi, walkers: DmcWalkers, positions: jax.Array) -> DmcWalkers:
    """A hop to `positions` changes the drift, which a backward pass renews. The energy stays as it was."""
    with_gradient = jax.value_and_grad(lambda x: psi.amplitude(x)[::-1], has_aux=True)
    has_hopped = (positions != walkers.positions).any((1, 2))
    (log_abs, sign), gradient = map_where(
        lambda walker: with_gradient(positions[walker]),
        has_hopped,
        min(system.chunks.gradient, max(len(positions) // _ONE_HOP_IN, _FEWEST_HOPS_AT_A_TIME)),
    )
    hopped = DmcWalkers(positions, walkers.ages, LocalValues(sign, log_abs, gradient, walkers.values.energy))
    return _chosen(has_hopped & jnp.isfinite(gradient).all((1, 2)), hopped, walkers)


def _move(
    system: System, cusps: Nuclei, state: DmcState, walkers: DmcWalkers, inputs: Inputs, ids: jax.Array
) -> tuple[DmcWalkers, _Outcome]:
    is_first, (positions, ages, old) = state.step == 0, walkers
    for_move, for_acceptance = jax.vmap(jax.random.split, out_axes=1)(
        walker_keys(inputs.key, state.step, ids)
    )
    time_step = state.time_step.astype(positions.dtype)
    proposal_at = jax.vmap(partial(Proposal.at, cusps=cusps, time_step=time_step))
    there = proposal_at(positions, old.gradient)
    proposed, lengths = jax.vmap(Proposal.draw)(there, for_move)
    proposed = jnp.where(is_first, positions, proposed)

    psi, keys = system.psi(state, inputs), quadrature_keys(inputs, state.step, ids)
    # Noise in the energy would add to the time step's error.
    hamiltonian = replace(system.hamiltonian, is_thin=False)
    if tables := None if hamiltonian.is_local else hamiltonian.pseudopotentials:
        draws = HopDraws.of(
            keys, side_keys(walker_keys(inputs.key, state.step, ids), Side.T_MOVES), positions
        )
        pseudo, stayers = energies_and_stayers(
            tables, psi, proposed, draws, time_step, system.chunks.sampling
        )
        new, _ = hamiltonian.local_given(psi, proposed, pseudo)
    else:
        new, _ = hamiltonian.local(psi, proposed, keys)

    density = jax.vmap(Proposal.log_density)
    log_ratio = density(proposal_at(proposed, new.gradient), positions) - density(there, proposed)
    log_ratio += 2 * (new.log_abs - old.log_abs) + jnp.maximum(ages - _PATIENCE, 0) * np.log(1.1).item()
    is_finite = jnp.isfinite(new.energy)
    is_allowed = is_finite & (new.sign == old.sign) & ~jnp.isnan(log_ratio)
    chance = jnp.where(is_first, 1, jnp.where(is_allowed, jnp.exp(jnp.minimum(log_ratio, 0)), 0))
    accept = jax.vmap(partial(jax.random.uniform, dtype=chance.dtype))(for_acceptance) < chance

    moved = _chosen(accept, DmcWalkers(proposed, jnp.zeros_like(ages), new), walkers._replace(ages=ages + 1))
    if tables:
        # The energy's quadrature was taken at the proposal, and tells nothing about a walker that refused it.
        stayers &= accept[:, None]
        hopped = t_moves(tables, psi, moved.positions, draws, stayers, time_step, system.chunks.sampling)
        moved = _after_t_moves(system, psi, moved, hopped)
    return moved, _Outcome(
        old=jnp.where(is_first, new.energy, old.energy).astype(jnp.float64),
        new=jnp.where(is_finite | is_first, new.energy, old.energy).astype(jnp.float64),
        chance=chance.astype(jnp.float64),
        length=lengths.astype(jnp.float64),
        ages=moved.ages,
        # Where ψ is 0 there is a node, and no fault.
        masked=~is_finite & (is_first | (new.log_abs != -jnp.inf)),
    )


def _chosen(takes_first: jax.Array, first: DmcWalkers, second: DmcWalkers) -> DmcWalkers:
    return jax.tree.map(lambda a, b: jnp.where(takes_first, a.T, b.T).T, first, second)


def _reweight(state: DmcState, outcome: _Outcome, squared_charges: float) -> tuple[DmcState, dict[str, Any]]:
    """From gathered values alone, so every shard, on any shard count, computes the same."""
    old, new, chance = outcome[:3]
    is_first = state.step == 0
    lengths = jnp.where(is_first, 0, state.weights * outcome.length)
    diffusion = state.diffusion + jnp.stack([chance @ lengths, lengths.sum()])
    # Rejections slow the diffusion, and the weights keep pace with it.
    effective = state.time_step * jnp.where(is_first, 1, diffusion[0] / jnp.where(is_first, 1, diffusion[1]))
    reference = jnp.where(is_first, jnp.median(new), state.reference)
    cutoff = _CUTOFF * jnp.sqrt(squared_charges / state.time_step)
    before, after = (jnp.clip(reference - energies, -cutoff, cutoff) for energies in (old, new))
    weights = state.weights * jnp.exp(effective * (before + chance * (after - before) / 2))

    # Dividing by the mean weight is the population control. The growth energy records it, to be undone.
    growth = reference - jnp.log(weights.mean()) / jnp.maximum(effective, 1e-30)
    weights /= weights.mean()
    energy = (weights * (old + chance * (new - old))).mean()
    columns = {
        "energy": energy,
        "variance": (weights * (chance * (new - energy) ** 2 + (1 - chance) * (old - energy) ** 2)).mean(),
        "growth_energy": growth,
        "acceptance": (weights * chance).mean(),
        "effective_time_step": effective,
        "weight_spread": weights.std(),
        "max_age": outcome.ages.max(),
        "stuck": (weights * (outcome.ages > _STUCK_AGE)).mean(),
        "masked": outcome.masked.sum(),
    }
    reference += (growth - reference) / jnp.minimum(state.step + 1, _STEPS_IN_REFERENCE)
    return state._replace(weights=weights, reference=reference, diffusion=diffusion), columns
