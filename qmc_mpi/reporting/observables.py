"""result.json's observables, as text."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

_MOST_SHOWN = 6


def observable_rows(observables: Mapping[str, Any], symbols: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    """What it is, its value with the error, and its unit."""
    for name, found in observables.items():
        value, error, unit = found["value"], found["error"], found["unit"]
        if name == "forces":
            for index, row in enumerate(zip(value, error, strict=True)):
                yield f"force on {''.join(symbols[index : index + 1])}{index + 1}", _numbers(*row), unit
        elif name == "energy_terms":
            for term in value:
                label = term.replace("_", " " if term == "virial_ratio" else "-")
                yield label, _numbers(value[term], error[term]), "" if term == "virial_ratio" else unit
        elif name == "spin_squared":
            yield "S^2", _numbers(value, error), ""
        elif value is None:
            yield name, "no finite value", unit
        elif np.size(value) > _MOST_SHOWN:
            yield name, f"{' x '.join(map(str, np.shape(value)))} values, in result.json", unit
        else:
            yield "in density.cube" if name == "density" else name, _numbers(value, error), unit


def observable_lines(observables: Mapping[str, Any], symbols: Sequence[str]) -> list[str]:
    return [f"  {name}: {text} {unit}".rstrip() for name, text, unit in observable_rows(observables, symbols)]


def _numbers(values: Any, errors: Any) -> str:
    return ", ".join(f"{x:.5f} +/- {y:.5f}" for x, y in zip(np.ravel(values), np.ravel(errors), strict=True))
