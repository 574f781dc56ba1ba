"""Molecules that come as data: ASE's Atoms, PySCF's Mole and DeepQMC's YAML. None of those is imported."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from qmc_mpi.errors import InputError
from qmc_mpi.molecule.atom_lines import Atom, read_atom
from qmc_mpi.molecule.formats.statements import from_atoms, from_key, in_entries, unit_named
from qmc_mpi.molecule.geometry import Geometry, Stated, check_atom_count, periodic
from qmc_mpi.molecule.pseudopotential import Pseudopotential

_DEEPQMC_KEYS = ("coords", "charges", "charge", "spin", "unit", "data", "_target_")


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
    if atoms.pbc.any():
        raise periodic(place)
    stated = [each for each in in_entries(atoms.info.items(), f"{place}'s info") if each.what != "unit"]
    moments = atoms.get_initial_magnetic_moments()
    by_atom = from_atoms(atoms.get_initial_charges(), moments if moments.ndim == 1 else (), place)
    stated += [each for each in by_atom if each.what not in {given.what for given in stated}]
    found = _atoms(atoms.get_chemical_symbols(), atoms.positions.tolist(), place)
    return Geometry.of(found, [Stated("unit", "angstrom", place, "ASE's unit"), *stated])


def _from_pyscf(mole: Any) -> Geometry:
    place = "the PySCF Mole"
    if hasattr(mole, "lattice_vectors"):
        raise periodic(place)
    if not mole.natm:
        raise InputError(f"{place} has no atoms, or is not built. Make it with pyscf.gto.M, or call build().")
    if mole._pseudo:
        raise InputError(f"{place} has a GTH pseudopotential, which is not semi-local. Build it with ecp=...")
    symbols = [mole.atom_pure_symbol(index) for index in range(mole.natm)]
    stated = [
        Stated("unit", "bohr", place, "atom_coords()"),
        from_key("charge", str(mole.charge), place)._replace(text=f"charge={mole.charge}"),
        from_key("unpaired", str(abs(mole.spin)), place)._replace(text=f"spin={mole.spin}, which is 2S"),
    ]
    geometry = Geometry.of(_atoms(symbols, np.asarray(mole.atom_coords()).tolist(), place), stated)
    return replace(geometry, pseudopotentials=_tables_of(mole, geometry.symbols, place))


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


def is_deepqmc(document: Any) -> bool:
    return isinstance(document, dict) and ("coords" in document or "charges" in document)


def from_deepqmc(document: Mapping[str, Any], place: str) -> Geometry:
    """Its `charges` are the nuclei's, its `spin` counts unpaired electrons, and its default unit is bohr."""
    if unknown := [key for key in document if key not in _DEEPQMC_KEYS]:
        raise InputError(f"{place}: a DeepQMC molecule has no key {unknown[0]!r:.40}. Remove it.")
    charges, rows = document.get("charges"), document.get("coords")
    is_table = isinstance(rows, list) and all(isinstance(row, list) for row in rows)
    if not (is_table and isinstance(rows, list) and isinstance(charges, list) and len(charges) == len(rows)):
        raise InputError(f"{place}: coords needs one [x, y, z] for each entry of charges. Correct them.")
    unit = str(document.get("unit", "bohr"))
    text = f"unit: {unit}" if "unit" in document else "DeepQMC's default"
    stated = [Stated("unit", unit_named(unit), place, text)]
    for name, key in (("charge", "charge"), ("spin", "unpaired")):
        if (value := document.get(name)) is not None:
            given = str(value).removeprefix("-") if name == "spin" else str(value)
            stated.append(from_key(key, given, place)._replace(text=f"{name}: {value}"))
    return Geometry.of(_atoms(charges, rows, place), stated)


def _atoms(labels: list[Any], rows: Iterable[list[Any]], place: str) -> list[Atom]:
    check_atom_count(len(labels), place)
    return [
        read_atom([str(label), *map(str, row)], f"{place}, atom {index}")
        for index, (label, row) in enumerate(zip(labels, rows, strict=True), 1)
    ]
