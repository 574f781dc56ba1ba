"""A scan's curve: its table, its plot, and the points at which its passes disagree."""

import math
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

from qmc_mpi.config.scanning import Point, Scan
from qmc_mpi.estimators.differences import steps_along
from qmc_mpi.estimators.trust import SIGNIFICANT
from qmc_mpi.molecule.geometry import format_atoms
from qmc_mpi.molecule.references import known_reference
from qmc_mpi.reporting.branches import Branches
from qmc_mpi.reporting.features import Feature, curve_features
from qmc_mpi.reporting.tables import Table, with_error
from qmc_mpi.reporting.text import csv_text

_MARKERS = {"forward": ">", "backward": "<", "fresh": "o"}


_OF_A_BRANCH = ("energy", "energy_error", "oscillator_strength", "spin_squared")


def _states(result: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return result.get("states") or [result]


class Row(NamedTuple):
    number: int
    length: float | None  # bohr
    results: dict[Point, Mapping[str, Any]]  # of the passes that have reached it
    reference: float | None
    tolerance: float

    @property
    def best(self) -> tuple[Point, Mapping[str, Any]]:
        """Each energy is an upper bound, so the lowest is the best. So is the sum over several states."""
        return min(self.results.items(), key=lambda item: sum(x["energy"] for x in _states(item[1])))

    @property
    def gap(self) -> float:
        """The most by which a pass lies above the best, if that is beyond both noise and the tolerance."""
        gaps = [
            (each["energy"] - best["energy"], math.hypot(each["energy_error"], best["energy_error"]))
            for result in self.results.values()
            for each, best in zip(_states(result), _states(self.best[1]), strict=True)
        ]
        return max(
            (gap for gap, error in gaps if gap > max(SIGNIFICANT * error, self.tolerance)), default=0.0
        )


class Curve:
    def __init__(
        self,
        scan: Scan,
        results: Mapping[Point, Mapping[str, Any]],
        overlaps: Callable[..., Any] | None = None,
    ) -> None:
        """With several states, `overlaps` gives those between the best runs of two points."""
        self._scan, asked = scan, scan.settings.scan
        self.rows = []
        for number, molecule in enumerate(scan.geometries):
            if own := {point: found for point, found in results.items() if point.number == number}:
                known = known_reference(molecule) if scan.settings.potential.is_coulombs else None
                length = asked.lengths[number] if asked.lengths else None
                self.rows.append(Row(number, length, own, known.energy if known else None, asked.tolerance))
        self._geometries = [scan.geometries[row.number] for row in self.rows]
        texts = [format_atoms(each.symbols, each.coordinates) for each in self._geometries]
        self._steps = steps_along(texts, [row.best[1] for row in self.rows])
        self._branches = None
        if overlaps:
            between = [overlaps(before.best, after.best) for before, after in pairwise(self.rows)]
            self._branches = Branches.of(scan.settings.states.count, between)

    def features(self) -> list[Feature]:
        numbers = [row.number for row in self.rows]
        return curve_features(self._geometries, numbers, self._steps, self._scan.settings.scan.bond)

    def _from_the_last(self) -> list[tuple[float | None, ...]]:
        """By row: the difference from the one before, its error, and their overlap if sampled together."""
        steps = self._steps
        return [
            (None,) * 3,
            *zip(steps.differences.tolist(), steps.errors.tolist(), steps.overlaps, strict=True),
        ]

    def _followed(self) -> list[list[Mapping[str, Any]]]:
        """(row, branch): its entry in the result's `states`, with its `rank` and `overlap`."""
        if self._branches is None:
            return [[] for _ in self.rows]
        return [
            [
                row.best[1]["states"][x] | {"rank": int(x), "overlap": min(float(y), 1) ** 0.5}
                for x, y in zip(*own, strict=True)
            ]
            for row, *own in zip(self.rows, *self._branches, strict=True)
        ]

    def csv(self) -> str:
        passes = self._scan.settings.scan.passes
        header = ["point", "length_bohr", "energy", "energy_error", "run", "disagree", "spin_squared"]
        header += ["reference_energy", "warning_kinds"]
        header += [f"{name}_{key}" for name in passes for key in ("energy", "energy_error")]
        followed, keys = self._followed(), (*_OF_A_BRANCH, "rank", "overlap")
        header += [f"branch{branch}_{key}" for branch in range(len(followed[0])) for key in keys]
        lines = []
        for row, states, step in zip(self.rows, followed, self._from_the_last(), strict=True):
            (point, best), by_pass = row.best, {x.direction: found for x, found in row.results.items()}
            line = [
                row.number,
                row.length,
                best["energy"],
                best["energy_error"],
                point.name,
                int(row.gap > 0),
            ]
            line += [best.get("observables", {}).get("spin_squared", {}).get("value"), row.reference]
            line += [" ".join(dict.fromkeys(best["warning_kinds"]))]
            line += [by_pass.get(x, {}).get(key) for x in passes for key in ("energy", "energy_error")]
            line += [each[key] for each in states for key in keys]
            lines.append([*line, " | ".join(best.get("warnings", ())), *step])
        return csv_text([*header, "warnings", "difference", "difference_error", "difference_overlap"], lines)

    def table(self) -> Table:
        followed = self._followed()
        lines = [
            [
                str(row.number),
                "" if row.length is None else f"{row.length:.4f}",
                "{energy:.6f} +/- {energy_error:.6f}".format(**row.best[1]),
                "" if row.reference is None else f"{1e3 * (row.best[1]['energy'] - row.reference):+.2f}",
                with_error(step[0], step[1]) if step[2] else "",
                *("{energy:.6f} +/- {energy_error:.6f}".format(**each) for each in states),
                row.best[0].name,
                " ".join((["passes_disagree"] if row.gap > 0 else []) + row.best[1]["warning_kinds"]),
            ]
            for row, states, step in zip(self.rows, followed, self._from_the_last(), strict=True)
        ]
        branches = [f"branch {branch} (Ha)" for branch in range(len(followed[0]))]
        header = ["point", "length (bohr)", "energy (Ha)", "above reference (mHa)", "correlated step (Ha)"]
        return Table("Scan", [*header, *branches, "run", "warnings"], lines)

    def warnings(self) -> list[str]:
        broken = [
            f"At point {self.rows[row].number}, branch {branch} resembles no state of the point before. "
            "Another has come down, or the step is too long. Raise states.count, or add points."
            for row, branch in (self._branches.breaks() if self._branches else ())
        ]
        networks = {row.best[1].get("parameters_sha256") for row in self.rows}
        if self._scan.settings.scan.shared and len(networks) > 1:
            broken.append("The points no longer have one network, so their errors may not cancel.")
        return broken + [
            f"At point {row.number} the passes disagree: one lies {1e3 * row.gap:.2f} mHa above "
            f"{row.best[0].name}. It lags behind, or follows another state. Raise scan.steps or train.steps, "
            "and compare their S^2."
            for row in self.rows
            if row.gap
        ]

    def picture(self) -> bytes:
        # Matplotlib is slow to import, and a report's tables need not wait for it.
        from qmc_mpi.reporting.figures import png_of

        return png_of((8, 5), self._draw)

    def _draw(self, figure: Any) -> None:
        axes = figure.subplots()

        def place(row: Row) -> float:
            return row.number if row.length is None else row.length

        for name in self._scan.settings.scan.passes:
            marks = [
                (place(row), found["energy"], found["energy_error"])
                for row in self.rows
                for point, found in row.results.items()
                if point.direction == name
            ]
            if marks and self._branches is None:
                x, y, errors = zip(*sorted(marks), strict=True)
                axes.errorbar(x, y, errors, marker=_MARKERS[name], markersize=4, capsize=3, lw=1, label=name)
        for branch, states in enumerate(zip(*self._followed(), strict=True)):
            y, errors = ([each[key] for each in states] for key in ("energy", "energy_error"))
            axes.errorbar([*map(place, self.rows)], y, errors, marker=".", lw=1, label=f"branch {branch}")
        if known := [(place(row), row.reference) for row in self.rows if row.reference is not None]:
            axes.plot(*zip(*known, strict=True), "k+", markersize=10, label="reference")
        if flagged := [(place(row), row.best[1]["energy"]) for row in self.rows if row.gap]:
            axes.plot(*zip(*flagged, strict=True), "ro", markersize=14, mfc="none", label="passes disagree")
        bond = self._scan.settings.scan.bond
        label = f"distance of atoms {bond[0]} and {bond[1]} (bohr)" if bond else "frame"
        axes.set(xlabel=label, ylabel="energy (Ha)", title=self._scan.molecule.formula)
        axes.xaxis.get_major_locator().set_params(integer=not bond)
        axes.ticklabel_format(axis="y", useOffset=False)
        axes.grid(alpha=0.25)
        axes.legend(frameon=False)
