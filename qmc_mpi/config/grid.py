"""A campaign's grid: every input, with every combination of the values that are varied."""

import json
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from qmc_mpi.config.identity import LAUNCH
from qmc_mpi.config.loading import parse_overrides
from qmc_mpi.config.settings import by_dotted_key
from qmc_mpi.config.yaml_text import parse_yaml
from qmc_mpi.errors import InputError

MOST_RUNS = 10_000
_LONGEST_NAME = 200  # bytes, which leaves room in a file system's 255

Axes = Mapping[str, Sequence[Any]]  # the values of each dotted key


class Member(NamedTuple):
    name: str  # of its directory
    source: str
    overrides: list[str]


def parse_axes(texts: Sequence[str]) -> Axes:
    """Each is KEY=A,B,C, or KEY=FIRST..LAST for whole numbers."""
    axes: dict[str, list[Any]] = {}
    for text in texts:
        key, _, listed = (part.strip() for part in text.partition("="))
        if re.search(r"\d,0\d\d(,|$)", listed):
            raise InputError(f"--vary {text[:80]}: a comma parts two values, so write 10000, not 10,000.")
        if key in axes:
            raise InputError(f"--vary names {key} twice. List all its values at once, as in {key}=A,B.")
        if ends := re.fullmatch(r"([0-9]{1,10})\.\.([0-9]{1,10})", listed):
            axes[key] = list(range(int(ends[1]), int(ends[2]) + 1)[: MOST_RUNS + 1])
        else:
            is_list = listed.startswith("[") and listed.count("[") == 1 and listed.endswith("]")
            axes[key] = parse_yaml(listed if is_list else f"[{listed}]", f"--vary {text}")
    return axes


def members(sources: Sequence[str], axes: Axes, common: Sequence[str]) -> list[Member]:
    """The last key varies fastest. A member's name does not depend on the other values."""
    for key, values in axes.items():
        if not isinstance(values, list | tuple | range) or not values:
            raise InputError(f"{key[:80]} has no list of values to vary. Write it as in run.seed=0,1,2.")
    if (count := len(sources) * math.prod(map(len, axes.values()))) > MOST_RUNS:
        raise InputError(f"the grid has {count:,} runs or more, and the limit is {MOST_RUNS:,}. Split it.")
    fixed = by_dotted_key(parse_overrides(common))
    for key, values in axes.items():
        _check_axis(key, values, fixed)
    short = {key: key.removesuffix(".name").rpartition(".")[2] for key in axes}
    labels = [key if [*short.values()].count(label) > 1 else label for key, label in short.items()]
    found = []
    for source, *values in product(sources, *axes.values()):
        parts = [Path(source).stem, *(f"{x}-{_text(y)}" for x, y in zip(labels, values, strict=True))]
        name = re.sub(r"[^\w.+-]+", "-", "_".join(parts)).lstrip(".-") or "run"
        own = [f"{key}={_as_yaml(value)}" for key, value in zip(axes, values, strict=True)]
        found.append(Member(name.encode()[:_LONGEST_NAME].decode(errors="ignore"), source, [*common, *own]))
    name, count = Counter(each.name for each in found).most_common(1)[0]
    if count > 1:
        raise InputError(
            f"{count} runs would share the directory {name}. Give each value once, and each input a name of "
            "its own."
        )
    return found


def _check_axis(key: str, values: Sequence[Any], fixed: Mapping[str, Any]) -> None:
    varied = {x for value in values for x in by_dotted_key(parse_overrides([f"{key}={_as_yaml(value)}"]))}
    for name in sorted(varied & LAUNCH):
        raise InputError(
            f"{name} holds for the whole job, and cannot vary. Start one campaign for each value."
        )
    for name in sorted(varied & fixed.keys()):
        raise InputError(f"{name} is both varied and set for all runs. Leave one of the two out.")


def _as_yaml(value: Any) -> str:
    return json.dumps(value, default=str, ensure_ascii=False)


def _text(value: Any) -> str:
    if isinstance(value, Mapping):
        return "-".join(map(_text, value.values()))
    if isinstance(value, list | tuple):
        return "-".join(map(_text, value))
    return value if isinstance(value, str) else _as_yaml(value)
