"""Notices a training energy that has left every sensible range."""

import math
from collections.abc import Iterable
from typing import NamedTuple

LONGEST_WILD_STREAK = 50  # steps
# With fewer, a step's mean and spread are too noisy to judge.
FEWEST_SAMPLES = 16
_SMALLEST_MARGIN = 0.25  # hartree


class EnergyWatch(NamedTuple):
    best: float = math.inf  # hartree: the lowest that a step's mean plus standard deviation has been
    streak: int = 0  # wild steps in a row

    def after(self, energy: float, variance: float, floor: float, margin: float) -> "EnergyWatch":
        """A step is wild below `floor`, or above the best by `margin` times its size.

        Adding the standard deviation keeps one lucky step from setting a mark that the rest cannot meet.
        """
        if not math.isfinite(energy + variance):
            return self
        if floor <= energy <= self.best + max(margin * abs(self.best), _SMALLEST_MARGIN):
            return EnergyWatch(min(self.best, energy + math.sqrt(variance)), 0)
        return EnergyWatch(self.best, self.streak + 1)


def energy_floor(charges: Iterable[int]) -> float:
    """Hartree. A fifth below the atoms' Thomas-Fermi energies, which lie far below any molecule's."""
    return -1.2 * 0.7687 * sum(charge ** (7 / 3) for charge in charges)
