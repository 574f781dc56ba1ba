"""From DMC's series to energies, their extrapolation to zero time step, and the reasons to doubt them."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from qmc_mpi.estimators.reblocking import reblock
from qmc_mpi.estimators.trust import FEWEST_BLOCKS, FEWEST_STEPS, SIGNIFICANT, Columns, Doubt, drift

# Of imaginary time, in 1/hartree: several times what a neutral atom's valence excitation takes to decay.
# An ion is quicker, and takes the share `relaxation` of them.
EQUILIBRATION_TIME = 10.0
CORRECTION_TIME = 10.0
_LOW_ACCEPTANCE = 0.9
# The correction is given up where it would leave under this share of the steps' statistical weight.
_LEAST_KEPT = 0.5


def step_weights(
    series: Columns, time_step: float, skipped: int, relaxation: float
) -> tuple[np.ndarray, float]:
    """For the steps after the first `skipped`, the factors that undo population control, with mean 1.

    Also the imaginary time that they reach back: less than CORRECTION_TIME if that is too noisy.
    """
    growth = series["growth_energy"]
    totals = np.cumsum(np.append(0, series["effective_time_step"] * (growth[skipped:].mean() - growth)))
    ends = np.arange(skipped, len(growth)) + 1
    # A shorter window for the first steps would weight them unlike the rest.
    window = max(1, min(round(relaxation * CORRECTION_TIME / time_step), skipped + 1))
    while True:
        logs = totals[ends] - totals[ends - window]
        weights = np.exp(logs - logs.max())
        weights /= weights.mean()
        if window == 1 or 1 / (weights**2).mean() >= _LEAST_KEPT:
            return weights, window * time_step
        window //= 2


def weighted_series(energies: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Its plain mean is the weighted one, and to first order its fluctuations are that mean's."""
    mean = (weights * energies).mean()
    return mean + weights * (energies - mean)


def time_step_result(
    series: Columns, time_step: float, skipped: int, relaxation: float = 1.0
) -> dict[str, Any]:
    """`series` includes the `skipped` steps of equilibration."""
    weights, correction_time = step_weights(series, time_step, skipped, relaxation)
    measured = {name: values[skipped:] for name, values in series.items()}
    estimate = reblock(weighted_series(measured["energy"], weights))
    return {
        "time_step": time_step,
        "energy": estimate.mean,
        "energy_error": estimate.error,
        # Population control biases both alike, so they share its correction.
        "growth_energy": estimate.mean + float((measured["growth_energy"] - measured["energy"]).mean()),
        "variance": float(measured["variance"].mean() + measured["energy"].var()),
        "autocorrelation_time": estimate.autocorrelation_time,
        "block_size": estimate.block_size,
        "population_correction": estimate.mean - float(measured["energy"].mean()),
        "correction_time": correction_time,
        "acceptance": float(measured["acceptance"].mean()),
        "effective_time_step": float(measured["effective_time_step"][-1]),
        "weight_spread": float(measured["weight_spread"].mean()),
        "max_age": int(measured["max_age"].max()),
        "branched": int(measured["branched"].sum()),
        "masked": int(measured["masked"].sum()),
        "steps": len(measured["energy"]),
        "equilibration": skipped,
    }


def extrapolated(results: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """A weighted straight line through the time steps' energies. One time step's is taken as it is."""
    keys = ("energy", "energy_error", "growth_energy")
    steps, energies, errors, growth = (np.array([x[key] for x in results]) for key in ("time_step", *keys))
    if len(results) == 1:
        return {key: results[0][key] for key in keys} | {"slope": None, "chi_squared": None}
    # An exact wavefunction has no error bar.
    errors = np.maximum(errors, 1e-12)
    solver = np.linalg.pinv(np.stack([1 / errors, steps / errors], 1))
    energy, slope = solver @ (energies / errors)
    misfit = (((energy + slope * steps - energies) / errors) ** 2).sum()
    return {
        "energy": float(energy),
        "energy_error": float(np.linalg.norm(solver[0])),
        "growth_energy": float(solver[0] @ (growth / errors)),
        "slope": float(slope),
        "chi_squared": float(misfit) if len(results) > 2 else None,
    }


def series_doubts(series: Columns, found: dict[str, Any], relaxation: float = 1.0) -> Iterator[Doubt]:
    """Of one time step, whose `time_step_result` is `found`."""
    time_step, steps, skipped = found["time_step"], found["steps"], found["equilibration"]
    values = weighted_series(
        series["energy"][skipped:], step_weights(series, time_step, skipped, relaxation)[0]
    )
    estimate, at = reblock(values), f"At time step {time_step:g}"
    settling = relaxation * EQUILIBRATION_TIME
    # The slowest fluctuations take a tenth of that, however quiet a shorter series looks.
    is_brief = steps < FEWEST_STEPS or steps * time_step < 2 * settling
    if is_brief or not estimate.settled or estimate.blocks < FEWEST_BLOCKS:
        wanted = max(4 * steps, math.ceil(10 * settling / time_step))
        yield Doubt(
            "dmc_too_short",
            f"{at}, {steps} steps are too few for a reliable error bar. Set dmc.steps={wanted}.",
        )
    if drifting := drift(values):
        text = f"{at}, the energy drifts by {1e3 * drifting[0]:.2f} mHa."
        yield Doubt("dmc_drift", f"{text} Set dmc.equilibration={skipped + steps}.")
    if (elapsed := skipped * time_step) < settling / 5:
        text = f"{at}, the equilibration lasts only {elapsed:.2g}/Ha. Raise dmc.equilibration."
        yield Doubt("dmc_unequilibrated", text)
    elif found["correction_time"] < 0.6 * min(relaxation * CORRECTION_TIME, elapsed):
        text = f"{at}, the population fluctuates too much to remove its bias. Raise dmc.walkers."
        yield Doubt("dmc_population", text)
    if found["acceptance"] < _LOW_ACCEPTANCE:
        text = f"{at}, only {found['acceptance']:.0%} of the moves are accepted. Add a smaller dmc.time_step."
        yield Doubt("dmc_low_acceptance", text)
    if found["masked"]:
        text = f"{at}, {found['masked']} move(s) had no finite energy. Try run.precision=float64."
        yield Doubt("dmc_masked", text)


def fit_doubts(fit: dict[str, Any], time_steps: int, vmc: dict[str, Any]) -> Iterator[Doubt]:
    """`vmc` is the trial function's result."""
    # Passed by chance about once in a thousand times.
    if fit["chi_squared"] is not None and fit["chi_squared"] > 8 + 3 * (time_steps - 2):
        text = (
            f"The energies do not lie on a line (chi^2 = {fit['chi_squared']:.1f}), "
            "so the extrapolation is doubtful. Leave out the largest dmc.time_step, and add a smaller one."
        )
        yield Doubt("dmc_not_linear", text)
    if vmc["energy"] is not None:
        gap, error = fit["energy"] - vmc["energy"], math.hypot(fit["energy_error"], vmc["energy_error"])
        if gap > max(SIGNIFICANT * error, 1e-6):
            text = f"DMC lies {1e3 * gap:.2f} mHa above VMC, which is a time-step error. Lower dmc.time_step."
            yield Doubt("dmc_above_vmc", text)


def growth_doubts(fit: dict[str, Any], scales: str | None) -> Iterator[Doubt]:
    """The weights grow by local energies that are cut off, and the mixed energy averages whole ones.

    The two share their noise, so any gap is systematic. It matters once it is beyond the error bar.
    """
    gap = fit["growth_energy"] - fit["energy"]
    if abs(gap) > max(SIGNIFICANT * fit["energy_error"], 1e-5):
        remedy = (
            "Start new walks with dmc.time_step=auto dmc.scales=nuclear."
            if scales == "fixed"
            else "Lower dmc.time_step, or train for longer with ansatz.cusp=true."
        )
        text = (
            f"The growth energy differs from the mixed energy by {1e3 * gap:.2f} mHa, so the weights do not "
            f"follow the local energy, and the result is biased. {remedy}"
        )
        yield Doubt("dmc_growth", text)
