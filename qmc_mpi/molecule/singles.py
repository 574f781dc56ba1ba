"""Configuration interaction with single excitations (CIS), and the orbitals that its lowest roots need."""

from typing import NamedTuple

import numpy as np
from pyscf import ao2mo, scf
from scipy.linalg import eigh

from qmc_mpi.errors import InputError
from qmc_mpi.molecule.diffuse_field import Field
from qmc_mpi.molecule.ranking import corrected_excitations
from qmc_mpi.molecule.roots import Expansion, with_whole_levels

# A few roots more than are needed get this weight, since correlation may bring them down.
_SPARE_ROOTS, _SPARE_WEIGHT = 3, 0.1
# Of the compact orbitals that correlate the electrons, and bring in doubly excited states.
_CORRELATING_WEIGHT = 0.01
# Roots beyond twice the wanted ones, which a better estimate may bring down.
_CANDIDATES = 10
# Its few dense matrices then take about 4 GB.
_MOST_EXCITATIONS = 10_000


class Singles(NamedTuple):
    """In the order of their `estimates` if there are any."""

    energies: np.ndarray  # (root,), hartree above Hartree-Fock
    estimates: np.ndarray | None  # likewise, from CIS(D)
    needed: int  # the roots before the spare ones
    # (root, spin, hole, particle). Holes are the full and the half-full orbitals, particles the half-full and
    # the empty ones. A closed shell has one spin, which stands for both.
    amplitudes: np.ndarray
    # Weighted sums over the roots, among the full orbitals and among the empty ones.
    hole_density: np.ndarray
    particle_density: np.ndarray

    @property
    def excitations(self) -> np.ndarray:
        """The best that are known, from the ground state's 0 up."""
        return np.append(0, self.energies if self.estimates is None else self.estimates)


def solve_singles(field: Field, count: int) -> Singles:
    """The matrix is diagonalised whole, since an iteration can miss all roots of one symmetry."""
    mole, deep, full, half_full, empty, _ = field
    holes, particles = np.hstack([full, half_full]), np.hstack([half_full, empty])
    h, p, n_open = holes.shape[1], particles.shape[1], half_full.shape[1]
    spins = 2 if n_open else 1
    if spins * h * p > _MOST_EXCITATIONS:
        raise InputError(
            f"the states' start would have {spins * h * p:,} single excitations, and can take "
            f"{_MOST_EXCITATIONS:,}. Choose a smaller pretrain.basis."
        )
    coulomb = ao2mo.general(mole, (holes, particles) * 2, compact=False).reshape(h, p, h, p)
    attraction = ao2mo.general(mole, (holes, holes, particles, particles), compact=False).reshape(h, h, p, p)
    densities = np.array([x @ x.T for x in (np.hstack([deep, holes]), np.hstack([deep, full]))])
    focks = scf.hf.get_hcore(mole) + scf.uhf.get_veff(mole, densities)

    matrix = np.kron(np.full((spins, spins), 2 / spins), coulomb.reshape(h * p, -1)).reshape(
        (spins, h * p) * 2
    )
    for spin, fock in enumerate(focks[:spins]):
        gaps = np.kron(np.eye(h), particles.T @ fock @ particles) - np.kron(holes.T @ fock @ holes, np.eye(p))
        matrix[spin, :, spin] += gaps - attraction.transpose(0, 2, 1, 3).reshape(h * p, -1)
    # An up spin cannot enter a half-full orbital, nor a down spin leave one.
    is_possible = np.ones((spins, h, p), bool)
    is_possible[0, :, :n_open] = is_possible[1:, h - n_open :] = False
    chosen = np.flatnonzero(is_possible)
    matrix = matrix.reshape(is_possible.size, -1)[np.ix_(chosen, chosen)]
    energies, vectors = eigh(matrix, subset_by_index=(0, min(2 * (count + _CANDIDATES), len(matrix)) - 1))
    energies = energies[: with_whole_levels(energies, 2 * count + _CANDIDATES)]
    amplitudes, estimates = np.zeros((len(energies), spins, h, p)), None
    amplitudes[:, is_possible] = vectors[:, : len(energies)].T
    if not n_open and not field.has_few_holes:
        estimates = corrected_excitations(field, focks[0], energies, amplitudes[:, 0])
    if estimates is not None:
        order = np.argsort(estimates)
        energies, estimates, amplitudes = energies[order], estimates[order], amplitudes[order]

    best = energies if estimates is None else estimates
    needed = with_whole_levels(best, count)
    kept = with_whole_levels(best, needed + max(_SPARE_ROOTS, count // 2))
    weights = np.repeat([1, _SPARE_WEIGHT, 0], [needed, kept - needed, len(best) - kept])
    of_holes = np.einsum("r,rsia,rsja->ij", weights, amplitudes, amplitudes)
    of_particles = np.einsum("r,rsia,rsib->ab", weights, amplitudes, amplitudes)[n_open:, n_open:]
    exchange = np.einsum("ij,iajb->ab", of_holes, coulomb)[n_open:, n_open:]
    of_particles += _CORRELATING_WEIGHT * exchange @ exchange / np.linalg.norm(exchange, 2) ** 2
    of_holes = of_holes[: h - n_open, : h - n_open]
    return Singles(energies, estimates, needed, amplitudes, of_holes, of_particles)


def closed_shell_roots(field: Field, singles: Singles, most: int) -> list[Expansion]:
    """Hartree-Fock and the needed roots, each as its leading pairs of a hole and a particle."""
    occupied = np.hstack([field.deep, field.full])
    filled = np.tile(np.arange(count := occupied.shape[1]), 2)
    found = [Expansion(occupied, np.ones(1), filled[None])]
    for (amplitudes,) in singles.amplitudes[: singles.needed]:
        holes, weights, particles = np.linalg.svd(amplitudes, full_matrices=False)
        pairs = min(max(most // 2, 1), len(weights))
        picks = np.tile(filled, (pairs, 2, 1))
        for pair, spin in np.ndindex(pairs, 2):
            picks[pair, spin, spin * count + field.deep.shape[1] + pair] = count + pair
        orbitals = np.hstack([field.deep, field.full @ holes, field.empty @ particles.T])
        found.append(
            Expansion(orbitals, np.repeat(weights[:pairs], 2) / 2**0.5, picks.reshape(2 * pairs, -1))
        )
    return found
