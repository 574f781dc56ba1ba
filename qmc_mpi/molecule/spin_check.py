"""Asks for the multiplicity where Hartree-Fock doubts the one that was assumed."""

from dataclasses import replace
from typing import Any

import numpy as np

from qmc_mpi.errors import InputError
from qmc_mpi.molecule.bases import Basis
from qmc_mpi.molecule.ground_terms import ground_term
from qmc_mpi.molecule.molecule import Molecule

# Hartree. Far fragments have the same energy however their spins couple, and a smaller gain is that tie.
_SMALLEST_GAIN = 1e-3
# No symmetry axis lies along it, so the centres of orbitals on different atoms differ along it.
_GENERAL_DIRECTION = np.array([0.27, 0.53, 0.80])


def check_assumed_multiplicity(molecule: Molecule, basis: Basis) -> None:
    """Raises InputError if the next multiplicity lies lower. A measured ground term needs no calculation.

    Both states are unrestricted, since a restricted singlet lies far above the triplet at any stretched bond.
    """
    term = ground_term(molecule.symbols, molecule.coordinates, molecule.charge)
    if not molecule.n_down or (term.is_known and term.multiplicity == molecule.multiplicity):
        return
    from qmc_mpi.molecule import pyscf_bridge

    higher = replace(molecule, multiplicity=molecule.multiplicity + 2)
    try:
        low, _ = pyscf_bridge.run_scf(molecule, "uhf", basis)
    except InputError as error:
        raise InputError(
            f"{error} It serves to check the assumed multiplicity, unless molecule.multiplicity is set."
        ) from None
    if low.mol.nao < higher.n_up:
        return
    high, _ = pyscf_bridge.run_scf(higher, "uhf", basis)
    gain = low.e_tot - high.e_tot
    if gain > _SMALLEST_GAIN:
        gain = min(gain, _energy_with_a_spin_turned(low, *pyscf_bridge.occupied(high)) - high.e_tot)
    if gain > _SMALLEST_GAIN:
        raise InputError(
            f"no multiplicity is given for {molecule.formula}, and Hartree-Fock puts {higher.multiplicity} "
            f"below {molecule.multiplicity}, by {1000 * gain:.0f} mHa. It favours high spin, so it cannot "
            "settle this. Set molecule.multiplicity to the 2S+1 that you want, such as "
            f"{higher.multiplicity} or {molecule.multiplicity}."
        )


def _energy_with_a_spin_turned(solver: Any, up: np.ndarray, down: np.ndarray) -> float:
    """Of `solver`'s state, started from the higher state's orbitals, each (basis function, orbital).

    At a broken bond, the usual start can end in a solution that pairs electrons which belong apart.
    """
    overlap = solver.get_ovlp()
    _, _, by_pairing = np.linalg.svd(down.T @ overlap @ up)
    unpaired = up @ by_pairing[down.shape[1] :].T
    position = np.tensordot(_GENERAL_DIRECTION, solver.mol.intor("int1e_r"), 1)
    localised = unpaired @ np.linalg.eigh(unpaired.T @ position @ unpaired)[1]
    starts = [
        np.array([up @ up.T - np.outer(turned, turned), down @ down.T + np.outer(turned, turned)])
        for turned in localised.T
    ]
    energies = [solver.energy_tot(start) for start in starts]
    return float(min(*energies, solver.kernel(dm0=starts[np.argmin(energies)])))
