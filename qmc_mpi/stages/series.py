"""The rows of a stage's steps, kept for its statistics and its checkpoints."""

from collections.abc import Mapping
from typing import Any

import numpy as np


class Series:
    def __init__(self, steps: int, done: int, stored: Mapping[str, np.ndarray]) -> None:
        """`stored` has the first `done` rows. A column that it lacks is NaN in those."""
        self._steps = steps
        self.columns: dict[str, np.ndarray] = {}  # (step, ...) by name; a snapshot can hold this very dict
        for name, values in stored.items():
            self._column(name, values.shape[1:])[:done] = values[:done]

    def record(self, number: int, row: Mapping[str, Any]) -> None:
        """Of the step with this number, from 1."""
        for name, value in row.items():
            self._column(name, np.shape(value))[number - 1] = value

    def resize(self, steps: int) -> None:
        """Drops the rows after so many steps, or makes room for more."""
        self._steps = steps
        for name, values in [*self.columns.items()]:
            del self.columns[name]
            self._column(name, values.shape[1:])[: len(values)] = values[:steps]

    def _column(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name not in self.columns:
            self.columns[name] = np.full((self._steps, *shape), np.nan)
        return self.columns[name]
