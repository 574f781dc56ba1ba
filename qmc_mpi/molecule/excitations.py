"""A start with double excitations: restricted orbitals, and CISD among MP2's leading natural orbitals."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pyscf import ci, lib, mp
from scipy.linalg import null_space
from threadpoolctl import threadpool_limits

from qmc_mpi.molecule.bases import Basis, for_correlation
from qmc_mpi.molecule.gaussians import GaussianOrbitals
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.molecule.orbital_path import aligned, orthonormal, outwards
from qmc_mpi.molecule.pyscf_bridge import bound_scf, followed, gaussian_orbitals, restricted_like


class Excitations(NamedTuple):
    # (PySCF's function, orbital): the full orbitals, the half-full, and some empty ones.
    coefficients: np.ndarray
    orbitals: GaussianOrbitals  # the same, all as `up`
    amplitudes: np.ndarray  # as `ansatz.doubles` takes them
    energy: float  # of CISD in these orbitals, hartree


def solve_excitations(molecule: Molecule, method: str, basis: Basis, virtuals: int) -> Excitations:
    """A small basis gives fewer empty orbitals than `virtuals`."""
    field, *_ = bound_scf(molecule, method, for_correlation(molecule, basis))
    return _excitations(molecule, field, virtuals)


def excitations_along(
    geometries: Sequence[Molecule], method: str, basis: Basis, virtuals: int
) -> list[Excitations]:
    """The middle geometry's orbitals, carried outwards, so that all amplitudes mean the same."""
    middle = len(geometries) // 2
    field, _, chosen = bound_scf(geometries[middle], method, for_correlation(geometries[middle], basis))
    fields, found = {middle: field}, {middle: _excitations(geometries[middle], field, virtuals)}
    for before, number in outwards(middle, len(geometries)):
        fields[number] = followed(fields[before], bound_scf(geometries[number], method, chosen)[0])
        target = orthonormal(fields[before].mol, found[before].coefficients)
        found[number] = _excitations(geometries[number], fields[number], virtuals, target)
    return [found[number] for number in sorted(found)]


def _excitations(
    molecule: Molecule, field: Any, virtuals: int, target: np.ndarray | None = None
) -> Excitations:
    n_up, kept = molecule.n_up, min(molecule.n_up + virtuals, field.mol.nao)
    with lib.with_omp_threads(1), threadpool_limits(1):
        field = restricted_like(field)
        orbitals, energy = field.mo_coeff, field.e_tot
        amplitudes = np.zeros((n_up, kept - molecule.n_down) * 2)
        if target is not None:
            orbitals = _following(field, target, molecule)
        if molecule.n_electrons > 1 and kept > n_up:
            if target is None:
                orbitals = np.hstack([orbitals[:, :n_up], _natural_virtuals(field, n_up)])
            amplitudes, energy = _doubles(field, orbitals, kept)
    orbitals = orbitals[:, :kept]
    return Excitations(orbitals, gaussian_orbitals(field.mol, orbitals, orbitals[:, :0]), amplitudes, energy)


def _following(field: Any, target: np.ndarray, molecule: Molecule) -> np.ndarray:
    """All its orbitals, of which the leading ones lie as the target's do."""
    own, wanted = (np.split(x, [molecule.n_down, molecule.n_up], 1) for x in (field.mo_coeff, target))
    leading = np.hstack([aligned(field.mol, *each)[0] for each in zip(own, wanted, strict=True)])
    return np.hstack([leading, field.mo_coeff @ null_space(leading.T @ field.get_ovlp() @ field.mo_coeff)])


def _doubles(field: Any, orbitals: np.ndarray, kept: int) -> tuple[np.ndarray, float]:
    frozen = list(range(kept, orbitals.shape[1]))
    if field.mol.spin:
        solver = ci.UCISD(field.to_uhf(), frozen, (orbitals, orbitals)).run()
    else:
        solver = ci.RCISD(field, frozen, orbitals).run()
    leading, singles, doubles = solver.cisdvec_to_amplitudes(solver.ci)
    amplitudes = _spin_free(singles[1], *doubles) if field.mol.spin else doubles.transpose(0, 2, 1, 3)
    return amplitudes / leading, float(solver.e_tot)


def _natural_virtuals(field: Any, n_up: int) -> np.ndarray:
    """The fullest first."""
    density = np.asarray(mp.MP2(field.to_uhf() if field.mol.spin else field).run().make_rdm1())
    density = density.sum(0) if field.mol.spin else density
    return field.mo_coeff[:, n_up:] @ np.linalg.eigh(-density[n_up:, n_up:])[1]


def _spin_free(down_singles: np.ndarray, up: np.ndarray, mixed: np.ndarray, down: np.ndarray) -> np.ndarray:
    """From PySCF's (i, j, a, b) of each pair of spins. Unlike spins settle all that they can reach."""
    n_up, n_down, _, targets = mixed.shape
    half_full, (found, is_reached) = n_up - n_down, np.zeros((2, *(n_up, targets) * 2))
    found[:, half_full:, :n_down], is_reached[:, half_full:, :n_down] = mixed.transpose(0, 2, 1, 3), 1
    found = (found + found.transpose(2, 3, 0, 1)) / np.maximum(
        is_reached + is_reached.transpose(2, 3, 0, 1), 1
    )
    # Only up spins can leave two half-full orbitals, and only down spins can enter two.
    found[n_down:, half_full:, n_down:, half_full:] = up[n_down:, n_down:].transpose(0, 2, 1, 3) / 2
    found[:n_down, :half_full, :n_down, :half_full] = (
        down[:, :, :half_full, :half_full].transpose(0, 2, 1, 3) / 2
    )
    # Those excitations also move a lone up spin. A partner that stays in place gives both spins their due.
    found[n_down, 0, :n_down] = found[:n_down, :, n_down, 0] = down_singles
    return found
