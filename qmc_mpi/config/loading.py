"""From INPUT and KEY=VALUE overrides to resolved settings and their molecule."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

from qmc_mpi.config.settings import DEFAULT_LEARNING_RATES, MoleculeSettings, RunSettings, Settings
from qmc_mpi.config.validation import unknown_key, validate
from qmc_mpi.config.yaml_text import parse_yaml
from qmc_mpi.errors import InputError, did_you_mean
from qmc_mpi.molecule.geometry import format_atoms, parse_atoms, read_xyz
from qmc_mpi.molecule.molecule import Molecule, default_multiplicity
from qmc_mpi.molecule.presets import PRESETS, find_preset, is_preset
from qmc_mpi.text_files import read_text

Sections = dict[str, dict[str, Any]]
_SOURCES = ("atoms", "file", "preset")


@dataclass(frozen=True)
class Calculation:
    settings: Settings  # resolved: the geometry is inline and in bohr, with charge and multiplicity
    molecule: Molecule
    multiplicity_assumed: bool
    notes: tuple[str, ...]  # what was assumed or left unread, for the user to see


def load(source: str, overrides: Sequence[str] = ()) -> Calculation:
    """`source` is a YAML settings file, an XYZ file or a preset's name."""
    return _resolve(validate(_overridden(_read_source(source), overrides)))


def load_run_settings(source: str | None, overrides: Sequence[str]) -> RunSettings:
    """The run section alone, whatever is wrong elsewhere. It decides how the processes find one another."""
    sections: Sections = {}
    if source is not None:
        with suppress(InputError):
            sections = _read_source(source)
    own = [override for override in overrides if override.startswith(("run.", "run="))]
    return validate({"run": _overridden(sections, own).get("run", {})}).run


def _overridden(sections: Sections, overrides: Sequence[str]) -> Sections:
    changes: Sections = {}
    for override in overrides:
        _merge(changes, _parse_override(override))
    _drop_outdated(sections, changes)
    _merge(sections, changes)
    return sections


def _read_source(source: str) -> Sections:
    path = Path(source)
    if is_preset(source) and not os.path.isfile(source):
        return {"molecule": {"preset": source}}
    if os.path.isdir(source):
        raise InputError(f"{source} is a directory. Give a file, such as {path / 'config.yaml'}.")
    if not os.path.exists(source):
        raise InputError(
            f"{source[:100]!r} is neither a file nor a preset.{did_you_mean(source, PRESETS)} Give a YAML "
            "settings file, an XYZ file or a name such as He or LiH; inline atoms go in molecule.atoms."
        )
    if path.suffix.lower() not in (".yaml", ".yml", ".json"):
        return {"molecule": {"file": source}}
    sections = _sections(parse_yaml(read_text(path), source), source)
    for name, key in (("molecule", "file"), ("run", "start_from")):
        if type(given := sections.get(name, {}).get(key)) in (str, int) and given != "":
            sections[name][key] = str(path.parent / os.path.expanduser(str(given)))
    return sections


def _sections(raw: Any, source: str) -> Sections:
    if not isinstance(raw, dict):
        raise InputError(f"{source} holds no settings. It needs at least 'molecule: {{preset: He}}'.")
    sections = {}
    for name, keys in raw.items():
        if name not in Settings.model_fields:
            raise unknown_key(str(name))
        if keys is not None and not isinstance(keys, dict):
            example = "preset: LiH" if name == "molecule" else "KEY: VALUE"
            raise InputError(f"{source}: '{name}' is a section. Write '{name}: {{{example}}}'.")
        sections[name] = {str(key): value for key, value in (keys or {}).items()}
    return sections


def _parse_override(override: str) -> Sections:
    key, equals, text = override.partition("=")
    if not equals:
        raise InputError(f"{override!r} is not an override. Write KEY=VALUE, as in train.steps=50.")
    section, dot, name = key.strip().partition(".")
    if section not in Settings.model_fields:
        raise unknown_key(key)
    # YAML would fold the newlines that separate atoms.
    value = text if name == "atoms" and "\n" in text else parse_yaml(text, override)
    return _sections({section: {name: value} if dot else value}, override)


def _merge(sections: Sections, changes: Sections) -> None:
    for name, keys in changes.items():
        sections.setdefault(name, {}).update(keys)


def _drop_outdated(sections: Sections, changes: Sections) -> None:
    """Removes the input's settings that described something which the overrides replace."""
    molecule, optimizer = sections.get("molecule", {}), sections.get("optimizer", {})
    for source in _SOURCES:
        if changes.get("molecule", {}).get(source) is None:
            continue
        outdated = []
        if source == "preset":
            outdated = [*_SOURCES, "unit", "charge", "multiplicity"]
        elif molecule.get(source) is None and any(map(molecule.get, _SOURCES)):
            outdated = [*_SOURCES, "unit"]
        for key in outdated:
            molecule.pop(key, None)
    # A resolved config.yaml spells out its optimizer's default rate, which is not another optimizer's.
    default_rate = DEFAULT_LEARNING_RATES.get(str(optimizer.get("name")))
    if "name" in changes.get("optimizer", {}) and optimizer.get("learning_rate") == default_rate:
        optimizer.pop("learning_rate", None)


def _resolve(settings: Settings) -> Calculation:
    given = settings.molecule
    if sum(getattr(given, source) is not None for source in _SOURCES) != 1:
        raise InputError("give exactly one of molecule.atoms, molecule.file and molecule.preset.")
    notes = []
    unit, charge = given.unit or "angstrom", 0
    if given.preset is not None:
        if given.unit == "angstrom":
            raise InputError("molecule.unit does not apply to a preset. Leave it out.")
        atoms, charge = find_preset(given.preset)
        geometry, unit = parse_atoms(atoms), "bohr"
    elif given.file is not None:
        geometry = read_xyz(Path(os.path.expanduser(given.file)))
        if geometry.unread_comment:
            notes.append(
                f"The comment line of {given.file} ({geometry.unread_comment[:80]!r}) is not read. "
                "Set molecule.charge, molecule.multiplicity and molecule.unit to what it means."
            )
    else:
        geometry = parse_atoms(given.atoms or "")

    charge = charge if given.charge is None else given.charge
    multiplicity = given.multiplicity
    if multiplicity is None:
        multiplicity, rule = default_multiplicity(geometry.symbols, charge)
        notes.append(f"Multiplicity {multiplicity} was assumed ({rule}); molecule.multiplicity sets it.")
    molecule = Molecule(geometry.symbols, geometry.in_bohr(unit), charge, multiplicity)
    if len(molecule.symbols) > 1:
        shortest = min(math.dist(*pair) for pair in combinations(geometry.coordinates, 2))
        notes.append(
            f"The coordinates are taken to be in {unit}; the closest atoms are {shortest:.4g} apart."
        )
    if settings.pretrain.steps and settings.pretrain.method == "rhf" and multiplicity > 1:
        raise InputError(
            f"pretrain.method=rhf needs a singlet, not multiplicity {multiplicity}. Use uhf or rohf."
        )

    resolved = MoleculeSettings(
        atoms=format_atoms(molecule.symbols, molecule.coordinates),
        unit="bohr",
        charge=charge,
        multiplicity=multiplicity,
    )
    origin = settings.run.start_from and os.path.realpath(os.path.expanduser(settings.run.start_from))
    run = settings.run.model_copy(update={"start_from": origin})
    settings = settings.model_copy(update={"molecule": resolved, "run": run})
    return Calculation(settings, molecule, given.multiplicity is None, tuple(notes))
