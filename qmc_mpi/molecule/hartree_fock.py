"""The Hartree-Fock solution that pretraining starts from, as plain arrays."""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from qmc_mpi.errors import InputError
from qmc_mpi.molecule.bases import Basis, described
from qmc_mpi.molecule.free_electrons import plane_waves
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.molecule.restriction import MOST_RESTRICTION_COST


class HartreeFock(NamedTuple):
    energy: float  # hartree
    spin_squared: float
    highest_orbital_energy: float  # of the occupied ones, hartree
    converged: bool
    stable: bool  # False if UHF's instabilities did not come to an end
    populations: np.ndarray  # (spin, atom): Mulliken's electron counts, up first
    orbitals: Any  # GaussianOrbitals, or in a cell BlochOrbitals


def solve_hartree_fock(
    molecule: Molecule, method: str, basis: Basis, *, prefers_restricted: bool = False
) -> tuple[HartreeFock, str]:
    """The solution, and the basis that it is in.

    If it `prefers_restricted`, it is RHF or ROHF wherever that lies little above UHF.
    """
    if molecule.cell:
        return _in_a_cell(molecule, method, basis)
    pyscf_bridge = _bridge()
    solver, stable, chosen = pyscf_bridge.bound_scf(molecule, method, basis)
    if prefers_restricted:
        restricted = pyscf_bridge.restricted_like(solver)
        if restricted.converged and restricted.e_tot - solver.e_tot <= MOST_RESTRICTION_COST:
            solver = restricted
    return solution_of(solver, stable), described(chosen)


def _in_a_cell(molecule: Molecule, method: str, basis: Basis) -> tuple[HartreeFock, str]:
    """A singlet is restricted unless UHF is asked for. The stability is not tested."""
    assert molecule.cell is not None
    if molecule.is_gas:
        energy, orbitals = plane_waves(molecule.cell, molecule.n_up, molecule.n_down)
        spin, highest, converged, name = (molecule.multiplicity**2 - 1) / 4, 0.0, True, "plane waves"
    else:
        check_has_pyscf()
        from qmc_mpi.molecule.bands import solve_bands

        is_restricted = molecule.multiplicity == 1 and method != "uhf"
        energy, spin, highest, converged, orbitals, name = solve_bands(
            molecule, basis, is_restricted=is_restricted
        )
    return HartreeFock(energy, spin, highest, converged, True, np.zeros((2, 0)), orbitals), name


def solution_of(solver: Any, stable: bool) -> HartreeFock:
    pyscf_bridge = _bridge()
    return HartreeFock(
        energy=float(solver.e_tot),
        spin_squared=max(float(solver.spin_square()[0]), 0.0),
        highest_orbital_energy=pyscf_bridge.highest_occupied_energy(solver),
        converged=bool(solver.converged),
        stable=stable,
        populations=pyscf_bridge.spin_populations(solver),
        orbitals=pyscf_bridge.gaussian_orbitals(solver.mol, *pyscf_bridge.occupied(solver)),
    )


def restriction_cost(molecule: Molecule, basis: Basis) -> float:
    """Hartree: how far RHF or ROHF lies above UHF."""
    pyscf_bridge = _bridge()
    unrestricted, *_ = pyscf_bridge.bound_scf(molecule, "uhf", basis)
    return float(pyscf_bridge.restricted_like(unrestricted).e_tot - unrestricted.e_tot)


def check_has_pyscf() -> None:
    _bridge()


def _bridge() -> ModuleType:
    """PySCF is slow to import and absent from some GPU machines, so only the rank that needs it loads it."""
    try:
        from qmc_mpi.molecule import pyscf_bridge
    except ImportError as error:
        raise InputError(
            f"Hartree-Fock needs PySCF ({error}). Install it, or train FermiNet with pretrain.steps=0."
        ) from None
    return pyscf_bridge
