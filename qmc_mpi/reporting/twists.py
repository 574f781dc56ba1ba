"""A scan over twists: its table, its plot and its average."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from qmc_mpi.config.scanning import Point, Scan
from qmc_mpi.reporting.curve import Curve
from qmc_mpi.reporting.features import Feature
from qmc_mpi.reporting.tables import Table, with_error
from qmc_mpi.reporting.text import csv_text


def curve_of(
    scan: Scan, results: Mapping[Point, Mapping[str, Any]], overlaps: Callable[..., Any] | None = None
) -> Curve:
    return (Twists if scan.weights else Curve)(scan, results, overlaps)


class Twists(Curve):
    def _twist(self, number: int) -> tuple[float, ...]:
        cell = self._scan.geometries[number].cell
        assert cell is not None
        return cell.twist

    def features(self) -> list[Feature]:
        """None until every twist is measured, since a part of them would give a biased mean."""
        weights, molecule = np.array(self._scan.weights), self._scan.molecule
        if len(self.rows) < len(weights):
            return []
        results = [row.best[1] for row in self.rows]
        unit, parts = (
            ("electron", molecule.n_electrons) if molecule.is_gas else ("primitive cell", molecule.copies)
        )

        def averaged(name: str, pairs: list[tuple[float, float]], per: str, count: int) -> Feature:
            values, errors = np.array(pairs).T / count
            return Feature(name + per, weights @ values, float(np.linalg.norm(weights * errors)), "Ha", "")

        kinds = {"twist average": [(x["energy"], x["energy_error"]) for x in results]}
        corrections = [x["observables"].get("finite_size_correction", {}) for x in results]
        if all(each.get("value") is not None for each in corrections):
            kinds["finite-size correction"] = [(x["value"], x["error"]) for x in corrections]
        if all(x.get("dmc") for x in results):
            kinds["twist average by DMC"] = [(x["dmc"]["energy"], x["dmc"]["energy_error"]) for x in results]
        return [averaged(*kind, *per) for kind in kinds.items() for per in (("", 1), (f" per {unit}", parts))]

    def csv(self) -> str:
        header = ["point", "twist_1", "twist_2", "twist_3", "weight", "energy", "energy_error", "hf_energy"]
        lines = [
            [
                *(row.number, *self._twist(row.number), self._scan.weights[row.number]),
                *(best["energy"], best["energy_error"], best["hf_energy"], point.name),
                *(" ".join(best["warning_kinds"]), " | ".join(best["warnings"])),
            ]
            for row in self.rows
            for point, best in [row.best]
        ]
        return csv_text([*header, "run", "warning_kinds", "warnings"], lines)

    def table(self) -> Table:
        lines = [
            [
                " ".join(f"{x:.4g}" for x in self._twist(row.number)),
                f"{self._scan.weights[row.number]:.4g}",
                with_error(best["energy"], best["energy_error"]),
                point.name,
                " ".join(best["warning_kinds"]),
            ]
            for row in self.rows
            for point, best in [row.best]
        ]
        return Table("Twists", ["twist", "weight", "energy (Ha)", "run", "warnings"], lines)

    def _draw(self, figure: Any) -> None:
        axes, results = figure.subplots(), [row.best[1] for row in self.rows]
        energies, errors = ([x[key] for x in results] for key in ("energy", "energy_error"))
        axes.errorbar([row.number for row in self.rows], energies, errors, fmt="o", capsize=3)
        for average in self.features()[:1]:
            axes.axhline(average.value, color="k", lw=1)
        axes.set(xlabel="twist", ylabel="energy (Ha)", title=self._scan.molecule.formula)
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.grid(alpha=0.25)
