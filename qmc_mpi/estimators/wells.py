"""What a curve's energies say of its well and its barrier, with error bars. All is in atomic units."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Polynomial

from qmc_mpi.estimators.differences import Steps

# Of the lowest point's length: the stretch of a curve that a low polynomial can follow.
_SHORTEST, _LONGEST = 0.7, 1.45
_DEGREES = (2, 3, 4)
# Error bars, by which a well's walls or a barrier's top must stand out.
_CLEAR = 3


class Value(NamedTuple):
    value: float
    error: float


class Well(NamedTuple):
    length: Value
    curvature: Value
    depth: Value  # below the longest point
    points: int  # in the fit
    degree: int


def fitted_well(lengths: np.ndarray, steps: Steps) -> Well | None:
    """A polynomial in log R round the lowest point. None unless the curve rises on both sides of that.

    Each error also holds the change when 1/R takes the place of log R, which shows what the polynomial
    leaves out. The degree is the one for which the curvature's error is least.
    """
    # In the order of the lengths, of which one that is given twice counts once.
    order = np.unique(lengths, return_index=True)[1]
    lowest = int(np.argmin([steps.between(0, number)[0] for number in order]))
    rises = [_is_clear(steps.between(order[lowest], number)) for number in order]
    if not (any(rises[:lowest]) and any(rises[lowest:])):
        return None
    ratios = lengths[order] / lengths[order[lowest]]
    chosen = order[(ratios > _SHORTEST) & (ratios < _LONGEST) | (abs(np.arange(len(order)) - lowest) <= 1)]
    ways = np.array([steps.way(chosen[0], number) for number in (*chosen[1:], order[-1])])
    fits = (_fit(lengths[chosen], ways, steps, degree) for degree in _DEGREES if degree < len(chosen))
    return min(filter(None, fits), key=lambda well: well.curvature.error, default=None)


def _fit(lengths: np.ndarray, ways: np.ndarray, steps: Steps, degree: int) -> Well | None:
    """`ways` lead from the first of the `lengths` to each other one, and then to the curve's longest."""
    energies, covariance = ways @ steps.differences, ways @ steps.covariance @ ways.T
    # Exact energies have no error bars to weigh them by.
    whitening = np.linalg.inv(np.linalg.cholesky(covariance[:-1, :-1] + 1e-20 * np.eye(len(ways) - 1)))

    def figures(given: np.ndarray, is_log: bool) -> tuple[np.ndarray, float]:
        """The length, the curvature and the depth, and χ²."""
        x = np.log(lengths / lengths[0]) if is_log else 1 - lengths[0] / lengths
        design = whitening @ np.vander(x[1:], degree + 1, increasing=True)[:, 1:]
        found = np.linalg.lstsq(design, whitening @ given[:-1])[0]
        curve = Polynomial([0, *found])
        roots = [
            z.real for z in map(complex, curve.deriv().roots().tolist()) if not z.imag and 0 < z.real < x[-1]
        ]
        bottom = min((z for z in roots if curve.deriv(2)(z) > 0), key=curve, default=math.nan)
        length = lengths[0] * (math.exp(bottom) if is_log else 1 / (1 - bottom))
        slope = 1 / length if is_log else lengths[0] / length**2
        misfit = design @ found - whitening @ given[:-1]
        return np.array(
            [length, curve.deriv(2)(bottom) * slope**2, given[-1] - curve(bottom)]
        ), misfit @ misfit

    (values, misfit), nudge = figures(energies, True), 1e-7
    slopes = np.array([figures(energies + nudge * x, True)[0] - values for x in np.eye(len(ways))]) / nudge
    widening = max(misfit / max(len(lengths) - 1 - degree, 1), 1)
    variances = (
        widening * (slopes * (covariance @ slopes)).sum(0) + (figures(energies, False)[0] - values) ** 2
    )
    if not np.isfinite(variances).all():
        return None
    length, curvature, depth = map(Value, values.tolist(), np.sqrt(variances).tolist())
    return Well(length, curvature, depth, len(lengths), degree)


def barrier_points(steps: Steps, order: Sequence[int]) -> tuple[int, int, int] | None:
    """The highest point that stands above both of its sides, between the lowest point of each."""
    energy = np.append(0, steps.differences.cumsum()).item
    found = [
        (min(order[:place], key=energy), order[place], min(order[place + 1 :], key=energy))
        for place in range(1, len(order) - 1)
    ]
    clear = [x for x in found if all(_is_clear(steps.between(foot, x[1])) for foot in x[::2])]
    return max(clear, key=lambda points: energy(points[1]), default=None)


def _is_clear(rise: tuple[float, float]) -> bool:
    return rise[0] > _CLEAR * rise[1]
