"""The half of a step that training and evaluation share: take local energies, and pool them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from qmc_mpi.ansatz.psi import Psi
from qmc_mpi.chunks import Tree
from qmc_mpi.hamiltonian.terms import Terms
from qmc_mpi.parallel.collectives import Collectives
from qmc_mpi.sampling.metropolis import Sweep
from qmc_mpi.steps.census import Census, are_valid, take_census
from qmc_mpi.steps.samples import Samples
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
    *,
    gathers: bool = True,
) -> Measurement:
    """Makes one collective call if it `gathers` the values. If not, each statistic of them makes its own."""
    psi, positions, ids = system.psi(state, inputs), moved.walkers.positions, system.walker_ids(collectives)
    keys = quadrature_keys(inputs, state.step, ids)
    values, terms, crowding = system.hamiltonian.listed_local(psi, positions, keys)
    energies = values.energy.astype(jnp.float64)
    own = [energies, *(rider(psi, positions, ids, state) for rider in riders)]
    finite = jnp.isfinite(energies)
    valid = are_valid(system, collectives, moved, finite)
    census = take_census(
        system, collectives, moved, inputs, finite, (valid, own) if gathers else (), crowding
    )
    if gathers:
        pooled = [Samples(gathered, census.values[0]) for gathered in census.values[1]]
    else:
        pooled = [Samples(here, valid, collectives) for here in own]
    (own_energies, everyone), *ridden = zip((Samples(here, valid) for here in own), pooled, strict=True)

    energy, samples = everyone.mean(), everyone.count()
    columns = {
        "energy": energy,
        "variance": everyone.mean((everyone.values - energy) ** 2),
        "acceptance": census.acceptance,
        "move_width": state.move_width,
        "samples": samples,
        "masked": system.n_walkers - samples,
        "max_age": census.max_age,
        **census.crowding,
    }
    return Measurement(psi, positions, keys, terms, own_energies, everyone, ridden, census, columns)
