"""The error of a correlated series' mean, by blocking (Flyvbjerg and Petersen)."""

from dataclasses import dataclass

import numpy as np

_FEWEST_BLOCKS = 16  # of a covariance


@dataclass(frozen=True)
class Estimate:
    mean: float
    error: float
    autocorrelation_time: float  # steps per independent sample: (error / error without blocking)²
    block_size: int
    blocks: int
    settled: bool  # whether a block size met the criterion; if not, `error` is the largest of any size


def blocking_errors(series: np.ndarray) -> np.ndarray:
    """The standard error of the mean for block sizes 1, 2, 4, ..., down to two blocks."""
    errors = []
    while len(series) >= 2:
        errors.append(series.std(ddof=1) / np.sqrt(len(series)))
        series = series[: len(series) // 2 * 2].reshape(-1, 2).mean(1)
    return np.array(errors)


def reblock(series: np.ndarray) -> Estimate:
    """Takes the smallest block size B with B³ > 2 n (error_B / error_1)⁴, as pyblock does. Needs n ≥ 2."""
    series = np.asarray(series, np.float64)
    errors = blocking_errors(series)
    if errors[0] == 0:
        return Estimate(float(series.mean()), 0.0, 1.0, 1, len(series), True)
    times = (errors / errors[0]) ** 2
    long_enough = np.flatnonzero(8.0 ** np.arange(len(errors)) > 2 * len(series) * times**2)
    level = int(long_enough[0] if len(long_enough) else errors.argmax())
    return Estimate(
        mean=float(series.mean()),
        error=float(errors[level]),
        autocorrelation_time=float(times[level]),
        block_size=2**level,
        blocks=len(series) >> level,
        settled=len(long_enough) > 0,
    )


def covariance_of_means(rows: np.ndarray) -> np.ndarray:
    """(step, n) -> (n, n). All columns take the longest block that any needs, if enough of those fit."""
    size = min(max(reblock(column).block_size for column in rows.T), max(len(rows) // _FEWEST_BLOCKS, 1))
    blocks = rows[: len(rows) // size * size].reshape(-1, size, rows.shape[1]).mean(1)
    return np.atleast_2d(np.cov(blocks.T)) * size / len(rows)


def trend(series: np.ndarray) -> tuple[float, float]:
    """How far a straight line through the series rises from start to end, and that rise's error."""
    time = (np.arange(len(series)) - (len(series) - 1) / 2) / len(series)
    rise = float(time @ series / (time @ time))
    # The noise is taken about the line, so that a drift cannot hide inside the error bar that it inflates.
    return rise, float(np.sqrt(12) * reblock(series - rise * time).error)
