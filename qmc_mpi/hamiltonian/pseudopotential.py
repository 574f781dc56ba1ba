"""The pseudopotentials' share of the local energy, in hartree."""

from collections.abc import Callable
from functools import partial
from operator import eq
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi.ansatz.psi import Psi
from qmc_mpi.chunks import apply_in_chunks, map_where
from qmc_mpi.hamiltonian.pseudo_hamiltonian import directions_and_drifts
from qmc_mpi.hamiltonian.radial import Radial
from qmc_mpi.molecule import Nuclei
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.molecule.pseudopotential import ANGULAR, LOCAL

# Hartree. An electron-atom pair is skipped where Σ_l (2l + 1) |V_l(r)| is below this.
TOLERANCE = 1e-6
_GOLDEN = (1 + 5**0.5) / 2
# The icosahedron's vertices, with equal weights: exact through degree 5.
POINTS = np.array(
    [np.roll([0, a, b * _GOLDEN], turn) for turn in range(3) for a in (1, -1) for b in (1, -1)]
) / np.hypot(1, _GOLDEN)

# The thin rules, by the number of channels. Each is exact for ψ's harmonics up to two above the last channel.
_THIN_RULES = {
    1: np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]) / 3**0.5,
    2: np.vstack([np.eye(3), -np.eye(3)]),
}
# Hartree. A thin quadrature takes a weaker pair only by chance, and weighs it up to make good the others.
_CERTAIN_STRENGTH = 0.05
# Each batch reads all the orbitals' coefficients, which for fewer points takes longer than the products.
_FEWEST_UPDATED_POINTS = 64


class Sphere(NamedTuple):
    """One electron, moved to each quadrature point on its sphere round one atom."""

    points: jax.Array  # (point, 3)
    potentials: jax.Array  # (channel,): V_l(r)
    projectors: jax.Array  # (channel, point)
    ratios: jax.Array  # (point,): ψ there over ψ here, with its sign

    @property
    def energy(self) -> jax.Array:
        return self.potentials @ self.projectors @ self.ratios


class Pseudopotentials:
    """A molecule's tables. They are constants of a compiled step; the nuclei's positions are not."""

    def __init__(self, molecule: Molecule) -> None:
        self._local, self._angular = (Radial(molecule, partial(eq, x)) for x in (LOCAL, ANGULAR))
        self._semilocal = Radial(molecule, lambda channel: channel >= 0)
        self.is_local = not len(self._semilocal.atoms)

    def local_energy(self, nuclei: Nuclei, electrons: jax.Array) -> jax.Array:
        """Of one walker."""
        return self._local(self._local.distances(nuclei, electrons)).sum()

    def local_energies(self, nuclei: Nuclei, positions: jax.Array) -> jax.Array:
        return jax.vmap(self.local_energy, (None, 0))(nuclei, positions)

    def kinetic_terms(self, nuclei: Nuclei, electrons: jax.Array) -> tuple[jax.Array, ...]:
        """What `jets.track` takes besides the positions: nothing, unless there is a pseudo-Hamiltonian."""
        return directions_and_drifts(self._angular, nuclei, electrons) if len(self._angular.atoms) else ()

    def near(self, nuclei: Nuclei, electrons: jax.Array) -> jax.Array:
        """(N, 3) -> (N, atom with non-local channels): the pairs that are not skipped."""
        return self._strengths(nuclei, electrons) >= TOLERANCE

    def _strengths(self, nuclei: Nuclei, electrons: jax.Array) -> jax.Array:
        sizes = jnp.abs(self._semilocal(self._semilocal.distances(nuclei, electrons)))
        return (sizes * (2 * jnp.arange(self._semilocal.channels) + 1)).sum(-1)

    def sphere(self, psi: Psi, electrons: jax.Array, grid: jax.Array, electron: Any, row: Any) -> Sphere:
        """Of one walker, and one pair of those that `near` lists."""
        rule = self._quadrature(psi.context.nuclei, electrons[electron], grid, row)
        return Sphere(*rule, psi.ratios(electrons, electron, rule[0]))

    def _quadrature(
        self, nuclei: Nuclei, place: jax.Array, grid: jax.Array, row: Any
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """All of a `Sphere` but its ratios."""
        centre = self._semilocal.centre(nuclei, place, row)
        vector = place - centre
        distance = jnp.linalg.norm(vector)
        return (
            centre + distance * grid,
            self._semilocal(distance, row),
            projectors(grid @ vector / distance, self._semilocal.channels),
        )

    def over_pairs(
        self,
        term: Callable[[jax.Array, jax.Array, Any, Any], jax.Array],
        nuclei: Nuclei,
        positions: jax.Array,
        grids: jax.Array,
        chunk: int,
    ) -> jax.Array:
        """By walker, the sum of `term(electrons, grid, electron, row)` over its near pairs.

        `chunk` is how many values of ψ to take at a time.
        """
        near = jax.vmap(self.near, (None, 0))(nuclei, positions)

        def of_pair(walker: jax.Array, electron: jax.Array, row: jax.Array) -> jax.Array:
            return term(jnp.asarray(positions)[walker], grids[walker], electron, row)

        return map_where(of_pair, near, pairs_at_a_time(chunk)).sum((1, 2))

    def energies(self, psi: Psi, positions: jax.Array, grids: jax.Array, chunk: int) -> jax.Array:
        """Positions (walker, N, 3) and each walker's `random_grid` -> (walker,)."""
        nuclei = psi.context.nuclei
        local = self.local_energies(nuclei, positions)
        if self.is_local:
            return local
        return local + self.over_pairs(
            lambda *pair: self.sphere(psi, *pair).energy, nuclei, positions, grids, chunk
        )

    def thin_energies(self, psi: Psi, positions: jax.Array, keys: jax.Array, chunk: int) -> jax.Array:
        """As `energies` on average, from fewer pairs and fewer points."""
        nuclei = psi.context.nuclei
        local = self.local_energies(nuclei, positions)
        if self.is_local:
            return local
        grids, weights = jax.vmap(partial(self._thin_draw, nuclei))(keys, positions)

        def of_pair(walker: jax.Array, electron: jax.Array, row: jax.Array) -> jax.Array:
            return self.sphere(psi, jnp.asarray(positions)[walker], grids[walker], electron, row).energy

        pairs = map_where(of_pair, weights > 0, pairs_at_a_time(chunk, grids.shape[1]))
        return local + (weights * pairs).sum((1, 2))

    def updated_energies(
        self, psi: Psi, positions: jax.Array, keys: jax.Array, chunk: int, *, is_thin: bool
    ) -> tuple[jax.Array, jax.Array]:
        """As `thin_energies` or `energies`, by low-rank updates. Also the room that each walker needed."""
        nuclei, mover = psi.context.nuclei, psi.mover("ratios")

        def full_draw(key: jax.Array, electrons: jax.Array) -> tuple[jax.Array, jax.Array]:
            return random_grid(key, electrons.dtype), self.near(nuclei, electrons).astype(electrons.dtype)

        def of_walkers(some: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            grids, weights = jax.vmap(partial(self._thin_draw, nuclei) if is_thin else full_draw)(*some)
            walkers = jax.vmap(lambda electrons: mover.start(mover.arrivals(electrons)))(some[1])

            def of_pair(
                walker: jax.Array, electron: jax.Array, row: jax.Array
            ) -> tuple[jax.Array, jax.Array]:
                held, moved = mover.one_of(walkers, walker), electron.astype(jnp.int32)[None]
                rule = self._quadrature(nuclei, held.electrons[electron], grids[walker], row)

                def at(point: jax.Array) -> tuple[jax.Array, jax.Array]:
                    trial = mover.trial(held, moved, mover.arrivals(point[None], moved))
                    return trial.ratio, trial.crowding

                ratios, crowding = jax.vmap(at)(rule[0])
                return Sphere(*rule, ratios).energy, crowding.max()

            together = pairs_at_a_time(max(chunk, _FEWEST_UPDATED_POINTS), grids.shape[1])
            pairs, crowding = map_where(of_pair, weights > 0, together)
            return (weights * pairs).sum((1, 2)), jnp.maximum(crowding.max((1, 2)), walkers.crowding)

        energies, crowding = apply_in_chunks(of_walkers, (keys, positions), chunk)
        return self.local_energies(nuclei, positions) + energies, crowding

    def _thin_draw(self, nuclei: Nuclei, key: jax.Array, electrons: jax.Array) -> tuple[jax.Array, jax.Array]:
        """One walker's grid, and the weights (N, atom) of its pairs."""
        for_grid, for_pairs = jax.random.split(key)
        strengths = self._strengths(nuclei, electrons)
        chances = jnp.minimum(strengths / _CERTAIN_STRENGTH, 1)
        is_taken = (jax.random.uniform(for_pairs, chances.shape, chances.dtype) < chances) & (
            strengths >= TOLERANCE
        )
        rule = _THIN_RULES.get(self._semilocal.channels, POINTS)
        return random_grid(for_grid, electrons.dtype, rule), jnp.where(is_taken, 1 / chances, 0)


def pseudopotentials_of(molecule: Molecule) -> Pseudopotentials | None:
    return Pseudopotentials(molecule) if molecule.pseudopotentials else None


def pairs_at_a_time(chunk: int, points: int = len(POINTS)) -> int:
    # A power of two fills whole vectors.
    return 1 << (chunk // points).bit_length()


def random_grid(key: jax.Array, dtype: np.dtype, rule: np.ndarray = POINTS) -> jax.Array:
    """The points (point, 3), turned uniformly at random, which makes the rule unbiased at any degree."""
    quaternion = jax.random.normal(key, (4,), dtype)
    scalar, axis = jnp.split(quaternion / jnp.linalg.norm(quaternion), [1])
    points = rule.astype(dtype)
    return points + 2 * jnp.cross(axis, jnp.cross(axis, points) + scalar * points)


def random_grids(keys: jax.Array, dtype: np.dtype) -> jax.Array:
    """(walker, point, 3)."""
    return jax.vmap(lambda key: random_grid(key, dtype))(keys)


def projectors(cosines: jax.Array, channels: int) -> jax.Array:
    """(point,) -> (channel, point): the weight times (2l + 1) P_l."""
    legendre = [jnp.ones_like(cosines), cosines]
    for ell in range(2, channels):
        legendre.append(((2 * ell - 1) * cosines * legendre[-1] - (ell - 1) * legendre[-2]) / ell)
    return jnp.stack([(2 * ell + 1) / len(cosines) * legendre[ell] for ell in range(channels)])
