"""Notices a training energy that has left every sensible range."""

import math
from collections.abc import Iterable
from typing import NamedTuple

MOST_WILD_STEPS = 50
# A wrecked wavefunction's energy passes through the sensible range now and then, which is no recovery.
_CALM_STEPS_TO_RECOVER = 10
# With fewer, a step's mean and spread are too noisy to judge.
FEWEST_SAMPLES = 16
_SMALLEST_MARGIN = 0.25  # hartree


class EnergyWatch(NamedTuple):
    best: float = math.inf  # hartree: the lowest that a step's mean plus standard deviation has been
    streak: int = 0  # steps from the first wild one on, until the run recovers
    wild: int = 0  # how many of those were wild
    calm: int = 0  # steps since the last wild one, within a streak

    def after(self, energy: float, variance: float, floor: float, margin: float) -> "EnergyWatch":
        """A step is wild below `floor`, or above the best by `margin` times its size.

        Adding the standard deviation keeps one lucky step from setting a mark that the rest cannot meet.
        """
        if not math.isfinite(energy + variance):
            return self._replace(streak=self.streak and self.streak + 1)
        if not floor <= energy <= self.best + max(margin * abs(self.best), _SMALLEST_MARGIN):
            return EnergyWatch(self.best, self.streak + 1, self.wild + 1)
        if self.streak and self.calm + 1 < _CALM_STEPS_TO_RECOVER:
            return self._replace(streak=self.streak + 1, calm=self.calm + 1)
        return EnergyWatch(min(self.best, energy + math.sqrt(variance)))


def energy_floor(charges: Iterable[int]) -> float:
    """Hartree. A fifth below the atoms' Thomas-Fermi energies, which lie far below any molecule's."""
    return -1.2 * 0.7687 * sum(charge ** (7 / 3) for charge in charges)
