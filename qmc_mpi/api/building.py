"""Molecules and settings, from Python's own values."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from qmc_mpi.config.loading import Sections, apply_changes, as_sections, parse_overrides, read_source
from qmc_mpi.config.own_parts import OwnParts
from qmc_mpi.config.pseudopotentials import with_pseudopotentials
from qmc_mpi.config.resolution import (
    SOURCES,
    Calculation,
    as_system,
    read_system,
    resolve,
    warnings_among,
)
from qmc_mpi.config.settings import MoleculeSettings, Settings
from qmc_mpi.config.validation import validate
from qmc_mpi.errors import InputError
from qmc_mpi.molecule.formats.objects import from_object
from qmc_mpi.molecule.geometry import WARNING
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.parallel.job_arrays import array_task
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.workflows.array_tasks import own_earlier_run

PathLike = str | os.PathLike[str]
_SYSTEM = ("molecule", "crystal", "electron_gas")


def make_molecule(
    source: PathLike | Any,
    *,
    charge: int | None = None,
    multiplicity: int | None = None,
    unit: str | None = None,
    frame: int | str | None = None,
    ecp: PathLike | Mapping[str, PathLike | None] | None = None,
    crystal: Mapping[str, Any] | None = None,
) -> Molecule:
    """From a file, a preset, atoms as 'Li 0 0 0; H 0 0 1.6', a PySCF Mole or Cell, or ASE Atoms.

    The keywords override what the source states. The molecule's `notes` say what was read from where.
    """
    given = {"charge": charge, "multiplicity": multiplicity, "unit": unit, "frame": frame, "ecp": ecp}
    sections: Sections = {}
    geometry = None
    if isinstance(source, Molecule):
        if unit is not None:
            raise InputError("a Molecule is in bohr already. Give the unit with its source, or leave it out.")
        sections = _system_sections(source)
        if charge not in (None, source.charge) or _has_other_copies(source, crystal or {}):
            del sections["molecule"]["multiplicity"]
    elif (
        isinstance(source, str) and len(source.replace(",", " ").split()) >= 4 and not os.path.exists(source)
    ):
        sections["molecule"] = {"atoms": source}
    elif isinstance(source, str | os.PathLike):
        sections = {name: keys for name, keys in read_source(os.fspath(source)).items() if name in _SYSTEM}
    else:
        geometry = from_object(source)
    apply_changes(sections, {"molecule": {key: plain(x) for key, x in given.items() if x is not None}})
    apply_changes(sections, {"crystal": plain(crystal or {})})
    molecule, _ = read_system(validate(sections), geometry)
    if isinstance(source, Molecule):
        # Doubts about the first reading still hold.
        doubts = [note for note in source.notes if note.startswith(WARNING) and note not in molecule.notes]
        is_assumed = molecule.multiplicity_assumed or (source.multiplicity_assumed and multiplicity is None)
        molecule = replace(molecule, notes=(*doubts, *molecule.notes), multiplicity_assumed=is_assumed)
    for text in warnings_among(molecule.notes):
        warnings.warn(text, stacklevel=2)
    return molecule


def _has_other_copies(molecule: Molecule, crystal: Mapping[str, Any]) -> bool:
    if not molecule.cell or "supercell" not in crystal:
        return False
    supercell = validate({"crystal": plain(crystal)}).crystal.supercell
    return replace(molecule.cell, supercell=supercell).copies != molecule.copies


def make_electron_gas(rs: float, n_up: int, n_down: int, *, twist: Any = 0) -> Molecule:
    """In a cube. `rs` is in bohr."""
    sections = {"electron_gas": {"rs": rs, "n_up": n_up, "n_down": n_down}, "crystal": {"twist": twist}}
    return read_system(validate(plain(sections)))[0]


def _system_sections(molecule: Molecule) -> Sections:
    return {name: section.model_dump() for name, section in as_system(molecule).items()}


def make_settings(base: Settings | PathLike | None = None, /, **sections: Any) -> Settings:
    """The defaults, or a settings file's or other settings' values, changed as in `train={"steps": 50}`."""
    given = _as_given(base)
    for note in apply_changes(given, as_sections(plain(sections), "make_settings")):
        warnings.warn(note.removeprefix(WARNING), stacklevel=2)
    return validate(given)


def calculation_of(
    source: Molecule | PathLike | Any, settings: Settings | PathLike | None, own: OwnParts
) -> Calculation:
    sections = _as_given(settings)
    given = validate({"molecule": sections.get("molecule", {})}).molecule
    # Beside a geometry of the settings' own, these describe that one.
    has_geometry = any(getattr(given, key) is not None for key in SOURCES)
    keys = given.model_dump(include={"charge", "multiplicity", "unit", "frame"}, exclude_none=True)
    keys = {} if has_geometry else keys
    periodic = validate({name: sections.get(name, {}) for name in ("crystal", "electron_gas")})
    cell = _asked_cell(periodic, has_geometry=has_geometry)
    if cell.get("lattice") and isinstance(source, Molecule):
        raise InputError("the settings have a lattice without atoms. Give it to make_molecule instead.")
    keys |= {"crystal": cell} if cell else {}
    molecule = source if isinstance(source, Molecule) and not keys else make_molecule(source, **keys)
    unused = _left_out(given, periodic, molecule)
    if given.ecp is not None:
        molecule = with_pseudopotentials(molecule, given, ())
    sections |= _system_sections(molecule)
    sections["crystal"]["twists"] = cell.get("twists")
    dropped = apply_changes(sections, parse_overrides(own.overrides))
    calculation = resolve(validate(sections))
    own.check_fits(calculation.settings)
    return replace(
        calculation,
        molecule=molecule,
        multiplicity_assumed=molecule.multiplicity_assumed,
        notes=(*(molecule.notes or calculation.notes), *unused, *dropped),
    )


def _asked_cell(settings: Settings, *, has_geometry: bool) -> dict[str, Any]:
    """The keys of their crystal section that also apply to another source's atoms."""
    has_gas = bool(settings.electron_gas.model_dump(exclude_none=True))
    # A stored run's settings spell out the defaults, which are no wish for another system.
    cell = settings.crystal.model_dump(exclude_unset=True, exclude_defaults=has_geometry or has_gas)
    if has_geometry or not cell.get("lattice"):
        cell.pop("lattice", None)
    return cell


def _left_out(given: MoleculeSettings, periodic: Settings, molecule: Molecule) -> list[str]:
    """Warnings of what the settings say about a system other than this one."""
    notes = [
        f"{WARNING}The settings' molecule.{key}={getattr(given, key)} is left out with their geometry."
        for key in ("charge", "multiplicity")
        if getattr(given, key) not in (None, getattr(molecule, key))
    ]
    gas = periodic.electron_gas.model_dump(exclude_none=True)
    own_gas = as_system(molecule)["electron_gas"].model_dump()
    if (periodic.crystal.lattice and not molecule.cell) or any(own_gas[key] != x for key, x in gas.items()):
        notes.append(f"{WARNING}The settings' {'electron gas' if gas else 'lattice'} is left out.")
    return notes


def _as_given(base: Settings | PathLike | None) -> Sections:
    """Without the defaults, which depend on choices that may yet change."""
    if base is None:
        return {}
    if isinstance(base, str | os.PathLike):
        return read_source(os.fspath(base))
    if not isinstance(base, Settings):
        raise InputError(f"a {type(base).__name__} is not settings. Give make_settings(...) or a file.")
    return base.model_dump(exclude_unset=True)


def run_directory(path: PathLike) -> RunDirectory:
    """In a job array, the task's own."""
    return RunDirectory(own_earlier_run(array_task(os.environ), Path(os.path.expanduser(path))))


def plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, range | list | tuple):
        return list(map(plain, value))
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else value
