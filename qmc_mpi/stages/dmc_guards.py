"""Ends a DMC run whose numbers have stopped meaning anything, before a checkpoint can hold them."""

import math

import numpy as np

from qmc_mpi.errors import Diverged
from qmc_mpi.estimators.trust import Columns

_RECENT_STEPS = 20
_LEAST_ACCEPTANCE = 2 / 3
# Rounding alone can make a determinant singular now and then.
_MASKED_ONE_IN, _MASKED_ANYWAY = 10_000, 10
# The effective population is the walkers' number over 1 + spread².
_WIDEST_SPREAD = 3.0
# In standard deviations of the trial function's local energy, which no sound projection gains.
_DEEPEST_FALL = 5.0


def check_step(series: Columns, step: int, time_step: float, walkers: int) -> None:
    """`series` is filled up to `step`. Every process must call this; it is the same on all."""
    if cause := _cause(series, step, time_step, walkers):
        fault, remedy = cause
        raise Diverged(
            f"DMC stopped at step {step} of time step {time_step:g}: {fault}. {remedy} The checkpoints are "
            "whole, and other time steps' walks will be reused."
        )


def _cause(series: Columns, step: int, time_step: float, walkers: int) -> tuple[str, str] | None:
    now = {name: values[step - 1] for name, values in series.items()}
    masked = int(series["masked"][:step].sum()) if now["masked"] else 0
    if not math.isfinite(now["energy"]) or masked > _MASKED_ANYWAY + step * walkers / _MASKED_ONE_IN:
        return f"the local energy is not finite, for {masked} sample(s) so far", "Try run.precision=float64."
    is_judged = step > _RECENT_STEPS
    recent = {
        name: series[name][max(step - _RECENT_STEPS, 0) : step].mean() for name in ("acceptance", "energy")
    }
    pace = now["effective_time_step"] / time_step
    has_enough_moves = is_judged or (step > 1 and step * walkers > 1000)
    if has_enough_moves and min(recent["acceptance"], pace) < _LEAST_ACCEPTANCE:
        fault = (
            f"the time step is far too large, since {recent['acceptance']:.0%} of the moves are accepted and "
            f"{pace:.0%} of the diffusion is"
        )
        return fault, f"Try dmc.time_step={time_step / 5:.2g}."
    remedy = "Lower dmc.time_step, raise dmc.walkers, or train the wavefunction for longer."
    if now["stuck"] > 0.5 or now["weight_spread"] > _WIDEST_SPREAD:
        kind = "stuck walkers' copies" if now["stuck"] > 0.5 else "a few walkers"
        return f"the population has collapsed onto {kind}", remedy
    if is_judged:
        start = series["energy"][:_RECENT_STEPS].mean()
        reach = max(_DEEPEST_FALL * np.sqrt(np.median(series["variance"][:_RECENT_STEPS])), 0.1 * abs(start))
        if recent["energy"] < start - reach:
            return (
                f"the population has collapsed into a hole, from {start:.4g} to {recent['energy']:.4g} Ha",
                remedy,
            )
    return None
