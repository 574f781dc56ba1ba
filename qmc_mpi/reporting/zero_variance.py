"""Extrapolates the energies of ever better wavefunctions along E = E0 + k × variance."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from qmc_mpi.estimators.reblocking import reblock
from qmc_mpi.reporting.groups import Group
from qmc_mpi.reporting.runs import Run
from qmc_mpi.reporting.sums import Sum

# A slope must be so many of its errors above zero.
_CLEAR = 2


class Points(NamedTuple):
    """Of one system's runs."""

    energies: np.ndarray
    energy_errors: np.ndarray
    variances: np.ndarray
    variance_errors: np.ndarray


class Fit(NamedTuple):
    energy: float  # hartree
    error: float
    slope: float  # 1/hartree
    slope_error: float

    @property
    def is_usable(self) -> bool:
        return self.slope > _CLEAR * self.slope_error


class Extrapolation(NamedTuple):
    text: str
    runs: int
    fit: Fit


def fitted(systems: Sequence[Points], factors: Sequence[float]) -> Fit:
    """The sum of the systems' intercepts times `factors`. All the systems share one slope."""
    energies, energy_errors, variances, variance_errors = map(np.concatenate, zip(*systems, strict=True))
    owners = np.repeat(np.eye(len(systems)), [len(each.energies) for each in systems], axis=0)
    design, solution = np.column_stack([owners, variances]), np.zeros(len(systems) + 1)
    for _ in range(3):
        # A variance's error moves its point along the line too.
        weights = 1 / np.maximum(np.hypot(energy_errors, solution[-1] * variance_errors), 1e-9)
        inverse = np.linalg.pinv(design * weights[:, None])
        solution = inverse @ (energies * weights)
    misfit = np.sum(((design @ solution - energies) * weights) ** 2) / max(len(energies) - len(solution), 1)
    # Points that miss the line by more than their error bars make it that much less certain.
    covariance, wanted = inverse @ inverse.T * max(misfit, 1), np.array([*factors, 0])
    errors = np.sqrt([wanted @ covariance @ wanted, covariance[-1, -1]])
    return Fit(float(wanted @ solution), float(errors[0]), float(solution[-1]), float(errors[1]))


def extrapolations(groups: Sequence[Group], sums: Sequence[Sum]) -> Iterator[Extrapolation]:
    """For each system that has finished runs of two networks or more, and for the sums of such systems."""
    by_system: dict[Hashable, list[Run]] = defaultdict(list)
    for run in (run for group in groups for run in group.runs if not run.is_provisional):
        if run.settings.potential.is_coulombs and run.variance is not None and not run.settings.states.below:
            by_system[_system(run)].append(run)
    several = {
        key: runs
        for key, runs in by_system.items()
        if len({run.network for run in runs}) > 1 and len({run.variance for run in runs}) > 1
    }
    wanted: dict[frozenset[tuple[Hashable, float]], str] = {
        frozenset({(key, 1.0)}): f"{runs[0].system}, as in {runs[0].name}" for key, runs in several.items()
    }
    for each in sums:
        factors: dict[Hashable, float] = defaultdict(float)
        for group, factor in each.factors.items():
            factors[_system(group.first)] += factor
        terms = frozenset((key, factor) for key, factor in factors.items() if factor)
        if terms and factors.keys() <= by_system.keys() and any(key in several for key, _ in terms):
            wanted.setdefault(terms, each.text)
    for terms, text in wanted.items():
        systems = [by_system[key] for key, _ in terms]
        fit = fitted(list(map(_points, systems)), [factor for _, factor in terms])
        yield Extrapolation(text, sum(map(len, systems)), fit)


def _system(run: Run) -> Hashable:
    molecule = run.molecule
    # The quadrature of a pseudopotential adds a variance of its own.
    rule = run.settings.potential.quadrature if molecule.pseudopotentials else None
    state = (molecule.charge, molecule.cell, molecule.multiplicity, frozenset(run.nuclei))
    return molecule.symbols, np.round(molecule.coordinates, 4).tobytes(), state, rule


def _points(runs: list[Run]) -> Points:
    def variance_error(run: Run) -> float:
        variances = run.evaluation.get("variance", np.zeros(0))
        return reblock(finite).error if len(finite := variances[np.isfinite(variances)]) > 1 else 0.0

    return Points(*np.array([(run.energy, run.error, run.variance, variance_error(run)) for run in runs]).T)
