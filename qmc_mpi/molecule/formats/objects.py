"""Molecules that come as Python objects: ASE's Atoms and PySCF's Mole and Cell."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from qmc_mpi.errors import InputError
from qmc_mpi.molecule.atom_lines import Atom, read_atom
from qmc_mpi.molecule.elements import ATOMIC_NUMBERS
from qmc_mpi.molecule.formats.statements import from_atoms, from_key, in_entries
from qmc_mpi.molecule.geometry import Geometry, Stated, check_atom_count, check_periodic_in_all
from qmc_mpi.molecule.ground_terms import ground_term
from qmc_mpi.molecule.lattice import Lattice
from qmc_mpi.molecule.pseudopotential import Pseudopotential


def from_object(given: Any) -> Geometry:
    if hasattr(given, "get_chemical_symbols"):
        return from_ase(given, "the ASE Atoms")
    if hasattr(given, "atom_coords"):
        return _from_pyscf(given)
    raise InputError(
        f"a {type(given).__name__} is no molecule. Give a file, a preset, atoms as 'Li 0 0 0; H 0 0 1.6', "
        "a PySCF Mole or ASE Atoms."
    )


def from_ase(atoms: Any, place: str) -> Geometry:
    if directions := int(atoms.pbc.sum()):
        check_periodic_in_all(directions, place)
    stated = [each for each in in_entries(atoms.info.items(), f"{place}'s info") if each.what != "unit"]
    moments = atoms.get_initial_magnetic_moments()
    by_atom = from_atoms(atoms.get_initial_charges(), moments if moments.ndim == 1 else (), place)
    stated += [each for each in by_atom if each.what not in {given.what for given in stated}]
    found = listed_atoms(atoms.get_chemical_symbols(), atoms.positions.tolist(), place)
    geometry = Geometry.of(found, [Stated("unit", "angstrom", place, "ASE's unit"), *stated])
    return replace(geometry, lattice=Lattice.of(atoms.cell.array).vectors) if directions else geometry


def _from_pyscf(mole: Any) -> Geometry:
    is_periodic = hasattr(mole, "lattice_vectors") and mole.dimension > 0
    place = f"the PySCF {'Cell' if is_periodic else 'Mole'}"
    if is_periodic:
        check_periodic_in_all(mole.dimension, place)
    if not mole.natm:
        raise InputError(f"{place} has no atoms, or is not built. Make it with pyscf.gto.M, or call build().")
    if mole._pseudo:
        raise InputError(f"{place} has a GTH pseudopotential, which is not semi-local. Build it with ecp=...")
    symbols = [mole.atom_pure_symbol(index) for index in range(mole.natm)]
    stated = [
        Stated("unit", "bohr", place, "atom_coords()"),
        # Not its `charge`, which stays as it was when `nelectron` or `nelec` is set.
        Stated(
            "charge", round(sum(mole.atom_charges())) - mole.nelectron, place, f"nelectron={mole.nelectron}"
        ),
        from_key("unpaired", str(abs(mole.spin)), place)._replace(text=f"spin={mole.spin}, which is 2S"),
    ]
    geometry = Geometry.of(listed_atoms(symbols, np.asarray(mole.atom_coords()).tolist(), place), stated)
    geometry = replace(geometry, pseudopotentials=_tables_of(mole, geometry.symbols, place))
    _check_hamiltonian(mole, geometry, place)
    if is_periodic:
        # PySCF's default spin says nothing, and it takes that even for an odd cell.
        stated = stated if mole.spin else stated[:2]
        return replace(geometry, stated=tuple(stated), lattice=Lattice.of(mole.lattice_vectors()).vectors)
    if mole.spin == 0 and mole.nelectron > 0:
        term = ground_term(geometry.symbols, geometry.coordinates, stated[1].value)
        if term.multiplicity > 1:
            stated[2] = stated[2]._replace(
                caution=(
                    f"The PySCF Mole has spin=0, which is also PySCF's default, but the ground state has "
                    f"multiplicity {term.multiplicity}. Give multiplicity= to say which you mean."
                )
            )
    return replace(geometry, stated=tuple(stated))


def _check_hamiltonian(mole: Any, geometry: Geometry, place: str) -> None:
    cores = {table.symbol: table.core for table in geometry.pseudopotentials}
    for index, (symbol, charge) in enumerate(zip(geometry.symbols, mole.atom_charges(), strict=True)):
        if charge != ATOMIC_NUMBERS[symbol] - cores.get(symbol, 0):
            raise InputError(
                f"{place} gives atom {index + 1} ({symbol}) a nuclear charge of {charge:g}, and only an "
                "element's own is supported. Build it with the element that you mean."
            )
    if mole.nucmod or mole.omega:
        raise InputError(
            f"{place} has finite nuclei (nucmod) or a screened interaction (omega), and only point charges "
            "are supported. Build it without."
        )


def _tables_of(mole: Any, symbols: tuple[str, ...], place: str) -> tuple[Pseudopotential, ...]:
    tables: dict[str, Any] = {}
    for index, symbol in enumerate(symbols):
        table = mole._ecp.get(mole.atom_symbol(index)) or mole._ecp.get(symbol)
        if tables.setdefault(symbol, table) != table:
            raise InputError(f"{place} has {symbol} atoms with different pseudopotentials. Give them one.")

    def source(symbol: str) -> str:
        given = mole.ecp.get(symbol) if isinstance(mole.ecp, dict) else mole.ecp
        is_name = isinstance(given, str) and re.fullmatch(r"[\w-]+", given)
        return str(given).lower() if is_name else "pyscf-mole"

    return tuple(Pseudopotential.from_pyscf(x, source(x), table) for x, table in tables.items() if table)


def listed_atoms(labels: list[Any], rows: Iterable[list[Any]], place: str) -> list[Atom]:
    check_atom_count(len(labels), place)
    return [
        read_atom([str(label), *map(str, row)], f"{place}, atom {index}")
        for index, (label, row) in enumerate(zip(labels, rows, strict=True), 1)
    ]
