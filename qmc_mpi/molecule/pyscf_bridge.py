"""Hartree-Fock, bases and pseudopotentials from PySCF."""

import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from pyscf import gto, lib, scf
from pyscf.lib.exceptions import BasisNotFoundError
from pyscf.scf.stability import uhf_internal
from threadpoolctl import threadpool_limits

from qmc_mpi.errors import InputError
from qmc_mpi.molecule.bases import EVEN_TEMPERED, Basis, candidates, described, even_tempered
from qmc_mpi.molecule.elements import ATOMIC_NUMBERS
from qmc_mpi.molecule.fragments import Share, fragments, lowest_sharing
from qmc_mpi.molecule.gaussians import GaussianOrbitals
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.molecule.nwchem import parse_basis, parse_pseudopotential
from qmc_mpi.molecule.pseudopotential import Pseudopotential
from qmc_mpi.text_files import read_text

_MOST_CYCLES = 100
_MOST_INSTABILITIES = 10
# Hartree. A direction that gains less is a rotation among degenerate orbitals, not an instability.
_SMALLEST_GAIN = 1e-7

# Of the energy of one electron on the bare nucleus. STO-3G, the poorest all-electron basis, has more.
_LEAST_CORE_BINDING = 0.975

_OTHER_BASIS = "Choose an all-electron pretrain.basis: cc-pvdz has H to Ar, def2-svp to Kr, ano-rcc all."

# PySCF's Cartesian s and p functions carry their spherical harmonic's constant; higher ones do not.
_ANGULAR_CONSTANT = {0: np.sqrt(1 / (4 * np.pi)), 1: np.sqrt(3 / (4 * np.pi))}


def run_scf(molecule: Molecule, method: str, basis: Basis) -> tuple[Any, bool]:
    """The finished solver, and whether it came to a stable solution."""
    mole = _build(molecule, basis)
    # Threads add in a changing order, which rotates degenerate orbitals from one run to the next.
    with lib.with_omp_threads(1), threadpool_limits(1):
        solver = _converge(_solver(method, mole), None)
        if method != "uhf":
            return solver, True
        # The usual guess can leave far fragments as ions, and no small rotation leads back from there.
        if (
            _has_empty_orbitals(mole)
            and (density := _fragments_density(mole, fragments(molecule))) is not None
        ):
            other = _converge(_solver(method, mole).newton(), density)
            is_lower = other.e_tot < solver.e_tot - _SMALLEST_GAIN
            solver = other if is_lower or (other.converged and not solver.converged) else solver
        return _downhill(solver)


def bound_scf(molecule: Molecule, method: str, basis: Basis) -> tuple[Any, bool, dict[str, str]]:
    """As `run_scf`, for a `pretrain.method`, and with the basis that each element has got."""
    method = {"puhf": "uhf", "casscf": "uhf"}.get(method, method)
    chosen = chosen_bases(molecule, basis, diffuse=False)
    solver, stable = run_scf(molecule, method, chosen)
    # An unbound electron means that the basis squeezes it, as in an anion or triplet helium. Training
    # is slow to undo that, since no walker samples the missing tail.
    if (
        highest_occupied_energy(solver) > 0
        and (wider := chosen_bases(molecule, basis, diffuse=True)) != chosen
    ):
        return *run_scf(molecule, method, wider), wider
    return solver, stable, chosen


def followed(earlier: Any, like: Any) -> Any:
    """The solution at the geometry of `like` that `earlier`'s leads to. Both have the same basis."""
    with lib.with_omp_threads(1), threadpool_limits(1):
        return _converge(like.copy().reset(like.mol), np.asarray(earlier.make_rdm1()))


def solved(mole: Any, *, is_restricted: bool) -> Any:
    """RHF, or a stable UHF."""
    solver = _converge(_solver("rhf" if is_restricted else "uhf", mole), None)
    # The search is dear, and serves to break a singlet's symmetry.
    return solver if is_restricted or mole.spin else _downhill(solver)[0]


def restricted_like(field: Any) -> Any:
    """RHF or ROHF from another solution's density, and so in its state. The fullest orbitals come first."""
    density, mole = np.asarray(field.make_rdm1()), field.mol
    density = density.sum(0) if density.ndim == 3 and not mole.spin else density
    with lib.with_omp_threads(1), threadpool_limits(1):
        found = _converge(_solver("rohf" if mole.spin else "rhf", mole), density)
    order = np.argsort(-found.mo_occ, kind="stable")
    found.mo_coeff, found.mo_occ = found.mo_coeff[:, order], found.mo_occ[order]
    return found


def _has_empty_orbitals(mole: Any) -> bool:
    return any(0 < count < mole.nao for count in mole.nelec)


def _downhill(solver: Any) -> tuple[Any, bool]:
    """Follows UHF's internal instabilities, and tells whether none is left."""
    if solver.mol.nelectron < 2 or not _has_empty_orbitals(solver.mol):
        return solver, True
    for _ in range(_MOST_INSTABILITIES):
        # By default the search starts along the gradient, which symmetry can make exactly zero.
        rotated, stable = uhf_internal(solver, with_symmetry=False, return_status=True)
        if stable:
            return solver, True
        # Second order, since DIIS can climb back to the saddle point that it started beside.
        lower = _converge(solver.copy().newton(), solver.make_rdm1(rotated, solver.mo_occ))
        if lower.e_tot > solver.e_tot - _SMALLEST_GAIN:
            return solver, True
        solver = lower
    return solver, False


def _solver(method: str, mole: Any) -> Any:
    solver = {"uhf": scf.UHF, "rhf": scf.RHF, "rohf": scf.ROHF}[method](mole)
    solver.chkfile = None
    solver.max_cycle = _MOST_CYCLES
    return solver


def _fragments_density(mole: Any, parts: list[list[int]]) -> np.ndarray | None:
    """(spin, function, function), of the fragments each by itself, and no more charged than they must be."""
    if len(parts) < 2:
        return None
    states = [_fragment_states(mole, atoms) for atoms in parts]
    energies = [{share: energy for share, (energy, _) in each.items()} for each in states]
    if (shares := lowest_sharing(energies, (mole.charge, mole.spin))) is None:
        return None
    density, slices = np.zeros((2, mole.nao, mole.nao)), mole.aoslice_by_atom()
    for atoms, share, each in zip(parts, shares, states, strict=True):
        functions = np.concatenate([np.arange(*slices[atom, 2:]) for atom in atoms])
        density[:, functions[:, None], functions] = each[share][1]
    return density


def _fragment_states(whole: Any, atoms: list[int]) -> dict[Share, tuple[float, Any]]:
    """Energies and densities, up to the first spin that is both costlier and as high as the whole's."""
    mole, states = whole.copy(), dict[Share, tuple[float, Any]]()
    mole.atom = [whole.atom[atom] for atom in atoms]
    for charge in range(min(whole.charge, 0), max(whole.charge, 0) + 1):
        electrons, last = int(whole.atom_charges()[atoms].sum()) - charge, np.inf
        for spin in range(electrons % 2, electrons + 1, 2):
            mole.charge, mole.spin = charge, spin
            mole.build()
            if max(mole.nelec) > mole.nao:
                break
            energy, density = mole.energy_nuc(), np.zeros((2, mole.nao, mole.nao))
            if electrons:
                solver, _ = _downhill(_converge(_solver("uhf", mole), None))
                energy, density = solver.e_tot, np.asarray(solver.make_rdm1())
            states |= {(charge, spin): (energy, density), (charge, -spin): (energy, density[::-1])}
            if energy > last and spin >= whole.spin:
                break
            last = energy
    return states


def _converge(solver: Any, density: np.ndarray | None) -> Any:
    solver.kernel(dm0=density)
    if not solver.converged:
        solver = solver.newton()
        solver.kernel(solver.mo_coeff, solver.mo_occ)
    return solver.remove_soscf()


def named_pseudopotential(name: str, symbol: str) -> Pseudopotential | None:
    """None if PySCF has no such family, or the family has no such element."""
    try:
        # Only its own library: PySCF would take other text for a table, and evaluate it.
        table = gto.basis._format_basis_name(name) in gto.basis.ALIAS and gto.basis.load_ecp(name, symbol)
    except (BasisNotFoundError, RuntimeError, OSError, TypeError):
        return None
    return Pseudopotential.from_pyscf(symbol, name, table) if table else None


def chosen_bases(molecule: Molecule, basis: Basis, *, diffuse: bool) -> dict[str, str]:
    """By element, a name or a file that has it."""
    chosen = {}
    for symbol in dict.fromkeys(molecule.symbols):
        names, table = (
            candidates(molecule, basis, symbol, diffuse=diffuse),
            molecule.pseudopotential_of(symbol),
        )
        name = next((name for name in names if basis_shells(name, symbol)), None)
        remedy = "Correct pretrain.basis, or leave it out." if table else _OTHER_BASIS
        if name is None and os.sep in names[0]:
            raise InputError(f"{names[0]} is no file with a basis for {symbol}. {remedy}")
        if name is None:
            raise InputError(f"PySCF has no basis {names[0]!r} for {symbol}. {remedy}")
        if not table and _lacks_core(name, symbol):
            raise InputError(
                f"pretrain.basis={name} lacks core functions for {symbol}: it is made for a pseudopotential, "
                f"and {symbol} has none here. {remedy}"
            )
        chosen[symbol] = name
    return chosen


def basis_shells(name: str, symbol: str) -> list[Any]:
    if name == EVEN_TEMPERED:
        return even_tempered(symbol)
    if os.path.isfile(name) or "\n" in name:
        return parse_basis(name if "\n" in name else read_text(Path(name)), symbol, name[:200])
    if os.path.isfile(_family(name)):
        # PySCF would read that file, and evaluate its text.
        return []
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # PySCF's own advice on a missing basis
            return gto.format_basis({symbol: name})[symbol]
    # A name that looks like a Pople basis or a contraction scheme fails inside PySCF's parsers.
    except (BasisNotFoundError, KeyError, ValueError, AssertionError, OSError):
        return []


def mole_in(molecule: Molecule, shells: dict[str, list[Any]]) -> Any:
    return gto.M(
        atom=list(zip(molecule.symbols, molecule.coordinates, strict=True)),
        unit="bohr",
        basis=shells,
        ecp={table.symbol: table.for_pyscf() for table in molecule.pseudopotentials},
        charge=molecule.charge,
        spin=molecule.multiplicity - 1,
        verbose=0,
    )


def _build(molecule: Molecule, basis: Basis) -> Any:
    chosen = chosen_bases(molecule, basis, diffuse=False)
    mole = mole_in(molecule, {symbol: basis_shells(name, symbol) for symbol, name in chosen.items()})
    if mole.nao < molecule.n_up:
        raise InputError(
            f"pretrain.basis={described(chosen)} has {mole.nao} orbitals, too few for {molecule.n_up} "
            "electrons of one spin. Choose a larger basis."
        )
    return mole


def _family(name: str) -> str:
    """Without PySCF's prefix for an uncontracted basis, and its suffix for a shortened one."""
    return (name[3:] if name.lower().startswith("unc") else name).partition("@")[0]


def _lacks_core(basis: str, symbol: str) -> bool:
    """Whether it cannot hold a 1s electron, or comes with a pseudopotential that replaces a core."""
    if (charge := ATOMIC_NUMBERS[symbol]) <= 2:
        return False
    if os.path.isfile(basis):
        table = parse_pseudopotential(read_text(Path(basis)), symbol, basis)
    else:
        table = named_pseudopotential(_family(basis).lstrip("-").removeprefix("aug"), symbol)
    s_shells = [shell for shell in basis_shells(basis, symbol) if shell[0] == 0]
    if (table and table.core) or not s_shells:
        return True
    ion = gto.M(atom=[(symbol, (0, 0, 0))], basis={symbol: s_shells}, charge=charge - 1, spin=1, verbose=0)
    kinetic = ion.intor("int1e_kin")
    weights, vectors = np.linalg.eigh(ion.intor("int1e_ovlp"))
    independent = vectors[:, weights > 1e-9] / np.sqrt(weights[weights > 1e-9])
    levels, states = np.linalg.eigh(independent.T @ (kinetic + ion.intor("int1e_nuc")) @ independent)
    lowest, exact = independent @ states[:, 0], charge**2 / 2
    # A relativistic contraction also misses the level, but by being too tight.
    return bool(-levels[0] < _LEAST_CORE_BINDING * exact and lowest @ kinetic @ lowest < exact)


def occupied(solver: Any) -> tuple[np.ndarray, np.ndarray]:
    """The occupied up and down orbitals' coefficients, each (basis function, orbital)."""
    coefficients, counts = np.asarray(solver.mo_coeff), np.asarray(solver.mo_occ)
    if counts.ndim == 2:
        return coefficients[0][:, counts[0] > 0], coefficients[1][:, counts[1] > 0]
    return coefficients[:, counts > 0], coefficients[:, counts > 1]


def highest_occupied_energy(solver: Any) -> float:
    # ROHF's own orbital energies mix the two spins' Fock matrices; the up spin's have the meaning.
    energies = np.asarray(getattr(solver.mo_energy, "mo_ea", solver.mo_energy))
    return float(energies[np.asarray(solver.mo_occ) > 0].max())


def spin_populations(solver: Any) -> np.ndarray:
    overlap = solver.get_ovlp()
    by_function = np.array([(orbitals * (overlap @ orbitals)).sum(1) for orbitals in occupied(solver)])
    return np.stack(
        [by_function[:, start:stop].sum(1) for *_, start, stop in solver.mol.aoslice_by_atom()], 1
    )


def gaussian_orbitals(mole: Any, up: np.ndarray, down: np.ndarray) -> GaussianOrbitals:
    """Rewrites orbitals over PySCF's spherical basis in terms of unnormalised Cartesian functions."""
    primitives: dict[tuple[int, float], int] = {}
    columns, function_atoms, powers = [], [], []
    for shell in range(mole.nbas):
        atom, ell, exponents = mole.bas_atom(shell), mole.bas_angular(shell), mole.bas_exp(shell)
        rows = [primitives.setdefault((atom, exponent), len(primitives)) for exponent in exponents]
        norms = gto.gto_norm(ell, exponents) * _ANGULAR_CONSTANT.get(ell, 1.0)
        for weights in mole.bas_ctr_coeff(shell).T * norms:
            for a in range(ell, -1, -1):
                for b in range(ell - a, -1, -1):
                    columns.append((rows, weights))
                    function_atoms.append(atom)
                    powers.append((a, b, ell - a - b))
    contraction = np.zeros((len(primitives), len(columns)))
    for column, (rows, weights) in enumerate(columns):
        np.add.at(contraction[:, column], rows, weights)
    to_cartesian = mole.cart2sph_coeff(normalized="sp")
    return GaussianOrbitals(
        primitive_atoms=np.array([atom for atom, _ in primitives], np.int32),
        exponents=np.array([exponent for _, exponent in primitives]),
        contraction=contraction,
        function_atoms=np.array(function_atoms, np.int32),
        powers=np.array(powers, np.int32),
        up=to_cartesian @ up,
        down=to_cartesian @ down,
    )
