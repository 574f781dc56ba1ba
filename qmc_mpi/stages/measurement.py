"""The half of a step that training and evaluation share: move, take local energies, gather them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from qmc_mpi.estimators.local_energies import valid_mean
from qmc_mpi.parallel.collectives import Collectives
from qmc_mpi.sampling.walkers import Walkers
from qmc_mpi.stages.system import Inputs, State, System

# The order in the CSV logs; a compiled step returns its report sorted by name.
COLUMNS = ("energy", "variance", "acceptance", "move_width", "samples", "masked", "max_age")


class Samples(NamedTuple):
    energies: jax.Array  # (walker,), hartree, float64
    valid: jax.Array  # (walker,): not padding, and with finite log|ψ| and energy


class Measurement(NamedTuple):
    walkers: Walkers  # this shard's
    own: Samples  # this shard's
    everyone: Samples
    valid_position: jax.Array  # (N, 3), of the first valid walker of all
    checkpoint_due: jax.Array
    columns: dict[str, jax.Array]  # for the CSV log


def measure(
    system: System, collectives: Collectives, state: State, walkers: Walkers, inputs: Inputs
) -> Measurement:
    """Makes one collective call."""
    moved = system.move(collectives, system.network_log_abs(state, inputs), state, walkers, inputs)
    positions = moved.walkers.positions
    energies = system.local_energies(state, inputs, positions).astype(jnp.float64)
    is_real = system.walker_ids(collectives) < system.n_walkers
    own = Samples(energies, is_real & jnp.isfinite(energies) & jnp.isfinite(moved.log_abs))

    by_walker = (own, moved.accepted, moved.walkers.ages)
    by_shard = (own.valid.any(), positions[own.valid.argmax()], inputs.checkpoint_due)
    by_walker, by_shard = collectives.gather((by_walker, jax.tree.map(lambda value: value[None], by_shard)))
    everyone, accepted, ages = jax.tree.map(lambda values: values[: system.n_walkers], by_walker)
    has_valid, valid_positions, checkpoint_wishes = by_shard

    energy = valid_mean(*everyone)
    columns = {
        "energy": energy,
        "variance": valid_mean((everyone.energies - energy) ** 2, everyone.valid),
        "acceptance": system.acceptance(accepted.sum()),
        "move_width": state.move_width,
        "samples": everyone.valid.sum(),
        "masked": system.n_walkers - everyone.valid.sum(),
        "max_age": ages.max(),
    }
    return Measurement(
        moved.walkers, own, everyone, valid_positions[has_valid.argmax()], checkpoint_wishes.any(), columns
    )
