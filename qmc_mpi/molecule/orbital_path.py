"""Hartree-Fock along a path, with orbitals that change smoothly from one geometry to the next.

Separate solutions differ in signs, in order and among degenerate orbitals, and their mean would be nothing.
The geometries have been turned onto one another already.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from qmc_mpi.molecule.bases import Basis
from qmc_mpi.molecule.hartree_fock import HartreeFock, solution_of
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.molecule.pyscf_bridge import bound_scf, followed, gaussian_orbitals, occupied

# An occupied orbital that overlaps less than this with the neighbour's has been exchanged for another.
_SAME_STATE = 0.5
# Hartree. A solution that follows its neighbour gives way only to one that is lower by more.
_NOTABLY_LOWER = 1e-4


class OrbitalPath(NamedTuple):
    solutions: list[HartreeFock]
    changes: list[int]  # the geometries after which the state changes


def outwards(first: int, count: int) -> Iterator[tuple[int, int]]:
    """Each geometry but the first, after the neighbour from which it is reached."""
    yield from ((number - 1, number) for number in range(first + 1, count))
    yield from ((number + 1, number) for number in reversed(range(first)))


def orthonormal(mole: Any, coefficients: np.ndarray) -> np.ndarray:
    """Over Löwdin's functions, in which two geometries' orbitals can be compared."""
    values, vectors = np.linalg.eigh(mole.intor("int1e_ovlp"))
    return (vectors * np.sqrt(values.clip(0))) @ vectors.T @ coefficients


def aligned(mole: Any, coefficients: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, float]:
    """Their mixtures that lie closest to the `orthonormal` target, and their least overlap."""
    left, overlaps, right = np.linalg.svd(orthonormal(mole, coefficients).T @ target, full_matrices=False)
    return coefficients @ left @ right, float(overlaps.min(initial=1))


def solve_along(geometries: Sequence[Molecule], method: str, basis: Basis) -> OrbitalPath:
    """It begins where the spins have parted most, since no solution with like spins leads there.

    Far apart, an atom's open shell may point anywhere. So a change of state counts only if the way out from
    the lowest geometry has it too.
    """
    found = [_solved(each, method, basis) for each in geometries]
    if len({tuple(chosen.items()) for *_, chosen in found}) > 1:
        widest = max(found, key=lambda each: each[0].mol.nao)[2]
        found = [_solved(each, method, widest) for each in geometries]
    path = _path_from(found, int(np.argmax([solver.spin_square()[0] for solver, *_ in found])))
    if not path.changes:
        return path
    other = _path_from(found, int(np.argmin([solver.e_tot for solver, *_ in found])))
    return min(path, other, key=lambda each: len(each.changes))


def _solved(molecule: Molecule, method: str, basis: Basis) -> tuple[Any, bool, dict[str, str]]:
    solver, stable, chosen = bound_scf(molecule, method, basis)
    # The reset drops its integrals, which a whole path's solvers have no room for.
    return solver.reset(), stable, chosen


def _path_from(found: Sequence[tuple[Any, bool, Any]], first: int) -> OrbitalPath:
    solvers, changes = [solver for solver, *_ in found], []
    orbitals: dict[int, Sequence[np.ndarray]] = {first: occupied(solvers[first])}
    for before, number in outwards(first, len(solvers)):
        targets = [orthonormal(solvers[before].mol, each) for each in orbitals[before]]
        led = followed(solvers[before], solvers[number]).reset()
        if led.converged and led.e_tot < solvers[number].e_tot + _NOTABLY_LOWER:
            solvers[number] = led
        orbitals[number], overlap = _closest(solvers[number], targets)
        if overlap < _SAME_STATE:
            changes.append(min(before, number))
    solutions = [
        solution_of(solver, found[number][1])._replace(
            orbitals=gaussian_orbitals(solver.mol, *orbitals[number])
        )
        for number, solver in enumerate(solvers)
    ]
    return OrbitalPath(solutions, sorted(changes))


def _closest(solver: Any, targets: Sequence[np.ndarray]) -> tuple[Sequence[np.ndarray], float]:
    """Each spin's orbitals, and their least overlap. A singlet's two spins may have changed places."""
    up, down = occupied(solver)
    choices = []
    for own in [(up, down), (down, up)] if up.shape == down.shape else [(up, down)]:
        turned, overlaps = zip(
            *(aligned(solver.mol, *x) for x in zip(own, targets, strict=True)), strict=True
        )
        choices.append((turned, min(overlaps)))
    return max(choices, key=lambda choice: choice[1])
