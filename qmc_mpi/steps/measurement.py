"""The half of a step that training and evaluation share: take local energies, and gather them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from qmc_mpi.ansatz.psi import Psi
from qmc_mpi.chunks import Tree
from qmc_mpi.hamiltonian.terms import Terms
from qmc_mpi.parallel.collectives import Collectives
from qmc_mpi.sampling.metropolis import Sweep
from qmc_mpi.steps.census import Census, take_census
from qmc_mpi.steps.objective import Samples, valid_mean
from qmc_mpi.steps.system import Inputs, State, System, quadrature_keys

# The order in the CSV logs; a compiled step returns its report sorted by name.
COLUMNS = ("energy", "variance", "acceptance", "move_width", "samples", "masked", "max_age")

# (psi, positions, global walker indices, state) -> values by walker, which travel with the energies
Rider = Callable[[Psi, jax.Array, jax.Array, State], Tree]


class Measurement(NamedTuple):
    psi: Psi
    positions: jax.Array  # (walker, N, 3), this shard's
    keys: jax.Array  # of their quadratures
    terms: Terms  # of their potential energies
    own: Samples  # their local energies, hartree, float64
    everyone: Samples
    riders: list[tuple[Samples, Samples]]  # for each, this shard's values and everyone's
    census: Census
    columns: dict[str, jax.Array]  # for the CSV log


def measure(
    system: System,
    collectives: Collectives,
    state: State,
    moved: Sweep,
    inputs: Inputs,
    riders: Sequence[Rider],
) -> Measurement:
    """Makes one collective call."""
    psi, positions, ids = system.psi(state, inputs), moved.walkers.positions, system.walker_ids(collectives)
    keys = quadrature_keys(inputs, state.step, ids)
    values, terms = system.hamiltonian.local(psi, positions, keys)
    energies = values.energy.astype(jnp.float64)
    own = [energies, *(rider(psi, positions, ids, state) for rider in riders)]
    valid, census = take_census(system, collectives, moved, inputs, jnp.isfinite(energies), own)
    (own_energies, everyone), *ridden = (
        (Samples(here, valid), Samples(gathered, census.valid))
        for here, gathered in zip(own, census.values, strict=True)
    )

    energy = valid_mean(*everyone)
    columns = {
        "energy": energy,
        "variance": valid_mean((everyone.values - energy) ** 2, everyone.valid),
        "acceptance": census.acceptance,
        "move_width": state.move_width,
        "samples": everyone.valid.sum(),
        "masked": system.n_walkers - everyone.valid.sum(),
        "max_age": census.max_age,
    }
    return Measurement(psi, positions, keys, terms, own_energies, everyone, ridden, census, columns)
