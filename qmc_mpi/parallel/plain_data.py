"""Values as JSON and raw arrays, for a channel that anyone on the network might write to.

Unlike a pickle, a message cannot name a function to call. It can only fill in this package's records.
"""

import dataclasses
import io
import json
import re
from argparse import Namespace
from collections.abc import Callable
from enum import Enum
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from qmc_mpi.errors import QmcError

# Not __main__, which runs when it is imported.
_OWN_MODULE = re.compile(r"qmc_mpi(\.[a-z]\w*)+")
_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}


def encode(value: Any) -> bytes:
    """One line of JSON, and then the arrays in NumPy's format. Raises TypeError for what is not data."""
    arrays: list[np.ndarray] = []
    stream = io.BytesIO()
    stream.write(json.dumps([_described(value, arrays), len(arrays)]).encode() + b"\n")
    for array in arrays:
        np.lib.format.write_array(stream, array, allow_pickle=False)
    return stream.getvalue()


def decode(message: bytes) -> Any:
    stream = io.BytesIO(message)
    try:
        description, count = json.loads(stream.readline())
        return _built(
            description, [np.lib.format.read_array(stream, allow_pickle=False) for _ in range(count)]
        )
    except (ValueError, TypeError, LookupError, AttributeError, ImportError) as error:
        raise QmcError(
            f"another process sent what is not this program's data ({error!s:.80}). Use one installation on "
            "every node, and give run.coordinator a port that no other job uses."
        ) from None


def _described(value: Any, arrays: list[np.ndarray]) -> Any:
    """A JSON scalar, or a list that begins with the value's kind."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if hasattr(value, "__array__"):
        arrays.append(np.asarray(value))
        return ["scalar" if isinstance(value, np.generic) else "array", len(arrays) - 1]
    if isinstance(value, Path):
        return ["path", str(value)]
    if kind in _COLLECTIONS.values():
        return [kind.__name__, *(_described(item, arrays) for item in value)]
    if kind is dict:
        return ["dict", *(_described(item, arrays) for item in value.items())]
    if kind is Namespace:
        return ["arguments", _described(vars(value), arrays)]
    return ["record", kind.__module__, kind.__name__, _described(_fields(value), arrays)]


def _fields(record: Any) -> Any:
    if _OWN_MODULE.fullmatch(type(record).__module__):
        if isinstance(record, BaseModel):
            return dict(record), record.model_fields_set
        if dataclasses.is_dataclass(record):
            return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
        if isinstance(record, tuple):
            return tuple(record)
        if isinstance(record, Enum):
            return (record.value,)
        if isinstance(record, QmcError):
            return record.args
    raise TypeError(f"a {type(record).__name__} is not plain data, so it cannot be sent to another process")


def _built(description: Any, arrays: list[np.ndarray]) -> Any:
    if not isinstance(description, list):
        return description
    kind, *parts = description
    items = [_built(part, arrays) for part in parts]
    if kind in _COLLECTIONS:
        return _COLLECTIONS[kind](items)
    builders: dict[str, Callable[..., Any]] = {
        "array": lambda index: arrays[index],
        "scalar": lambda index: arrays[index][()],
        "path": Path,
        "dict": lambda *pairs: dict(pairs),
        "arguments": lambda values: Namespace(**values),
        "record": _record,
    }
    return builders[kind](*items)


def _record(module: str, name: str, fields: Any) -> Any:
    kind = vars(import_module(module)).get(name) if _OWN_MODULE.fullmatch(module) else None
    # A module also holds the names that it has imported.
    if isinstance(kind, type) and kind.__module__ == module:
        if issubclass(kind, BaseModel):
            values, stated = fields
            return kind.model_construct(stated, **values)
        if dataclasses.is_dataclass(kind):
            record = object.__new__(kind)
            for field in dataclasses.fields(kind):
                object.__setattr__(record, field.name, fields[field.name])
            return record
        if issubclass(kind, tuple | Enum | QmcError):
            return kind(*fields)
    raise TypeError(f"{module}.{name} is not a record")
