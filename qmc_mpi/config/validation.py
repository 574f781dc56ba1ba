"""Checks raw settings against the schema, and words what is wrong."""

import re
import reprlib
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from qmc_mpi.config.foreign import foreign_key_hint
from qmc_mpi.config.settings import Settings
from qmc_mpi.errors import InputError, did_you_mean

_KEYS = list(Settings().flat())


def validate(raw: Mapping[str, Any]) -> Settings:
    try:
        return Settings.model_validate(raw)
    except ValidationError as error:
        # A misspelt key goes first, since other complaints may follow from it.
        first = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
    key = ".".join(map(str, first["loc"][:2]))
    if first["type"] == "extra_forbidden":
        raise unknown_key(key)
    message = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if len(first["loc"]) <= 1 and key != "recipe":
        raise InputError(f"{message}.")
    if isinstance(given := first["input"], str) and re.fullmatch(r"\d+(,\d+)+", given.strip()):
        message += ", written without a comma"
    raise InputError(f"{key} cannot be {reprlib.repr(first['input'])}: {message}.")


def unknown_key(key: str) -> InputError:
    section, _, name = key.rpartition(".")
    if name.isdecimal():
        return InputError(
            f"a number in {section or 'the settings'} has a comma, which YAML reads as the end of it. Write "
            "10000 or 10_000, not 10,000, and 0.5, not 0,5."
        )
    if hint := foreign_key_hint(key):
        return InputError(f"there is no setting {key!r}. {hint}")
    siblings = [known for known in _KEYS if known.startswith(f"{section}.")]
    elsewhere = [known for known in _KEYS if known.endswith(f".{name}")]
    if section == "molecule" and name == "spin":
        hint = " Did you mean 'molecule.multiplicity'? It is 2S+1."
    elif elsewhere and (siblings or not section):
        hint = f" Did you mean {' or '.join(map(repr, elsewhere))}?"
    elif siblings:
        names = [known.partition(".")[2] for known in siblings]
        hint = did_you_mean(name, names).replace("mean '", f"mean '{section}.")
        hint = hint or f" The settings of {section} are {', '.join(names)}."
    else:
        hint = did_you_mean(key, [*_KEYS, *Settings.model_fields])
        hint = (
            hint
            or f" The sections are {', '.join(name for name in Settings.model_fields if name != 'recipe')}."
        )
    return InputError(f"there is no setting {key!r}.{hint}")
