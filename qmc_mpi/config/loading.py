"""From INPUT and KEY=VALUE overrides to resolved settings and their molecule."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from qmc_mpi.config.choices import chosen_name, idle_keys, own_defaults, tolerated_keys
from qmc_mpi.config.foreign import check_not_a_program
from qmc_mpi.config.identity import LENGTHS
from qmc_mpi.config.method_settings import SamplerSettings
from qmc_mpi.config.pseudopotentials import each_source, located
from qmc_mpi.config.recipes import defaults_beneath, has_several_states, network_of
from qmc_mpi.config.resolution import SOURCES, YAML_SUFFIXES, Calculation, resolve
from qmc_mpi.config.run_settings import RunSettings
from qmc_mpi.config.settings import Settings, by_dotted_key
from qmc_mpi.config.stored import DMC_HEADER, completed, is_stored
from qmc_mpi.config.validation import unknown_key, validate
from qmc_mpi.config.yaml_text import parse_yaml
from qmc_mpi.errors import InputError, did_you_mean
from qmc_mpi.molecule.formats.documents import is_molecule
from qmc_mpi.molecule.geometry import WARNING
from qmc_mpi.molecule.presets import PRESETS, is_preset
from qmc_mpi.text_files import read_text

Sections = dict[str, Any]  # the keys of each section, and the name of the recipe

# The settings that describe one geometry, each with the value that nobody would miss.
_OF_A_GEOMETRY = {"unit": "angstrom", "charge": 0, "multiplicity": 1, "frame": None}
# Values that suit the anchored network suit no other, and the reverse.
_OF_A_KIND_OF_NETWORK = (
    *("ansatz.layers", "ansatz.width", "ansatz.pair_width", "ansatz.determinants"),
    *("pretrain.steps", "pretrain.active_space"),
    *("optimizer.anneal_steps", "optimizer.anneal_start"),
    *("optimizer.damping", "optimizer.learning_rate", "optimizer.norm_constraint"),
    "optimizer.layer_constraint",
)
# Their defaults differ between one state and several.
_OF_A_NUMBER_OF_STATES = (
    "ansatz.virtuals",
    "ansatz.diffuse",
    "ansatz.mirrored",
    "ansatz.determinants",
    "pretrain.method",
    "pretrain.active_space",
    "optimizer.anneal_start",
)
_SCAN_LENGTHS = {"lengths", "start", "stop"}


def load(source: str, overrides: Sequence[str] = ()) -> Calculation:
    """`source` is a YAML settings file, a geometry file or a preset's name."""
    sections = read_source(source)
    notes = apply_changes(sections, parse_overrides(overrides))
    calculation = resolve(validate(sections))
    return replace(calculation, notes=(*calculation.notes, *notes))


def load_run_settings(source: str | None, overrides: Sequence[str]) -> RunSettings:
    """The run section alone, whatever is wrong elsewhere. It decides how the processes find one another."""
    sections: Sections = {}
    if source is not None:
        with suppress(InputError):
            sections = read_source(source)
    own = [override for override in overrides if override.startswith(("run.", "run="))]
    apply_changes(sections, parse_overrides(own))
    return validate({"run": sections.get("run", {})}).run


def parse_overrides(overrides: Sequence[str]) -> Sections:
    changes: Sections = {}
    for override in overrides:
        _merge(changes, _parse_override(override))
    return changes


def as_overrides(values: Mapping[str, Any]) -> list[str]:
    """The reverse of `parse_overrides`, for values by dotted key."""
    return [f"{key}={json.dumps(value, ensure_ascii=False, default=str)}" for key, value in values.items()]


def apply_changes(sections: Sections, changes: Sections) -> list[str]:
    """Changes `sections`, and returns notes for the user."""
    notes = _drop_outdated_geometry(sections, changes)
    notes += _drop_other_states_sizes(sections, changes)
    notes += _drop_other_samplers_tuning(sections, changes)
    notes += _drop_other_kinds_tuning(sections, changes)
    notes += [
        note for name in ("ansatz", "optimizer") for note in _drop_outdated_method(name, sections, changes)
    ]
    notes += _drop_outdated_lengths(sections, changes)
    _check_recipe_can_act(sections, changes)
    if "ecp" in changes.get("molecule", {}):
        # A file of the same name is read again.
        sections.get("molecule", {}).pop("ecp_tables", None)
    _merge(sections, changes)
    return notes


def read_source(source: str) -> Sections:
    path = Path(source)
    if is_preset(source) and not os.path.isfile(source):
        return {"molecule": {"preset": source}}
    if os.path.isdir(source):
        raise InputError(f"{source} is a directory. Give a file, such as {path / 'config.yaml'}.")
    if not os.path.exists(source):
        raise InputError(
            f"{source[:100]!r} is neither a file nor a preset.{did_you_mean(source, PRESETS)} Give a YAML "
            "settings file, a geometry or a name such as He or LiH; inline atoms go in molecule.atoms."
        )
    check_not_a_program(path)
    if path.suffix.lower() not in YAML_SUFFIXES or is_molecule(
        document := parse_yaml(read_text(path), source)
    ):
        return {"molecule": {"file": source}}
    sections = as_sections(document, source)
    if is_stored(path, text := read_text(path)):
        sections = completed(sections, is_dmcs=text.startswith(DMC_HEADER))
    for name, key in (("molecule", "file"), ("run", "start_from")):
        if type(given := sections.get(name, {}).get(key)) in (str, int) and given != "":
            sections[name][key] = str(path.parent / os.path.expanduser(str(given)))
    if below := sections.get("states", {}).get("below"):
        sections["states"]["below"] = [
            str(path.parent / os.path.expanduser(str(x))) if type(x) in (str, int) and x != "" else x
            for x in (below if isinstance(below, list) else [below])
        ]
    for name, key in (("molecule", "ecp"), ("pretrain", "basis")):
        if key in sections.get(name, {}):
            sections[name][key] = each_source(partial(located, folder=path.parent), sections[name][key])
    return sections


def as_sections(raw: Any, source: str) -> Sections:
    if not isinstance(raw, dict):
        raise InputError(f"{source} holds no settings. It needs at least 'molecule: {{preset: He}}'.")
    sections: Sections = {}
    for name, keys in raw.items():
        if name == "recipe":
            sections |= {} if keys is None else {name: keys}
            continue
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
    text = text.replace("\N{NO-BREAK SPACE}", " ") if name not in ("file", "start_from") else text
    # YAML would fold the newlines that separate atoms.
    value = text if name == "atoms" and "\n" in text else parse_yaml(text, override)
    return as_sections({section: {name: value} if dot else value}, override)


def _merge(sections: Sections, changes: Sections) -> None:
    for name, keys in changes.items():
        sections[name] = keys if name == "recipe" else sections.get(name, {}) | keys


def _drop_outdated_lengths(sections: Sections, changes: Sections) -> list[str]:
    """A budget among the overrides takes the place of the input's numbers of steps."""
    if not changes.get("run", {}).get("budget"):
        return []
    dropped = []
    for name, _, key in (dotted.partition(".") for dotted in sorted(LENGTHS)):
        if sections.get(name, {}).pop(key, None) is not None and key not in changes.get(name, {}):
            dropped.append(f"{name}.{key}")
    return [f"Left out of the input, since run.budget is given: {', '.join(dropped)}."] if dropped else []


def _is_resolved(sections: Sections) -> bool:
    """Like a run's config.yaml, which spells every default out."""
    return "recipe" in sections and sections.get("sampler", {}).keys() >= SamplerSettings.model_fields.keys()


def _drop_other_states_sizes(sections: Sections, changes: Sections) -> list[str]:
    """A ground state's anchored network has no function for a Rydberg orbital, and no second determinant."""
    given, asked = by_dotted_key(sections), by_dotted_key(changes)
    merged = {"states": sections.get("states", {}) | changes.get("states", {})}
    is_changed = has_several_states(sections) != has_several_states(merged)
    if not is_changed or not _is_resolved(sections) or given.get("ansatz.name") != "anchored":
        return []
    outdated = [key for key in _OF_A_NUMBER_OF_STATES if key in given]
    for name, _, key in (dotted.partition(".") for dotted in outdated):
        del sections[name][key]
    dropped = ", ".join(key for key in outdated if given[key] is not None and key not in asked)
    return [f"Chosen anew, for the new number of states: {dropped}."] if dropped else []


def _check_recipe_can_act(sections: Sections, changes: Sections) -> None:
    if (
        _is_resolved(sections)
        and str(changes.get("recipe", sections["recipe"])).lower() != str(sections["recipe"]).lower()
    ):
        raise InputError(
            "a stored run's settings are all spelt out, so another recipe would change none of them. Start "
            "a new run from the geometry."
        )


def _drop_outdated_geometry(sections: Sections, changes: Sections) -> list[str]:
    """Removes the input's settings that described a geometry which the overrides replace."""
    molecule, asked = sections.get("molecule", {}), changes.get("molecule", {})
    old, new = ({key: x[key] for key in SOURCES if x.get(key) is not None} for x in (molecule, asked))
    if not old or not new or _is_same_geometry(old, new):
        return []
    if sections.get("crystal", {}).get("lattice") is not None and "lattice" not in changes.get("crystal", {}):
        raise InputError(
            "the input's crystal.lattice belongs to its old atoms and their unit. Give it again with the new "
            "ones, or set crystal.lattice=null."
        )
    scan = sections.get("scan", {})
    scan.pop("frames", None)
    if _SCAN_LENGTHS & scan.keys() and not _SCAN_LENGTHS & changes.get("scan", {}).keys():
        # Those lengths were written in the old geometry's unit.
        scan["unit"] = scan.get("unit") or ("bohr" if "preset" in old else molecule.get("unit"))
    dropped = {key: molecule.pop(key, None) for key in (*SOURCES, *_OF_A_GEOMETRY)}
    missed = ", ".join(
        f"molecule.{key}={dropped[key]}"
        for key, usual in _OF_A_GEOMETRY.items()
        if dropped[key] not in (None, usual) and key not in asked
    )
    if not missed or "preset" in new:
        return []
    note = f"The new geometry does not take the old one's {missed}. Give that again if it still holds."
    # A file's format settles its unit.
    is_doubt = "atoms" in new or "charge" in missed or "multiplicity" in missed
    return [WARNING + note if is_doubt else note]


def _is_same_geometry(old: dict[str, Any], new: dict[str, Any]) -> bool:
    if old.keys() == new.keys() == {"file"}:
        with suppress(OSError, ValueError):
            return os.path.samefile(*(os.path.expanduser(str(each["file"])) for each in (old, new)))
    return old == new and "preset" not in new


def _drop_other_kinds_tuning(sections: Sections, changes: Sections) -> list[str]:
    """Removes what suited the anchored network and its optimizer alone, or any network but that."""
    old, asked = network_of(sections), by_dotted_key(changes)
    new = str(asked.get("ansatz.name", old)).strip().lower()
    given, outdated = by_dotted_key(sections), []
    optimizers = {chosen_name("optimizer", x.get("optimizer", {})) for x in (sections, changes)}
    if (old == "anchored") != (new == "anchored") and (new == "anchored" or "ansatz.name" in given):
        outdated = [*_OF_A_KIND_OF_NETWORK, *["pretrain.method"] * (given.get("pretrain.method") == "casscf")]
    elif old == "anchored" and "optimizer.name" in asked and len(optimizers) > 1:
        # A resolved config.yaml spells them out.
        tuned = by_dotted_key({"optimizer": defaults_beneath(sections).get("optimizer", {})})
        outdated = [key for key, value in tuned.items() if given.get(key) == value]
        outdated += ["optimizer.learning_rate", "optimizer.damping"] * bool(
            given.get("optimizer.layer_constraint")
        )
        outdated += ["optimizer.anneal_start"] + ["optimizer.norm_constraint"] * (
            given.get("optimizer.name") == "kfac"
        )
    for name, _, key in (dotted.partition(".") for dotted in outdated):
        sections.get(name, {}).pop(key, None)
    dropped = ", ".join(key for key in dict.fromkeys(outdated) if given.get(key) and key not in asked)
    return [f"Left out of the input, since they belong to another method: {dropped}."] if dropped else []


def _drop_other_samplers_tuning(sections: Sections, changes: Sections) -> list[str]:
    """Sweeps go with a finite range, and count their moves otherwise than the other samplers do."""
    given, asked = by_dotted_key(sections), by_dotted_key(changes)
    if "sampler.name" not in given:
        return []
    merged, was_sweep = given | asked, str(given["sampler.name"]).lower() == "sweep"
    is_ranged = (
        bool(merged.get("ansatz.range")) and str(merged.get("ansatz.name", "anchored")).lower() == "anchored"
    )
    if "sampler.name" in asked:
        is_sweep = str(asked["sampler.name"]).lower() == "sweep"
    else:
        is_sweep = was_sweep if is_ranged == bool(given.get("ansatz.range")) else is_ranged
    outdated = [f"sampler.{key}" for key in ("name", "moves", "burn_in") if is_sweep != was_sweep]
    for dotted in outdated:
        sections["sampler"].pop(dotted.partition(".")[2], None)
    dropped = ", ".join(key for key in outdated if key in given and key not in asked)
    return [f"Left out of the input, since they belong to another sampler: {dropped}."] if dropped else []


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
        if given.get(key) in (None, tolerated_keys(section, old).get(key)):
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
    if not dropped:
        return []
    return [f"Left out of the input, since {section}.name is {new}: {', '.join(dropped)}."]
