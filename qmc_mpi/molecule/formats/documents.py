"""Molecules in other programs' YAML: DeepQMC's and JaQMC's."""

from collections.abc import Mapping
from typing import Any

from qmc_mpi.errors import InputError
from qmc_mpi.molecule.atom_lines import number
from qmc_mpi.molecule.elements import ATOMIC_NUMBERS
from qmc_mpi.molecule.formats.objects import listed_atoms
from qmc_mpi.molecule.formats.statements import from_key, unit_named
from qmc_mpi.molecule.geometry import Geometry, Stated, periodic

_DEEPQMC_KEYS = ("coords", "charges", "charge", "spin", "unit", "data", "_target_")
_JAQMC_KEYS = ("atoms", "electron_spins", "s_z", "total_charge", "unit")
# They only choose how JaQMC starts.
_JAQMC_IDLE_KEYS = ("basis", "electron_init_width", "fixed_spins_per_atom")


def is_molecule(document: Any) -> bool:
    """Rather than settings."""
    if not isinstance(document, dict):
        return False
    return (
        "coords" in document or "charges" in document or ("system" in document and "molecule" not in document)
    )


def from_document(document: Mapping[str, Any], place: str) -> Geometry:
    return (_from_jaqmc if "system" in document else _from_deepqmc)(document, place)


def _from_deepqmc(document: Mapping[str, Any], place: str) -> Geometry:
    """Its `charges` are the nuclei's, and its `spin` counts unpaired electrons."""
    if unknown := [key for key in document if key not in _DEEPQMC_KEYS]:
        raise InputError(f"{place}: a DeepQMC molecule has no key {unknown[0]!r:.40}. Remove it.")
    charges, rows = document.get("charges"), document.get("coords")
    is_table = isinstance(rows, list) and all(isinstance(row, list) for row in rows)
    if not (is_table and isinstance(rows, list) and isinstance(charges, list) and len(charges) == len(rows)):
        raise InputError(f"{place}: coords needs one [x, y, z] for each entry of charges. Correct them.")
    stated = [_unit(document, "DeepQMC", place)]
    for name, key in (("charge", "charge"), ("spin", "unpaired")):
        if (value := document.get(name)) is not None:
            given = str(value).removeprefix("-") if name == "spin" else str(value)
            stated.append(from_key(key, given, place)._replace(text=f"{name}: {value}"))
    return Geometry.of(listed_atoms(charges, rows, place), stated)


def _from_jaqmc(document: Mapping[str, Any], place: str) -> Geometry:
    system = document["system"] if isinstance(document["system"], dict) else {}
    if any("lattice" in str(key) for key in system):
        raise periodic(place)
    known = (*_JAQMC_KEYS, *_JAQMC_IDLE_KEYS)
    for key in (key for key, value in system.items() if key not in known and value is not None):
        raise InputError(
            f"{place}: JaQMC's system.{key!s:.40} is not read. Give the atoms with all their electrons, and "
            "any pseudopotential as molecule.ecp."
        )
    listed = system.get("atoms")
    if not isinstance(listed, list) or not all(map(_is_jaqmc_atom, listed)):
        raise InputError(
            f"{place}: JaQMC's system.atoms needs just a symbol and coords for each atom. In a settings "
            "file, the section is called molecule."
        )
    atoms = listed_atoms([atom["symbol"] for atom in listed], [atom["coords"] for atom in listed], place)
    protons = sum(ATOMIC_NUMBERS[symbol] for symbol, _ in atoms)
    others = ", ".join(str(key)[:30] for key in document if key != "system")
    notes = [f"Only the molecule is read from {place}, and not JaQMC's {others}."] if others else []
    return Geometry.of(atoms, [_unit(system, "JaQMC", place), *_jaqmc_state(system, protons, place)], notes)


def _is_jaqmc_atom(atom: Any) -> bool:
    return isinstance(atom, dict) and atom.keys() == {"symbol", "coords"} and isinstance(atom["coords"], list)


def _jaqmc_state(system: Mapping[str, Any], protons: int, place: str) -> list[Stated]:
    stated = []
    if (spins := system.get("electron_spins")) is not None:
        if not isinstance(spins, list) or [type(count) for count in spins] != [int, int] or min(spins) < 0:
            raise InputError(f"{place}: electron_spins needs two counts, as in [2, 2]. Correct it.")
        text = f"electron_spins: {spins}"
        stated.append(Stated("charge", protons - sum(spins), place, text))
        stated.append(Stated("multiplicity", abs(spins[0] - spins[1]) + 1, place, text))
    if (charge := system.get("total_charge")) is not None:
        stated.append(from_key("charge", str(charge), place)._replace(text=f"total_charge: {charge}"))
    if (s_z := system.get("s_z")) is not None:
        unpaired = "" if (value := number(str(s_z))) is None else str(2 * abs(value))
        stated.append(from_key("unpaired", unpaired, place)._replace(text=f"s_z: {s_z}"))
    return stated


def _unit(keys: Mapping[str, Any], program: str, place: str) -> Stated:
    unit = str(keys.get("unit", "bohr"))
    return Stated(
        "unit", unit_named(unit), place, f"unit: {unit}" if "unit" in keys else f"{program}'s default"
    )
