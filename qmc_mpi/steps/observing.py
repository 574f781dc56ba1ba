"""What an evaluation step measures besides the energy. Each name in its report is OBSERVABLE/PART."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from qmc_mpi.chunks import map_in_chunks
from qmc_mpi.hamiltonian import LocalValues, local_values
from qmc_mpi.hamiltonian.forces import local_slopes, warped_slope
from qmc_mpi.hamiltonian.potential import coulomb_terms
from qmc_mpi.molecule import Nuclei
from qmc_mpi.parallel.collectives import Collectives
from qmc_mpi.steps.measurement import ABSENT, Measurement
from qmc_mpi.steps.system import Inputs, State, System

# The parts whose last axis is x, y and z, along the network's axes.
VECTORS = ("dipole/electrons", "forces/slope", "forces/weight", "density/positions")


def observe(
    system: System, collectives: Collectives, state: State, inputs: Inputs, found: Measurement
) -> dict[str, jax.Array]:
    """Means over the walkers, in one sum; and for the density their positions, in one gather."""
    asked, positions = system.settings.evaluate.observables, found.walkers.positions
    local: dict[str, dict[str, Any]] = {}
    if "dipole" in asked:
        local["dipole"] = {"electrons": positions.sum(1)}
    if "energy_terms" in asked:
        attraction, repulsion, _ = jax.vmap(partial(coulomb_terms, inputs.nuclei))(positions)
        local["energy_terms"] = {
            "electron_nucleus": attraction,
            "electron_electron": repulsion,
            "pseudopotential": jnp.zeros_like(attraction) + found.pseudo,
        }
    if "forces" in asked:
        local["forces"] = _force_parts(system, state, inputs, found, system.walker_ids(collectives))

    sums = {name: _valid_sums(parts, found.own.valid) for name, parts in local.items()}
    report = {
        f"{name}/{part}": total if part == "samples" else total / jnp.maximum(totals["samples"], 1)
        for name, totals in (collectives.sum(sums) if sums else {}).items()
        for part, total in totals.items()
    }
    if "density" in asked:
        counted = jnp.where(found.own.valid[:, None, None], positions, ABSENT)
        report["density/positions"] = collectives.gather(counted)[: system.n_walkers]
    return report


def _valid_sums(parts: dict[str, jax.Array], valid: jax.Array) -> dict[str, jax.Array]:
    for values in parts.values():
        valid &= jnp.isfinite(values).reshape(len(valid), -1).all(1)
    sums = {
        name: jnp.where(valid, values.astype(jnp.float64).T, 0).sum(-1).T for name, values in parts.items()
    }
    return sums | {"samples": valid.sum(dtype=jnp.float64)}


def _force_parts(
    system: System, state: State, inputs: Inputs, found: Measurement, walker_ids: jax.Array
) -> dict[str, jax.Array]:
    """By walker: dE/dR with this step's mean for E, and the factor of E in it."""
    amplitude, tables = system.amplitude(state.parameters), system.pseudopotentials
    positions = found.walkers.positions

    def values(nuclei: Nuclei, electrons: jax.Array) -> LocalValues:
        own = local_values(partial(amplitude, nuclei), nuclei, electrons, system.settings.run.laplacian)
        return own._replace(energy=own.energy + tables.local_energy(nuclei, electrons)) if tables else own

    of_walker = partial(local_slopes, values, lambda *moved: amplitude(*moved).log_abs, inputs.nuclei)
    # A backward pass holds every layer's jets at once.
    slopes, log_weights, fading = map_in_chunks(of_walker, positions, max(1, system.chunks.energy // 4))
    if tables and not tables.is_local:

        def of_pair(electrons: jax.Array, *pair: Any) -> jax.Array:
            return warped_slope(
                lambda *moved: tables.sphere(amplitude, *moved, *pair).energy, inputs.nuclei, electrons
            )

        grids = system.grids(state, inputs, walker_ids)
        slopes += tables.over_pairs(of_pair, inputs.nuclei, positions, grids, system.chunks.gradient)
    fading, excess = fading[:, None, None], (found.own.energies - found.columns["energy"])[:, None, None]
    return {"slope": fading * (slopes + 2 * excess * log_weights), "weight": fading * 2 * log_weights}
