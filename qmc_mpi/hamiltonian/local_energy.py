"""The local energy Hψ/ψ in hartree, and its slopes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from qmc_mpi import jets
from qmc_mpi.ansatz.psi import Context, Psi
from qmc_mpi.chunks import ChunkSizes, map_in_chunks
from qmc_mpi.hamiltonian.forces import Slopes, local_slopes, warped_slope
from qmc_mpi.hamiltonian.periodic import periodic_coulomb
from qmc_mpi.hamiltonian.pseudopotential import Pseudopotentials, random_grids
from qmc_mpi.hamiltonian.terms import Terms, coulomb, loop_laplacian

# One walker's terms, at positions (N, 3).
Potential = Callable[[Context, jax.Array], Terms]


class LocalValues(NamedTuple):
    sign: Any
    log_abs: Any
    gradient: Any  # (N, 3), of log|ψ|; under a pseudo-Hamiltonian, along its directions and not the axes
    energy: Any
    imaginary: Any = None  # that part of the energy, if ψ is complex


def coulomb_potential(context: Context, electrons: jax.Array) -> Terms:
    return (periodic_coulomb if context.nuclei.cell else coulomb)(electrons, context.nuclei)


@dataclass(frozen=True)
class Hamiltonian:
    """It takes a shard's walkers together, since a pseudopotential batches its pairs across them.

    Positions are (walker, N, 3). `keys` turn each walker's quadrature, if there is one.
    """

    chunks: ChunkSizes
    laplacian: str = "forward"
    pseudopotentials: Pseudopotentials | None = None
    potential: Potential = coulomb_potential
    is_thin: bool = False  # the quadrature of the energy; that of the forces never is

    @property
    def is_local(self) -> bool:
        return self.pseudopotentials is None or self.pseudopotentials.is_local

    def local(self, psi: Psi, positions: jax.Array, keys: jax.Array) -> tuple[LocalValues, Terms]:
        """By walker: the energy with all else that its one pass gives, and the potential's terms."""
        tables, pseudo = self.pseudopotentials, None
        if tables and self.is_thin:
            pseudo = tables.thin_energies(psi, positions, keys, self.chunks.sampling)
        elif tables:
            pseudo = tables.energies(
                psi, positions, random_grids(keys, positions.dtype), self.chunks.sampling
            )
        return self.local_given(psi, positions, pseudo)

    def listed_local(
        self, psi: Psi, positions: jax.Array, keys: jax.Array
    ) -> tuple[LocalValues, Terms, dict[str, jax.Array]]:
        """As `local`, through the network's lists if it has any, and with each walker's crowding of them."""
        if psi.listed is None:
            return *self.local(psi, positions, keys), {}
        crowding = {"pairs": map_in_chunks(psi.listed.crowding, positions, self.chunks.updates)}
        tables, pseudo = self.pseudopotentials, None
        if tables and tables.is_local:
            pseudo = tables.local_energies(psi.context.nuclei, positions)
        elif tables:
            pseudo, crowding["ratios"] = tables.updated_energies(
                psi, positions, keys, self.chunks.updates, is_thin=self.is_thin
            )
        quick = replace(self, chunks=replace(self.chunks, energy=self.chunks.listed_energy))
        return *quick.local_given(psi.with_lists(), positions, pseudo), crowding

    def local_given(self, psi: Psi, positions: jax.Array, pseudo: Any) -> tuple[LocalValues, Terms]:
        """Likewise, if the pseudopotentials' energies (walker,) are known."""

        def of_walker(each: tuple[jax.Array, Any]) -> tuple[LocalValues, Terms]:
            return self._of_walker(psi, each[0], lambda _: each[1])

        return map_in_chunks(of_walker, (positions, pseudo), self.chunks.energy)

    def slopes(self, psi: Psi, positions: jax.Array, keys: jax.Array) -> Slopes:
        """By walker, what the forces are made of."""
        tables = self.pseudopotentials

        def energy(moved: Psi, electrons: jax.Array) -> jax.Array:
            found, _ = self._of_walker(
                moved, electrons, lambda x: x.local_energy(moved.context.nuclei, electrons)
            )
            return found.energy

        # A backward pass holds every layer's jets at once.
        found = map_in_chunks(partial(local_slopes, energy, psi), positions, max(1, self.chunks.energy // 4))
        if tables is None or tables.is_local:
            return found

        # The loop over near pairs has no backward pass, so each pair is differentiated inside it.
        def of_pair(electrons: jax.Array, *pair: Any) -> jax.Array:
            return warped_slope(lambda *moved: tables.sphere(*moved, *pair).energy, psi, electrons)

        grids = random_grids(keys, positions.dtype)
        pairs = tables.over_pairs(of_pair, psi.context.nuclei, positions, grids, self.chunks.gradient)
        return found._replace(energy=found.energy + pairs)

    def _of_walker(
        self, psi: Psi, electrons: jax.Array, of_tables: Callable[[Pseudopotentials], jax.Array]
    ) -> tuple[LocalValues, Terms]:
        """The one place where the energy is summed. `of_tables` gives the pseudopotentials' share."""
        sign: Any
        jet: Any
        tables = self.pseudopotentials
        kinetic = tables.kinetic_terms(psi.context.nuclei, electrons) if tables else ()
        if self.laplacian == "forward":
            sign, jet = psi.amplitude(jets.track(electrons, *kinetic))
            log_abs, gradient, trace = jet.value, jet.gradient, jet.laplacian
        else:
            sign, log_abs = psi.amplitude(electrons)
            gradient, trace = loop_laplacian(lambda moved: psi.amplitude(moved).log_abs, electrons, *kinetic)
        terms = self.potential(psi.context, electrons)
        energy = -0.5 * (trace + gradient @ gradient) + reduce(add, terms.values())
        if tables:
            pseudo = of_tables(tables)
            energy, terms = energy + pseudo, terms | {"pseudopotential": pseudo.real}
        found = LocalValues(jets.value_of(sign), log_abs, gradient.reshape(electrons.shape), energy)
        if jnp.iscomplexobj(found.sign):
            # The gradient and the Laplacian of the phase.
            twisting, bending = ((x / found.sign).imag for x in (sign.gradient, sign.laplacian))
            energy += twisting @ twisting / 2 - 1j * (bending / 2 + twisting @ gradient)
            found = found._replace(energy=energy.real, imaginary=energy.imag)
        return found, terms
