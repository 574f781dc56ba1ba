"""The curves of a scan's several states. A branch keeps its character where it crosses another."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

# Of a state's weight within all states of the point before, over the most that any state has.
_LEAST_KEPT = 0.3


class Branches(NamedTuple):
    """Each is (point, branch). Branches are numbered by their energies at the first point."""

    ranks: np.ndarray  # its place in that point's `states`
    kept: np.ndarray  # its weight within the states of the point before; 1 at the first point

    @classmethod
    def of(cls, count: int, overlaps: Sequence[np.ndarray]) -> "Branches":
        """`overlaps` are (state before, state after), between consecutive points."""
        ranks, kept = [np.arange(count)], [np.ones(count)]
        for each in overlaps:
            ranks.append(linear_sum_assignment(each[ranks[-1]] ** 2, maximize=True)[1])
            kept.append((each**2).sum(0)[ranks[-1]])
        return cls(np.array(ranks), np.array(kept))

    def breaks(self) -> Iterator[tuple[int, int]]:
        """The row and the branch of each state that the point before does not have."""
        for row, branch in np.argwhere(self.kept < _LEAST_KEPT * self.kept.max(1, keepdims=True)):
            yield int(row), int(branch)
