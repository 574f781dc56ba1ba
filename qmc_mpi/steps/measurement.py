"""The half of a step that training and evaluation share: move, take local energies, gather them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from qmc_mpi.estimators.local_energies import valid_mean
from qmc_mpi.parallel.collectives import Collectives
from qmc_mpi.sampling.metropolis import Sweep
from qmc_mpi.sampling.walkers import Walkers
from qmc_mpi.steps.census import take_census
from qmc_mpi.steps.system import Inputs, State, System

# The order in the CSV logs; a compiled step returns its report sorted by name.
COLUMNS = ("energy", "variance", "acceptance", "move_width", "samples", "masked", "max_age")
# What a step reports in place of a value that it lacks. A NaN would stop a job under run.debug.
ABSENT = jnp.inf


class Samples(NamedTuple):
    energies: jax.Array  # (walker,), hartree, float64
    valid: jax.Array  # (walker,): not padding, and with finite log|ψ| and energy


class Measurement(NamedTuple):
    walkers: Walkers  # this shard's
    own: Samples  # this shard's
    everyone: Samples
    valid_position: jax.Array  # (N, 3), of one valid walker, the same on all shards
    checkpoint_due: jax.Array
    columns: dict[str, jax.Array]  # for the CSV log
    healed: Any = None  # `walkers`, with the non-finite and the stuck replaced
    replaced: Any = 0  # how many those are, over all shards
    pseudo: Any = 0  # the pseudopotentials' part of this shard's energies
    spins: Any = None  # if asked for, local values of S²: this shard's, and everyone's


def measure(
    system: System,
    collectives: Collectives,
    state: State,
    walkers: Walkers | Sweep,
    inputs: Inputs,
    *,
    with_spin: bool | jax.Array = False,
) -> Measurement:
    """Makes one collective call. If `with_spin` is an array that is false, the values of S² are zeros."""
    moved = system.move(collectives, system.network_log_abs(state, inputs), state, walkers, inputs)
    positions, ids = moved.walkers.positions, system.walker_ids(collectives)
    pseudo = system.pseudo_energies(state, inputs, positions, ids)
    energies = (system.coulomb_energies(state, inputs, positions) + pseudo).astype(jnp.float64)

    def spins_squared() -> jax.Array:
        return system.spins_squared(state, inputs, positions, ids).astype(jnp.float64)

    if isinstance(with_spin, bool):
        spins = spins_squared() if with_spin else None
    else:
        spins = jax.lax.cond(with_spin, spins_squared, lambda: jnp.zeros_like(energies))
    valid, census = take_census(system, collectives, moved, inputs, jnp.isfinite(energies), (energies, spins))
    everyone = Samples(census.values[0], census.valid)

    energy = valid_mean(*everyone)
    columns = {
        "energy": energy,
        "variance": valid_mean((everyone.energies - energy) ** 2, everyone.valid),
        "acceptance": census.acceptance,
        "move_width": state.move_width,
        "samples": everyone.valid.sum(),
        "masked": system.n_walkers - everyone.valid.sum(),
        "max_age": census.max_age,
    }
    if spins is not None:
        mean = valid_mean(census.values[1], census.valid & jnp.isfinite(census.values[1]))
        columns["spin_squared"] = jnp.where(with_spin, mean, ABSENT)
    return Measurement(
        walkers=moved.walkers,
        own=Samples(energies, valid),
        everyone=everyone,
        valid_position=census.valid_position,
        checkpoint_due=census.checkpoint_due,
        columns=columns,
        healed=census.healed,
        replaced=census.replaced,
        pseudo=pseudo,
        spins=(spins, census.values[1]),
    )
