"""How a step's report and a table name the columns of several states.

The first state that the run trains keeps the plain names. Any other's begin with 'state', and its number.
The geometries of a shared network are named likewise, with 'point'.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

T = TypeVar("T")
_PREFIX = re.compile(r"^(?:state|point)(\d+)_")


def prefix_of(number: int, first: int, kind: str = "state") -> str:
    return "" if number == first else f"{kind}{number}_"


def by_state(columns: Mapping[str, T], first: int = 0) -> dict[int, dict[str, T]]:
    """Under the plain names. What belongs to no state goes with the `first`."""
    found: dict[int, dict[str, T]] = {first: {}}
    for name, values in columns.items():
        match = _PREFIX.match(name)
        found.setdefault(int(match[1]) if match else first, {})[plain_name(name)] = values
    return dict(sorted(found.items()))


def plain_name(name: str) -> str:
    return _PREFIX.sub("", name)


def of_all_states(report: Mapping[str, T], name: str) -> list[T]:
    return [value for key, value in report.items() if plain_name(key) == name]


def picked(report: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """A table's row: those of the names that the report has, state after state."""
    prefixes = dict.fromkeys(key.removesuffix(plain_name(key)) for key in report)
    in_order = sorted(prefixes, key=lambda prefix: (len(prefix), prefix))
    return {key: report[key] for prefix in in_order for name in names if (key := prefix + name) in report}
