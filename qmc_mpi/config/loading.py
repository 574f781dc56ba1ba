"""From INPUT and KEY=VALUE overrides to resolved settings and their molecule."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Any

from qmc_mpi.config.choices import chosen_name, idle_keys, own_defaults, tolerated_keys
from qmc_mpi.config.settings import MoleculeSettings, RunSettings, Settings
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
    sections = _read_source(source)
    notes = _override(sections, overrides)
    calculation = _resolve(validate(sections))
    return replace(calculation, notes=(*calculation.notes, *notes))


def load_run_settings(source: str | None, overrides: Sequence[str]) -> RunSettings:
    """The run section alone, whatever is wrong elsewhere. It decides how the processes find one another."""
    sections: Sections = {}
    if source is not None:
        with suppress(InputError):
            sections = _read_source(source)
    own = [override for override in overrides if override.startswith(("run.", "run="))]
    _override(sections, own)
    return validate({"run": sections.get("run", {})}).run


def _override(sections: Sections, overrides: Sequence[str]) -> list[str]:
    """Changes `sections`, and returns notes for the user."""
    changes: Sections = {}
    for override in overrides:
        _merge(changes, _parse_override(override))
    _drop_outdated_geometry(sections, changes)
    notes = [
        note for name in ("ansatz", "optimizer") for note in _drop_outdated_method(name, sections, changes)
    ]
    _merge(sections, changes)
    return notes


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


def _drop_outdated_geometry(sections: Sections, changes: Sections) -> None:
    """Removes the input's settings that described a geometry which the overrides replace."""
    molecule = sections.get("molecule", {})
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


def _drop_outdated_method(section: str, sections: Sections, changes: Sections) -> list[str]:
    """Removes the input's settings that belonged to a network or an optimizer which the overrides replace."""
    given = sections.get(section, {})
    old, new = chosen_name(section, given), chosen_name(section, given | changes.get(section, {}))
    if old == new:
        return []
    defaults = dict(Settings.model_fields[section].default) | own_defaults(section, old)
    # What applied to neither stays, to be refused.
    outdated = [key for key in idle_keys(section, new) if key not in idle_keys(section, old)]
    dropped = [key for key in outdated if given.pop(key, None) not in (None, defaults[key])]
    for key in idle_keys(section, old):
        is_tolerated = key in tolerated_keys(section, old) and given.get(key) == defaults[key]
        if is_tolerated or given.get(key) is None:
            given.pop(key, None)
    for key, value in own_defaults(section, new).items():
        # A resolved config.yaml spells out its own choice's defaults, which are not another's. A script's
        # optimizer has a rate of its own, which the input's would multiply.
        is_outdated = new == "optax" or ("name" in given and given.get(key) == defaults[key])
        if is_outdated and given.pop(key, None) not in (None, value):
            dropped.append(key)
    dropped = [f"{section}.{key}" for key in dropped if key not in changes[section]]
    if new == "function" and sections.get("pretrain", {}).pop("steps", 0):
        dropped.append("pretrain.steps")
    return [f"Left out of the input, since {section}.name is {new}: {', '.join(dropped)}."] * bool(dropped)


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

    if settings.sampler.exchanges and not molecule.n_down:
        raise InputError("sampler.exchanges needs both spins, but every electron here is up. Leave it out.")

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
