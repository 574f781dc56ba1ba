"""Spans of time: how long steps take, and how that is put in words."""

import numpy as np

from qmc_mpi.config.settings import Settings
from qmc_mpi.estimators.trust import FEWEST_STEPS, Columns

# An evaluation's step lacks the update.
_EVALUATION_COST = 0.8
# What a step costs whatever its walkers, as a number of them; from lithium on one core.
_OVERHEAD_WALKERS = 30
_UNITS = (("days", 86400), ("h", 3600), ("min", 60))


def in_words(seconds: float) -> str:
    unit, size = next(((unit, size) for unit, size in _UNITS if seconds >= 2 * size), ("s", 1))
    return f"{max(seconds / size, 1):,.0f} {unit}"


def about(seconds: float) -> str:
    return f"about {in_words(seconds)}"


def seconds_for(
    settings: Settings, training: Columns | None, training_steps: float, evaluation_steps: float
) -> float | None:
    """At the pace of train.csv's last rows."""
    # The first step compiles.
    times = (training or {}).get("seconds", np.zeros(0))[1:][-FEWEST_STEPS:]
    if not np.isfinite(times).any():
        return None
    return float(np.nanmedian(times) * in_training_steps(settings, training_steps, evaluation_steps))


def in_training_steps(settings: Settings, training_steps: float, evaluation_steps: float) -> float:
    share = step_cost(settings.evaluation_walkers, settings.sampler.walkers)
    return training_steps + _EVALUATION_COST * share * evaluation_steps


def step_cost(walkers: int, timed_walkers: int) -> float:
    """Of a step with so many walkers, over that of the step that was timed."""
    return (walkers + _OVERHEAD_WALKERS) / (timed_walkers + _OVERHEAD_WALKERS)


def without_compilation(seconds: np.ndarray) -> np.ndarray:
    """Of each training step. A step that compiled, as each job's first does, counts as a usual one."""
    if not np.isfinite(seconds[1:]).any():
        return seconds
    # By its neighbours, since a later job may have had other ranks or walkers.
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(np.nan_to_num(seconds), 4, "reflect"), 9)
    usual = np.minimum(np.median(windows, axis=1), np.nanmax(seconds[1:]))
    compiled = (seconds > np.maximum(3 * usual, usual + 0.3)) | (np.arange(len(seconds)) == 0)
    return np.where(compiled & np.isfinite(seconds), usual, seconds)
