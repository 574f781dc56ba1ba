"""Starts for several states: all configurations of the orbitals that CIS finds important.

That keeps CIS's Rydberg states, adds the doubly excited ones, and makes the spin of open shells pure.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from pyscf import fci, lib, mcscf, scf
from scipy.linalg import block_diag, eigh
from threadpoolctl import threadpool_limits

from qmc_mpi.errors import InputError
from qmc_mpi.molecule.active_space import checked_size, leading_determinants
from qmc_mpi.molecule.bases import Basis
from qmc_mpi.molecule.diffuse_field import Field, diffuse_field
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.molecule.pyscf_bridge import gaussian_orbitals
from qmc_mpi.molecule.roots import Expansion, Roots, levels, with_whole_levels
from qmc_mpi.molecule.singles import Singles, closed_shell_roots, solve_singles

# The matrix is diagonalised whole, in a few seconds.
_MOST_DETERMINANTS, _MOST_ORBITALS = 3200, 32
_LEAST_HOLE = 0.02
# Of a CIS root's weight, within the active orbitals.
_LEAST_HELD = 0.75
# Of a root's weight within those of CIS. One with less is doubly excited.
_LEAST_SINGLE = 0.3
_CANDIDATES = 10
# Hartree: how far the gap between two roots may be off, with few holes, with CIS(D), and otherwise.
_TIGHT_MARGIN, _CORRECTED_MARGIN, _WIDE_MARGIN = 0.006, 0.011, 0.05
# Of x², y² and z², in an operator that turns degenerate states and orbitals to lie along the axes.
_ANISOTROPY = (1.0, 2.3, 4.9)


class _Space(NamedTuple):
    mole: Any
    orbitals: np.ndarray  # (function, orbital): the core, then the active ones, and then the rest
    core: int
    blocks: tuple[int, int, int]  # of the active orbitals: the full, the half-full and the empty

    @property
    def n_active(self) -> int:
        return sum(self.blocks)

    @property
    def electrons(self) -> tuple[int, int]:
        return self.blocks[0] + self.blocks[1], self.blocks[0]

    @property
    def active(self) -> np.ndarray:
        return self.orbitals[:, self.core : self.core + self.n_active]


def solve_lowest_states(
    molecule: Molecule,
    basis: Basis,
    count: int,
    most: int,
    *,
    relaxes: bool = False,
    size: tuple[int, int] | None = None,
) -> tuple[Roots, str]:
    """At least `count` roots of at most `most` determinants, and the method's name.

    If it `relaxes` the orbitals, it is state-averaged CASSCF. `size` is its electrons and orbitals.
    """
    with lib.with_omp_threads(1), threadpool_limits(1):
        field = diffuse_field(molecule, basis)
        if not field.empty.size:
            raise InputError("pretrain.basis has no empty orbital for an excited state. Leave it out.")
        singles = solve_singles(field, count - 1)
        space, held = _active_space(field, singles, size and checked_size(size, molecule, field.mole.nao))
        if held >= _LEAST_HELD or size:
            energies, vectors, order = _ranked(space, field, singles, count)
            if relaxes:
                space = _relaxed(space, vectors[: order.max() + 1])
                energies, vectors, order = _ranked(space, field, singles, count)
            found = [_expansion(space, vector, vectors[0], most) for vector in vectors[order]]
            name = "State-averaged CASSCF" if relaxes else "CI in the natural orbitals of CIS"
            name += f" ({sum(space.electrons)} electron(s) in {space.n_active} orbitals)"
        elif molecule.multiplicity == 1 and not relaxes and most > 1:
            found, energies, name = closed_shell_roots(field, singles, most), singles.excitations, "CIS"
        else:
            raise InputError(
                f"{count} states of this molecule need more active orbitals than their start can take. "
                "Lower states.count."
            )
    if len(found) < count:
        raise InputError(
            f"the start has only {len(found)} states of this multiplicity. Lower states.count, or take a "
            "larger pretrain.basis or pretrain.active_space."
        )
    found = [each.compact() for each in found]
    pool = np.hstack([each.orbitals for each in found])
    margin = _TIGHT_MARGIN if field.has_few_holes else _WIDE_MARGIN
    if singles.estimates is not None:
        margin, name = _CORRECTED_MARGIN, f"{name}, ranked by CIS(D)"
    orbitals = gaussian_orbitals(field.mole, pool, pool[:, :0])
    return Roots.of(orbitals, found, energies, field.ionization, margin), name


def _ranked(
    space: _Space, field: Field, singles: Singles, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The best excitation energies, sorted; the CI's vectors in its own order; and those that are needed."""
    energies, vectors = _diagonalised(space, count)
    energies = energies - energies[0]
    if singles.estimates is not None:
        within = space.active.T @ space.mole.intor("int1e_ovlp")
        of_cis = within @ field.full @ singles.amplitudes[:, 0] @ (within @ field.empty).T
        shape = space.n_active, space.electrons
        for root, vector in enumerate(vectors[1:], 1):
            weights = np.tensordot(of_cis, fci.direct_spin1.trans_rdm1(vector, vectors[0], *shape)) ** 2 / 2
            if weights.sum() > _LEAST_SINGLE:
                energies[root] = np.average(singles.estimates, weights=weights)
    order = np.argsort(energies, kind="stable")
    return energies[order], vectors, order[: with_whole_levels(energies[order], count)]


def _active_space(field: Field, singles: Singles, size: tuple[int, int] | None) -> tuple[_Space, float]:
    """Also the least share of a needed CIS root that it holds. `size` counts core and active orbitals."""
    (of_holes, holes), (of_particles, particles) = map(
        np.linalg.eigh, (-singles.hole_density, -singles.particle_density)
    )
    n_open, n_full = field.half_full.shape[1], field.full.shape[1]
    if size:
        n_holes = field.deep.shape[1] + n_full - size[0]
        n_particles = size[1] - n_holes - n_open
        if n_holes > n_full or not _fits(n_holes, n_open, n_particles):
            raise InputError(
                "pretrain.active_space is too large for several states, or reaches into the core. Lower it, "
                "or leave it out."
            )
    else:
        n_holes, n_particles = _most_that_fit(-of_holes[-of_holes > _LEAST_HOLE], n_open, -of_particles)
    within = (
        block_diag(holes[:, :n_holes], np.eye(n_open)).T
        @ singles.amplitudes[: singles.needed]
        @ block_diag(np.eye(n_open), particles[:, :n_particles])
    )
    orbitals = np.hstack([field.deep, field.full @ holes[:, ::-1], field.half_full, field.empty @ particles])
    core = field.deep.shape[1] + n_full - n_holes
    return _Space(field.mole, orbitals, core, (n_holes, n_open, n_particles)), (within**2).sum(
        (1, 2, 3)
    ).min()


def _fits(n_holes: int, n_open: int, n_particles: int) -> bool:
    count = n_holes + n_open + n_particles
    determinants = math.comb(count, n_holes + n_open) * math.comb(count, n_holes)
    return count <= _MOST_ORBITALS and determinants <= _MOST_DETERMINANTS


def _most_that_fit(of_holes: np.ndarray, n_open: int, of_particles: np.ndarray) -> tuple[int, int]:
    """The orbitals come in by their weights. Equal ones come together, which keeps the symmetry."""
    offers = [
        (weights[end - 1], kind, end)
        for kind, weights in enumerate((of_holes, of_particles))
        for end in range(1, len(weights) + 1)
        if end == len(weights) or weights[end] < 0.999 * weights[end - 1]
    ]
    taken = (0, 0)
    for _, kind, end in sorted(offers, reverse=True):
        more = (taken[0], end) if kind else (end, taken[1])
        taken = more if _fits(more[0], n_open, more[1]) else taken
    return taken


def _diagonalised(space: _Space, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The lowest roots of the molecule's spin, with some to spare: energies, and (root, determinant)."""
    shape = space.n_active, space.electrons
    solver = mcscf.CASCI(scf.RHF(space.mole), *shape)
    one_body, two_body = solver.get_h1eff(space.orbitals)[0], solver.get_h2eff(space.orbitals)
    places, matrix = fci.direct_spin1.pspace(one_body, two_body, *shape, np=_MOST_DETERMINANTS)
    # Most of the low roots have higher spins.
    energies, found = eigh(matrix, subset_by_index=(0, min(8 * count + 40, len(matrix)) - 1))
    vectors = found.T[:, np.argsort(places)]
    if space.electrons[1]:
        spin = space.blocks[1] / 2
        applied = np.array([fci.spin_op.contract_ss(vector, *shape).ravel() for vector in vectors])
        excess = vectors @ applied.T - spin * (spin + 1) * np.eye(len(vectors))
        energies, turn = eigh(np.diag(energies) + excess)
        is_pure = np.diag(turn.T @ excess @ turn) < 0.01
        energies, vectors = energies[is_pure], turn.T[is_pure] @ vectors
    kept = with_whole_levels(energies, count + _CANDIDATES)
    energies, vectors, anisotropy = energies[:kept], vectors[:kept], _anisotropy(space)
    for level in np.unique(numbers := levels(energies)):
        own = vectors[numbers == level]
        between = [[(fci.direct_spin1.trans_rdm1(a, b, *shape) * anisotropy).sum() for a in own] for b in own]
        vectors[numbers == level] = eigh(np.array(between))[1].T @ own
    return energies, vectors


def _anisotropy(space: _Space) -> np.ndarray:
    with space.mole.with_common_origin(space.mole.atom_coords().mean(0)):
        squares = space.mole.intor("int1e_rr")[::4]
    matrix = space.active.T @ np.tensordot(_ANISOTROPY, squares, 1) @ space.active
    return matrix / np.abs(matrix).max()


def _relaxed(space: _Space, vectors: np.ndarray) -> _Space:
    solver = mcscf.CASSCF(scf.RHF(space.mole), space.n_active, space.electrons)
    solver.chkfile, spin = None, space.blocks[1] / 2
    solver.fix_spin_(ss=spin * (spin + 1)).state_average_([1 / len(vectors)] * len(vectors))
    shape = [math.comb(space.n_active, each) for each in space.electrons]
    solver.kernel(space.orbitals, [vector.reshape(shape) for vector in vectors])
    return space._replace(orbitals=solver.mo_coeff)


def _expansion(space: _Space, vector: np.ndarray, lowest: np.ndarray, most: int) -> Expansion:
    """In the root's natural orbitals. Holes and particles do not mix, or two determinants would be four."""
    shape = space.n_active, space.electrons
    density = fci.direct_spin1.make_rdm1(vector, *shape) - 1e-4 * _anisotropy(space)
    transition, turn = fci.direct_spin1.trans_rdm1(vector, lowest, *shape), np.zeros((space.n_active,) * 2)
    for block in np.split(np.arange(space.n_active), np.cumsum(space.blocks[:2])):
        # Among particles of equal weight, each is to go with one of the holes that are chosen already.
        partners = (turn * np.linspace(0.1, 0.2, space.n_active)).T @ transition
        own = np.ix_(block, block)
        turn[own] = np.linalg.eigh(-(density + partners.T @ partners)[own])[1]
    vector = fci.addons.transform_ci_for_orbital_rotation(vector, *shape, turn)
    orbitals = np.hstack([space.orbitals[:, : space.core], space.active @ turn])
    return Expansion(orbitals, *leading_determinants(vector, space.core, *shape, most))
