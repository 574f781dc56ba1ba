"""Runs that differ only in their seed, taken together."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, stdev

from qmc_mpi.config.identity import LENGTHS, MEASUREMENT, differences
from qmc_mpi.reporting.runs import Run
from qmc_mpi.storage.marks import are_alike

# What may differ between repeats of one calculation.
_FREE = MEASUREMENT - {"sampler.walkers", "run.precision", "run.matmul_precision"} | {"recipe"}


@dataclass(frozen=True, eq=False)
class Group:
    name: str
    runs: tuple[Run, ...]  # each has an energy

    @property
    def first(self) -> Run:
        return self.runs[0]

    @property
    def energies(self) -> list[float]:
        return [run.energy for run in self.runs if run.energy is not None]

    @property
    def energy(self) -> float:
        return fmean(self.energies)

    @property
    def sampling_error(self) -> float:
        """Of the mean."""
        return math.hypot(*(run.error or 0 for run in self.runs)) / len(self.runs)

    @property
    def error(self) -> float:
        """Of the mean. The scatter holds the sampling's noise too, but a few seeds can agree by luck."""
        return max(self.sampling_error, (self.scatter or 0) / len(self.runs) ** 0.5)

    @property
    def scatter(self) -> float | None:
        """The standard deviation between seeds."""
        return stdev(self.energies) if len(self.runs) > 1 else None

    def by_dmc(self) -> "Group":
        """With DMC's energies in the place of VMC's. Every run must have one."""
        walked = ((run, run.dmc or {}) for run in self.runs)
        return Group(
            self.name, tuple(replace(run, energy=x["energy"], error=x["energy_error"]) for run, x in walked)
        )


def by_seed(runs: Sequence[Run]) -> list[Group]:
    """Of the runs that have an energy. A copy of a run has its seed, and so stays apart."""
    found: list[list[Run]] = []
    for run in (run for run in runs if run.energy is not None):
        home = next((group for group in found if all(_are_repeats(run, other) for other in group)), None)
        if home is None:
            found.append(home := [])
        home.append(run)
    systems = [group[0].system for group in found]
    return [Group(_name(group, is_only=systems.count(group[0].system) == 1), tuple(group)) for group in found]


def _are_repeats(one: Run, other: Run) -> bool:
    # Each seed fits its own number of steps into a budget.
    fill_budgets = all(
        x.settings.run.budget and x.train_steps == x.settings.train.steps for x in (one, other)
    )
    return (
        one.settings.run.seed != other.settings.run.seed
        and (fill_budgets or one.train_steps == other.train_steps)
        and (one.is_provisional, one.network) == (other.is_provisional, other.network)
        and are_alike(one.potential_marks, other.potential_marks)
        and not differences(one.settings, other.settings, _FREE | LENGTHS if fill_budgets else _FREE)
    )


def _name(runs: list[Run], *, is_only: bool) -> str:
    name = runs[0].system if is_only else runs[0].name
    return f"{name} (mean of {len(runs)})" if len(runs) > 1 else name
