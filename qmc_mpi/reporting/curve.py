"""A scan's curve: its table, its plot, and the points at which its passes disagree."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from qmc_mpi.config.scanning import Point, Scan
from qmc_mpi.estimators.trust import SIGNIFICANT
from qmc_mpi.molecule.references import known_reference
from qmc_mpi.reporting.figures import png_of
from qmc_mpi.reporting.summary import Table
from qmc_mpi.reporting.text import csv_text

_MARKERS = {"forward": ">", "backward": "<", "fresh": "o"}


class Row(NamedTuple):
    number: int
    length: float | None  # bohr
    results: dict[Point, Mapping[str, Any]]  # of the passes that have reached it
    reference: float | None
    tolerance: float

    @property
    def best(self) -> tuple[Point, Mapping[str, Any]]:
        """Each energy is an upper bound, so the lowest is the best."""
        return min(self.results.items(), key=lambda item: item[1]["energy"])

    @property
    def gap(self) -> float:
        """The most by which a pass lies above the best, if that is beyond both noise and the tolerance."""
        best = self.best[1]
        gaps = [
            (each["energy"] - best["energy"], math.hypot(each["energy_error"], best["energy_error"]))
            for each in self.results.values()
        ]
        return max(
            (gap for gap, error in gaps if gap > max(SIGNIFICANT * error, self.tolerance)), default=0.0
        )


class Curve:
    def __init__(self, scan: Scan, results: Mapping[Point, Mapping[str, Any]]) -> None:
        self._scan, asked = scan, scan.settings.scan
        self.rows = []
        for number, molecule in enumerate(scan.geometries):
            if own := {point: found for point, found in results.items() if point.number == number}:
                known = known_reference(molecule) if scan.settings.potential.is_coulombs else None
                length = asked.lengths[number] if asked.lengths else None
                self.rows.append(Row(number, length, own, known.energy if known else None, asked.tolerance))

    def csv(self) -> str:
        passes = self._scan.settings.scan.passes
        header = ["point", "length_bohr", "energy", "energy_error", "run", "disagree", "spin_squared"]
        header += ["reference_energy", "warning_kinds"]
        header += [f"{name}_{key}" for name in passes for key in ("energy", "energy_error")]
        lines = []
        for row in self.rows:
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
            lines.append([*line, " | ".join(best.get("warnings", ()))])
        return csv_text([*header, "warnings"], lines)

    def table(self) -> Table:
        lines = [
            [
                str(row.number),
                "" if row.length is None else f"{row.length:.4f}",
                "{energy:.6f} +/- {energy_error:.6f}".format(**row.best[1]),
                "" if row.reference is None else f"{1e3 * (row.best[1]['energy'] - row.reference):+.2f}",
                row.best[0].name,
                " ".join((["passes_disagree"] if row.gap > 0 else []) + row.best[1]["warning_kinds"]),
            ]
            for row in self.rows
        ]
        return Table(
            "Scan",
            ["point", "length (bohr)", "energy (Ha)", "above reference (mHa)", "run", "warnings"],
            lines,
        )

    def warnings(self) -> list[str]:
        return [
            f"At point {row.number} the passes disagree: one lies {1e3 * row.gap:.2f} mHa above "
            f"{row.best[0].name}. It lags behind, or follows another state. Raise scan.steps or train.steps, "
            "and compare their S^2."
            for row in self.rows
            if row.gap
        ]

    def picture(self) -> bytes:
        return png_of((8, 5), self._draw)

    def _draw(self, figure: Figure) -> None:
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
            if marks:
                x, y, errors = zip(*sorted(marks), strict=True)
                axes.errorbar(x, y, errors, marker=_MARKERS[name], markersize=4, capsize=3, lw=1, label=name)
        if known := [(place(row), row.reference) for row in self.rows if row.reference is not None]:
            axes.plot(*zip(*known, strict=True), "k+", markersize=10, label="reference")
        if flagged := [(place(row), row.best[1]["energy"]) for row in self.rows if row.gap]:
            axes.plot(*zip(*flagged, strict=True), "ro", markersize=14, mfc="none", label="passes disagree")
        bond = self._scan.settings.scan.bond
        label = f"distance of atoms {bond[0]} and {bond[1]} (bohr)" if bond else "frame"
        axes.set(xlabel=label, ylabel="energy (Ha)", title=self._scan.molecule.formula)
        axes.xaxis.get_major_locator().set_params(integer=not bond)  # type: ignore[call-arg]
        axes.ticklabel_format(axis="y", useOffset=False)
        axes.grid(alpha=0.25)
        axes.legend(frameon=False)
