"""Restricted Hartree-Fock in a basis that holds Rydberg orbitals, and the energy that ionizes it."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from pyscf import gto, mp

from qmc_mpi.molecule.bases import Basis
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.molecule.pyscf_bridge import (
    basis_shells,
    chosen_bases,
    highest_occupied_energy,
    mole_in,
    restricted_like,
    run_scf,
    solved,
)

# 1/bohr²: s, p and d shells are added, each with a third of the last exponent, until one lies below these.
# Many atoms' shells add up to a wider one, and would only be linearly dependent.
_WIDEST_OF_FEW, _WIDEST_OF_MANY, _FEW_ATOMS = (0.012, 0.012, 0.03), (0.08, 0.08, 1.0), 2
_LEAST_OVERLAP = 1e-7
# Hartree below the highest occupied orbital. No low state has a hole deeper than this.
_DEEPEST_HOLE, _MOST_HOLES = 1.0, 16
_MOST_ELECTRONS_FOR_MP2 = 24


class Field(NamedTuple):
    """Orthonormal orbitals (function, orbital), which together span the basis."""

    mole: Any
    deep: np.ndarray  # full, and never excited
    full: np.ndarray
    half_full: np.ndarray
    empty: np.ndarray
    ionization: float  # hartree

    @property
    def has_few_holes(self) -> bool:
        """A small CI then holds nearly all the correlation that an excitation changes."""
        return self.full.shape[1] + self.half_full.shape[1] <= 2


def diffuse_field(molecule: Molecule, basis: Basis) -> Field:
    chosen = chosen_bases(molecule, basis, diffuse=True)
    unrestricted, _ = run_scf(molecule, "uhf", chosen)
    field, shells = restricted_like(unrestricted), {x: basis_shells(name, x) for x, name in chosen.items()}
    carriers = molecule.diffuse_atoms
    widest = _WIDEST_OF_FEW if len(carriers) <= _FEW_ATOMS else _WIDEST_OF_MANY
    for symbol in {molecule.symbols[atom] for atom in carriers}:
        if (basis if isinstance(basis, str) else basis.get(symbol, "auto")) == "auto":
            shells[symbol] = _widened(shells[symbol], widest)
    mole = mole_in(molecule, shells)

    weights, vectors = np.linalg.eigh(mole.intor("int1e_ovlp"))
    span = vectors[:, weights > _LEAST_OVERLAP] / np.sqrt(weights[weights > _LEAST_OVERLAP])
    n_up, n_down = molecule.n_up, molecule.n_down
    occupied = span.T @ gto.intor_cross("int1e_ovlp", mole, field.mol) @ field.mo_coeff[:, :n_up]
    orbitals = span @ np.linalg.qr(occupied, mode="complete")[0]
    is_deep = field.mo_energy[:n_down] < highest_occupied_energy(unrestricted) - _DEEPEST_HOLE
    deep = max(min(int(is_deep.sum()), n_up - 1), n_down - _MOST_HOLES)
    ionization = _ionization(molecule, unrestricted, has_full_orbitals=deep < n_down)
    core, full, half_full, empty = np.split(orbitals, [deep, n_down, n_up], 1)
    return Field(mole, core, full, half_full, empty, ionization)


def _widened(shells: list[Any], widest: tuple[float, ...]) -> list[Any]:
    added = []
    for ell, limit in enumerate(widest):
        last = min((row[0] for shell in shells if shell[0] == ell for row in shell[1:]), default=0.9)
        while last > limit:
            added.append([ell, [last := last / 3, 1.0]])
    return sorted([*shells, *added], key=lambda shell: shell[0])


def _ionization(molecule: Molecule, unrestricted: Any, *, has_full_orbitals: bool) -> float:
    """From MP2 on both. Koopmans' value, which a large molecule takes, is 1.3 eV too high in water."""
    if not 1 < molecule.n_electrons <= _MOST_ELECTRONS_FOR_MP2:
        return -highest_occupied_energy(unrestricted)

    def correlated(field: Any) -> float:
        return float(field.e_tot + (mp.UMP2(field).run().e_corr if field.mol.nelectron > 1 else 0))

    changes = [1] * has_full_orbitals + [-1] * (molecule.multiplicity > 1)
    ions = (
        replace(molecule, charge=molecule.charge + 1, multiplicity=molecule.multiplicity + x) for x in changes
    )
    fields = (solved(mole_in(ion, unrestricted.mol._basis), is_restricted=False) for ion in ions)
    return min(map(correlated, fields)) - correlated(unrestricted)
