"""Energy differences between nearby geometries, by correlated sampling, and their errors along a curve.

A walker of ψ is carried to the neighbour's ψ', and has the share h = Jψ'² / (ψ² + Jψ'²) there. A plain
reweighting would have infinite variance, since the nodes differ. So the neighbour's own walkers supply the
part of its energy that they sample better (Bennett, 1976), and every weight lies between 0 and 1:

    E' = ⟨(1 - h') E_L'⟩' + ⟨h'⟩' ⟨h E_L'⟩ / ⟨h⟩
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from qmc_mpi.estimators.reblocking import covariance_of_means
from qmc_mpi.estimators.trust import Columns

# For each neighbour, the means of h, of (1 - h) E_L, and of h E_L'.
PARTS = ("share", "kept", "lent")
# ⟨h⟩ + ⟨h'⟩' is 1 where the two wavefunctions are the same, and 0 where they have nothing in common.
_LEAST_OVERLAP = 0.5


def neighbour_sums(geometries: Sequence[str], series: Columns) -> dict[str, Any]:
    """result.json's `neighbours`. The means are the energy's, and then the parts for each geometry."""
    parts = np.stack([series[f"neighbours/{part}"] for part in PARTS], -1)
    rows = np.column_stack([series["energy"], parts.reshape(len(parts), -1)])
    return {
        "geometries": list(geometries),
        "means": rows.mean(0).tolist(),
        "covariance": covariance_of_means(rows).tolist(),
        "masked": int(series["samples"].sum() - series["neighbours/samples"].sum()),
    }


class Steps(NamedTuple):
    """From each point of a curve to the next, in hartree."""

    differences: np.ndarray
    covariance: np.ndarray
    overlaps: list[float | None]  # None where the two were sampled apart

    @property
    def errors(self) -> np.ndarray:
        return np.sqrt(self.covariance.diagonal().clip(0))

    def way(self, first: int, last: int) -> np.ndarray:
        """The signs with which the steps lead from one point to another."""
        steps = np.arange(len(self.differences))
        return (steps < last).astype(float) - (steps < first)

    def between(self, first: int, last: int) -> tuple[float, float]:
        """The energy of the last point above the first's, and its error."""
        way = self.way(first, last)
        return float(way @ self.differences), float(np.sqrt(max(way @ self.covariance @ way, 0)))


def steps_along(geometries: Sequence[str], results: Sequence[Mapping[str, Any]]) -> Steps:
    """`geometries` are the points' own, written as a result writes its neighbours."""
    measured = [_measured(result) for result in results]
    starts = np.cumsum([0, *(len(means) for means, _ in measured)])
    means = np.concatenate([own for own, _ in measured])
    slopes, differences, overlaps = np.zeros((len(results) - 1, len(means))), [], list[float | None]()
    for number, (first, second) in enumerate(pairwise(results)):
        here, there = _place(first, geometries[number + 1]), _place(second, geometries[number])
        is_one_network = first.get("parameters_sha256") == second.get("parameters_sha256")
        places = np.r_[starts[number] + here, starts[number + 1] + there]
        if is_one_network and len(places) == 2 * len(PARTS) and means[places[::3]].sum() >= _LEAST_OVERLAP:
            difference, slopes[number, places] = _correlated(*means[places])
            overlaps.append(float(means[places[::3]].sum()))
        else:
            difference = second["energy"] - first["energy"]
            slopes[number, starts[number : number + 2]] = -1, 1
            overlaps.append(None)
        differences.append(difference)
    covariance = block_diag(*(own for _, own in measured))
    return Steps(np.array(differences), slopes @ covariance @ slopes.T, overlaps)


def _measured(result: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """The means and their covariance."""
    found = result.get("neighbours") or {"means": [result["energy"]], "covariance": [[0.0]]}
    covariance = np.array(found["covariance"])
    # The energy's own error bar also sees walkers that keep to themselves.
    covariance[0, 0] = max(covariance[0, 0], result["energy_error"] ** 2)
    return np.array(found["means"]), covariance


def _place(result: Mapping[str, Any], geometry: str) -> np.ndarray:
    """Of that neighbour's parts among the means. Empty if it was not measured, or not at every walker."""
    found = result.get("neighbours")
    if not found or found["masked"] or geometry not in found["geometries"]:
        return np.arange(0)
    return 1 + len(PARTS) * found["geometries"].index(geometry) + np.arange(len(PARTS))


def _correlated(
    share: float, kept: float, lent: float, its_share: float, its_kept: float, its_lent: float
) -> tuple[float, list[float]]:
    """E' - E, and its derivatives by the six means."""
    ratio, there, here = its_share / share, lent / share, its_lent / its_share
    difference = its_kept + its_share * there - kept - share * here
    return difference, [-ratio * there - here, -1, ratio, there + here / ratio, 1, -1 / ratio]
