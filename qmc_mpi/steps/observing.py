"""What an evaluation step measures besides the energy. Each name in its report is OBSERVABLE/PART."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp

from qmc_mpi.ansatz.psi import Psi
from qmc_mpi.chunks import Tree, map_in_chunks
from qmc_mpi.hamiltonian.warp import warped
from qmc_mpi.parallel.collectives import Collectives
from qmc_mpi.steps.measurement import Measurement
from qmc_mpi.steps.objective import ABSENT
from qmc_mpi.steps.periodic_observables import density_waves, pair_counts
from qmc_mpi.steps.system import System

# The parts whose last axis is x, y and z, along the network's axes.
VECTORS = ("dipole/electrons", "forces/slope", "forces/weight", "density/positions", "pool/positions")
# Among a context's constants: the `Context.place` of each of evaluate.neighbours, along a leading axis.
NEIGHBOURS = "neighbours"


# Its parts by name, each with a value for every walker of this shard.
Observable = Callable[[System, Measurement], dict[str, jax.Array]]


def of_one_walker(part: str, function: Callable[[Psi, jax.Array], jax.Array]) -> Observable:
    return lambda system, found: {
        part: map_in_chunks(partial(function, found.psi), found.positions, system.chunks.sampling)
    }


def _force_parts(system: System, found: Measurement) -> dict[str, jax.Array]:
    """dE/dR with this step's mean for E, and the factor of E in it."""
    slopes, log_weights, fading = system.hamiltonian.slopes(found.psi, found.positions, found.keys)
    fading, excess = fading[:, None, None], (found.own.values - found.columns["energy"])[:, None, None]
    return {"slope": fading * (slopes + 2 * excess * log_weights), "weight": fading * 2 * log_weights}


def _neighbour_parts(system: System, found: Measurement) -> dict[str, jax.Array]:
    """Those of `estimators.differences`, each (walker, neighbour)."""
    psi, chunk = found.psi, system.chunks.sampling
    log_abs = map_in_chunks(psi.log_abs, found.positions, chunk)

    def at(place: Tree) -> dict[str, jax.Array]:
        other = psi.within(psi.context.moved_to(place))
        carry = partial(warped, psi.context.nuclei.positions, other.context.nuclei.positions)
        positions, log_jacobians = jax.vmap(carry)(found.positions)
        there, _ = system.hamiltonian.local(other, positions, found.keys)
        share = jax.nn.sigmoid(log_jacobians + 2 * (there.log_abs - log_abs))
        return {"share": share, "kept": (1 - share) * found.own.values, "lent": share * there.energy}

    return jax.tree.map(jnp.transpose, jax.lax.map(at, psi.context.constants[NEIGHBOURS]))


_BUILT_IN: dict[str, Observable] = {
    "dipole": of_one_walker("electrons", lambda _, electrons: electrons.sum(0)),
    "energy_terms": lambda _, found: found.terms,
    "forces": _force_parts,
    "structure_factor": of_one_walker("waves", density_waves),
    "pair_correlation": of_one_walker("counts", pair_counts),
}


def observe(system: System, collectives: Collectives, found: Measurement) -> dict[str, jax.Array]:
    """Means over the walkers, in one sum; and for the density their positions, in one gather."""
    asked = system.settings.evaluate.observables
    observables: dict[str, Observable] = {name: x for name, x in _BUILT_IN.items() if name in asked}
    observables |= {f"own/{name}": of_one_walker("value", x) for name, x in system.own_observables.items()}
    if NEIGHBOURS in found.psi.context.constants:
        observables["neighbours"] = _neighbour_parts
    local = {name: observable(system, found) for name, observable in observables.items()}
    sums = {name: _valid_sums(parts, found.own.valid) for name, parts in local.items()}
    report = {
        f"{name}/{part}": total if part == "samples" else total / jnp.maximum(totals["samples"], 1)
        for name, totals in (collectives.sum(sums) if sums else {}).items()
        for part, total in totals.items()
    }
    if "density" in asked:
        counted = jnp.where(found.own.valid[:, None, None], found.positions, ABSENT)
        report["density/positions"] = collectives.gather(counted)[: system.n_walkers]
    return report


def _valid_sums(parts: dict[str, jax.Array], valid: jax.Array) -> dict[str, jax.Array]:
    for values in parts.values():
        valid &= jnp.isfinite(values).reshape(len(valid), -1).all(1)
    sums = {
        name: jnp.where(valid, values.astype(jnp.float64).T, 0).sum(-1).T for name, values in parts.items()
    }
    return sums | {"samples": valid.sum(dtype=jnp.float64)}
