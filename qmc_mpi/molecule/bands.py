"""Hartree-Fock for a crystal, by PySCF: on the primitive cell, at the wavevectors of the simulation's."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from pyscf import lib
from pyscf.pbc import gto, scf, tools
from threadpoolctl import threadpool_limits

from qmc_mpi.errors import InputError
from qmc_mpi.molecule.bases import Basis, described
from qmc_mpi.molecule.bloch_orbitals import BlochOrbitals
from qmc_mpi.molecule.cell import Cell
from qmc_mpi.molecule.ewald import Ewald
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.molecule.pyscf_bridge import basis_shells, chosen_bases, gaussian_orbitals

# 1/bohr². In a crystal, wider Gaussians on neighbouring atoms are nearly the same function.
_LEAST_EXPONENT = 0.1
# The usual ones for cc-pVDZ lack lithium.
_FITTING_BASIS = "def2-universal-jkfit"


class Bands(NamedTuple):
    energy: float  # hartree, of the simulation cell
    spin_squared: float
    highest_orbital_energy: float
    converged: bool
    orbitals: BlochOrbitals
    basis: str


def solve_bands(molecule: Molecule, basis: Basis, *, is_restricted: bool) -> Bands:
    cell, chosen = molecule.cell, chosen_bases(molecule, basis, diffuse=False)
    assert cell is not None
    waves, counts = cell.zone_waves(), (molecule.n_up, molecule.n_down)
    # PySCF warns of its own spin, which does not count the copies of the cell.
    with lib.with_omp_threads(1), threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        primitive = _primitive(molecule, cell, chosen)
        if primitive.nao * cell.copies < molecule.n_up:
            raise InputError(f"pretrain.basis={described(chosen)} has too few orbitals. Choose a larger one.")
        solver = (scf.KRHF if is_restricted else scf.KUHF)(primitive, cell.wavevectors(waves), exxdiv="ewald")
        solver = solver.density_fit(auxbasis=_FITTING_BASIS)
        solver.chkfile, solver.conv_tol = None, 1e-7

        def filling(energies: Any, *_: Any) -> np.ndarray:
            by_spin = [energies] if is_restricted else energies
            found = np.array([*map(_lowest, by_spin, counts)], float)
            return 2 * found[0] if is_restricted else found

        # PySCF's own would fill all of a degenerate level, and so add electrons to a metal.
        solver.get_occ = filling
        if not is_restricted:
            solver.nelec = counts
        solver.kernel(None if is_restricted or counts[0] > counts[1] else _staggered(solver, molecule, cell))
        # PySCF guesses the simulation cell from the wavevectors, and often wrongly.
        guessed = -tools.madelung(primitive, solver.kpts) / 2
        madelung = Ewald(cell.simulation).madelung
        overlaps, spin_squared = solver.get_ovlp(), 0 if is_restricted else solver.spin_square()[0]
    spins = (
        [(solver.mo_coeff, solver.mo_occ)] * 2
        if is_restricted
        else zip(solver.mo_coeff, solver.mo_occ, strict=True)
    )
    found = [
        _occupied(cell, waves, overlaps, [x[:, y > 0] for x, y in zip(*each, strict=True)]) for each in spins
    ]
    gaussians = gaussian_orbitals(primitive.to_mol(), found[0][0], found[1][0])
    return Bands(
        float(solver.e_tot * cell.copies + molecule.n_electrons * (madelung - guessed)),
        float(np.real(spin_squared)),
        float(np.asarray(solver.mo_energy)[np.asarray(solver.mo_occ) > 0].max()),
        bool(solver.converged),
        BlochOrbitals.of(gaussians, cell, np.vstack([x for _, x in found]), molecule.centred_coordinates),
        described(chosen),
    )


def _primitive(molecule: Molecule, cell: Cell, chosen: dict[str, str]) -> Any:
    rows = cell.primitive.reduced
    primitive = gto.Cell(
        atom=[*zip(molecule.symbols, molecule.centred_coordinates, strict=True)],
        a=rows * np.sign(np.linalg.det(rows)),
        unit="bohr",
        basis={symbol: basis_shells(name, symbol) for symbol, name in chosen.items()},
        ecp={table.symbol: table.for_pyscf() for table in molecule.pseudopotentials},
        spin=sum(molecule.valence_charges) % 2,
        verbose=0,
    )
    primitive.exp_to_discard = _LEAST_EXPONENT
    return primitive.build()


def _staggered(solver: Any, molecule: Molecule, cell: Cell) -> np.ndarray:
    """A first density in which near atoms have opposite spins. From an even one, the spins never part."""
    nearness = np.exp(-cell.primitive.distances(molecule.centred_coordinates))
    signs = np.where(np.linalg.eigh(nearness)[1][:, 0] > 0, 1, -1)
    by_function = np.repeat(signs, np.diff(solver.cell.aoslice_by_atom()[:, 2:]).ravel())
    shares = np.sqrt(1 + np.outer([1, -1], by_function))
    return np.mean(solver.get_init_guess(), 0) * shares[:, None, :, None] * shares[:, None, None]


def _lowest(energies: Any, count: int) -> np.ndarray:
    """(wavevector, band): which are filled. Rounded, so that the last bits do not choose within a level."""
    ranks = np.argsort(np.argsort(np.round(energies, 6).ravel(), kind="stable"))
    return (ranks < count).reshape(np.shape(energies))


def _occupied(
    cell: Cell, waves: np.ndarray, overlaps: Any, filled: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """One spin's coefficients (function, orbital) and waves (orbital, 3), from those by wavevector."""
    fractions = (waves + cell.twist) @ np.linalg.inv(cell.supercell).T
    sums = fractions[:, None] + fractions
    opposites = np.abs(sums - np.rint(sums)).sum(-1).argmin(1)
    columns, owners = [], []
    for own, other in enumerate(opposites):
        count, leader = filled[own].shape[1], max(own, other, key=lambda x: (filled[x].shape[1], x))
        if not cell.is_real:
            coefficients, leader = filled[own], own
        elif own == other:
            root = np.linalg.cholesky(overlaps[own].real).T
            parts = root @ np.hstack([filled[own].real, filled[own].imag])
            coefficients = np.linalg.solve(root, np.linalg.svd(parts)[0][:, :count])
        else:
            # The real and the imaginary part of one span the same as the two.
            coefficients = 2**0.5 * (1 if own == leader else -1j) * filled[leader][:, :count]
        columns.append(coefficients)
        owners += [leader] * count
    return np.hstack(columns), waves[owners]
