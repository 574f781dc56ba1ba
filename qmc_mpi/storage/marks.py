"""The numbers by which stored files recognise a script's potential and observables."""

from typing import Any, TypedDict

import numpy as np


class Marks(TypedDict):
    values: dict[str, list[float]]  # on fixed walkers; by a potential's terms, or by an observable's shape
    constants: list[float]  # every number in the traced function, since a cut-off can move between walkers
    traced_by: str  # the versions, on which those constants also depend


def are_alike(one: Marks | None, other: Marks | None) -> bool:
    """Up to the rounding of another machine. None stands for no function."""
    if one is None or other is None:
        return one is other
    if one["traced_by"] == other["traced_by"] and not _close(one["constants"], other["constants"], 0):
        return False
    here, there = one["values"], other["values"]
    return here.keys() == there.keys() and all(_close(here[name], there[name], 1e-9) for name in here)


def has_observables(stored: dict[str, Any], wanted: dict[str, Marks], *, and_no_others: bool = False) -> bool:
    """Both hold marks by name."""
    has_all = all(are_alike(stored.get(name), marks) for name, marks in wanted.items())
    return has_all and not (and_no_others and stored.keys() - wanted.keys())


def _close(one: list[float], other: list[float], slack: float) -> bool:
    return len(one) == len(other) and np.allclose(one, other, rtol=1e-9, atol=slack)
