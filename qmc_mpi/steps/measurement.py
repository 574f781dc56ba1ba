"""The half of a step that training and evaluation share: take local energies, and pool them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from qmc_mpi.ansatz.psi import Psi
from qmc_mpi.chunks import Tree
from qmc_mpi.hamiltonian.terms import Terms
from qmc_mpi.steps.census import Census, are_valid, census_entry, census_of
from qmc_mpi.steps.groups import Group
from qmc_mpi.steps.samples import Samples
from qmc_mpi.steps.system import State, System, quadrature_keys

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
    imaginary: tuple[Samples, Samples] | None = None  # those parts of the energies, if ψ is complex


def local_half(group: Group, riders: Sequence[Rider], *, gathers: bool = True) -> tuple[Tree, Tree]:
    """Unless the step `gathers` the values, each statistic of them makes a collective call of its own."""
    system, collectives, state, moved, inputs = group
    psi, positions, ids = group.psi, moved.walkers.positions, system.walker_ids(collectives)
    values, terms, crowding = system.hamiltonian.listed_local(
        psi, positions, quadrature_keys(inputs, state.step, ids)
    )
    energies = values.energy.astype(jnp.float64)
    own = [energies, *(rider(psi, positions, ids, state) for rider in riders)]
    finite = jnp.isfinite(energies)
    if values.imaginary is not None:
        own.append(values.imaginary.astype(jnp.float64))
        finite &= jnp.isfinite(values.imaginary)
    valid = are_valid(system, collectives, moved, finite)
    kept, sent = census_entry(
        system, collectives, moved, inputs, finite, (valid, own) if gathers else (), crowding
    )
    return (kept, terms, valid, own), sent


def gathered_energies(system: System, gathered: Tree) -> Samples:
    """Of all walkers, from what one group's `local_half` gave to the gather."""
    (valid, (energies, *_)), _ = gathered
    return Samples(energies[: system.n_walkers], valid[: system.n_walkers])


def measurement_of(group: Group, local: Tree, gathered: Tree) -> Measurement:
    (system, collectives, state, moved, inputs), (kept, terms, valid, own) = group, local
    keys = quadrature_keys(inputs, state.step, system.walker_ids(collectives))
    census = census_of(system, collectives, moved, kept, gathered)
    if census.values:
        pooled = [Samples(values, census.values[0]) for values in census.values[1]]
    else:
        pooled = [Samples(here, valid, collectives) for here in own]
    (own_energies, everyone), *ridden = zip((Samples(here, valid) for here in own), pooled, strict=True)
    imaginary = ridden.pop() if system.is_complex else None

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
    if imaginary:
        # An eigenstate's energy is real, so this part's square measures the error too.
        columns["variance"] += imaginary[1].mean(imaginary[1].values ** 2)
    return Measurement(
        group.psi,
        moved.walkers.positions,
        keys,
        terms,
        own_energies,
        everyone,
        ridden,
        census,
        columns,
        imaginary,
    )
