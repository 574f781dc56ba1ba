"""The report's pictures of excited states. Each takes runs with their styles, and returns its legend."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from qmc_mpi.reporting.runs import Run
from qmc_mpi.reporting.states import ELECTRONVOLTS, NANOMETRES

LINE_WIDTH = 0.2  # eV, at half height
# Of the diagram's height. States as close as this stand side by side.
_CLOSE = 0.015
_LABEL = {"color": "white", "pad": 0.5}

Styled = Sequence[tuple[Run, dict[str, Any]]]


def _gaps(run: Run, key: str = "excitation_energy") -> np.ndarray:
    return ELECTRONVOLTS * np.array([each[key] for each in run.states])


def level_diagram(axes: Axes, panel: Styled) -> dict[str, Any]:
    height, legend = max(_gaps(run)[-1] for run, _ in panel), {}
    for column, (run, style) in enumerate(panel):
        gaps, errors = _gaps(run), _gaps(run, "excitation_energy_error")
        for ranks in np.split(np.arange(len(gaps)), np.flatnonzero(np.diff(gaps) > _CLOSE * height) + 1):
            edges = column + np.linspace(-0.4, 0.4, len(ranks) + 1)
            legend[run.name] = axes.hlines(gaps[ranks], edges[:-1] + 0.01, edges[1:] - 0.01, lw=2, **style)
            middles = (edges[:-1] + edges[1:]) / 2
            axes.errorbar(middles, gaps[ranks], errors[ranks], fmt="none", color=style["color"])
            for rank, middle in zip(ranks, middles, strict=True):
                axes.text(middle, gaps[rank], str(rank), ha="center", va="center", fontsize=7, bbox=_LABEL)
    axes.set(xticks=[], ylabel="excitation energy (eV)", title=panel[0][0].system)
    return legend


def absorption_spectrum(axes: Axes, panel: Styled) -> dict[str, Any]:
    every, legend = np.concatenate([_gaps(run)[1:] for run, _ in panel]), {}
    ends = max(every.min() - 4 * LINE_WIDTH, LINE_WIDTH), every.max() + 4 * LINE_WIDTH
    grid = np.linspace(*ends, 1500)
    for run, style in panel:
        gaps, strengths = _gaps(run)[1:], [each["oscillator_strength"] for each in run.states[1:]]
        shapes = 0.5 ** ((2 * (grid[:, None] - gaps) / LINE_WIDTH) ** 2)
        (legend[run.name],) = axes.plot(grid, shapes @ strengths, lw=1, **style)
        axes.vlines(gaps, 0, strengths, color=style["color"])
        errors = [each["oscillator_strength_error"] for each in run.states[1:]]
        axes.errorbar(gaps, strengths, errors, fmt="o", markersize=3, color=style["color"])

    def converted(values: Any) -> Any:
        return ELECTRONVOLTS * NANOMETRES / np.maximum(values, 1e-9)

    axes.set(
        xlim=ends, xlabel="excitation energy (eV)", ylabel="oscillator strength", title=panel[0][0].system
    )
    axes.secondary_xaxis("top", (converted, converted)).set_xlabel("wavelength (nm)")
    return legend
