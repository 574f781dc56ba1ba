"""What keeps a run's energy from being better."""

from collections.abc import Collection
from typing import Literal, NamedTuple

import numpy as np

from qmc_mpi.estimators.reblocking import reblock
from qmc_mpi.estimators.trust import FEWEST_STEPS, SIGNIFICANT, Columns

CHEMICAL_ACCURACY = 1.6e-3  # hartree
# A reference that is less sure than this cannot show that a run is good enough.
_USEFUL_UNCERTAINTY = 2 * CHEMICAL_ACCURACY
# With fewer, a step is mostly noise, and its overhead leaves it hardly cheaper.
FEWEST_WALKERS = 64
# Half that of the smallest recipe. A narrower network creeps on, far above where a wider one soon is.
_NARROWEST = 16
# Steps still pay while the variance falls by this share, from the second quarter of training to the last.
_NOTABLE_PROGRESS = 0.15

Limit = Literal["unbound", "spin", "steps", "walkers", "network", "sampling", "none"]


class Target(NamedTuple):
    """The best guess at the exact energy, in hartree."""

    energy: float
    uncertainty: float


class Evidence(NamedTuple):
    energy: float
    error: float
    warning_kinds: Collection[str]
    training: Columns | None
    walkers: int
    target: Target | None
    is_unbound: bool
    width: int | None  # of a built-in network

    @property
    def excess(self) -> float | None:
        """How far the energy lies above what would be good enough. None if nobody knows what would."""
        if self.target is None or self.target.uncertainty > _USEFUL_UNCERTAINTY:
            return None
        return self.energy - self.target.energy - CHEMICAL_ACCURACY


def limit_of(found: Evidence) -> Limit:
    kinds, excess = found.warning_kinds, found.excess
    if found.is_unbound:
        return "unbound"
    if found.training is not None and len(found.training["energy"]) < FEWEST_STEPS:
        return "walkers" if found.walkers < FEWEST_WALKERS else "steps"
    if "spin_contamination" in kinds:
        return "spin"
    is_noisy = "too_short" in kinds or found.error > CHEMICAL_ACCURACY / 2
    if excess is not None and excess < 0 and not is_noisy:
        return "none"
    if found.walkers < FEWEST_WALKERS:
        return "walkers"
    is_falling = "still_falling" in kinds or "disagrees_with_training" in kinds
    is_learning = found.training is None or _progress(found.training) > _NOTABLE_PROGRESS
    # Near the goal, only a longer evaluation can tell whether it has been reached. Above it, steps that
    # still lower the variance shrink the error bar too.
    reach = 0 if is_learning else 2 * found.error
    if excess is not None and excess < reach and is_noisy and not is_falling:
        return "sampling"
    if found.width is not None and found.width < _NARROWEST:
        return "network"
    jitter = 0 if found.training is None or is_falling else _jitter(found, found.training)
    gap = found.energy - found.target.energy if found.target else 0
    if jitter > max(gap / 2, CHEMICAL_ACCURACY):
        return "walkers"
    return "steps" if is_learning or "still_falling" in kinds else "network"


def _progress(training: Columns) -> float:
    """The share by which the variance has lately fallen. The energy follows it, with far more noise."""
    _, early, _, late = map(np.nanmedian, np.array_split(training["variance"], 4))
    return float(1 - late / early) if early > 0 else 0.0


def _jitter(found: Evidence, training: Columns) -> float:
    """The least by which the last steps' parameters are worse than their mean, which was evaluated."""
    energies = np.array_split(training["energy"], 4)[-1]
    if len(energies := energies[np.isfinite(energies)]) < 2:
        return 0.0
    end = reblock(energies)
    return float(end.mean - found.energy - SIGNIFICANT * np.hypot(end.error, found.error))
