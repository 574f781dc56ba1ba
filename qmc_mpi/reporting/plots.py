"""The report's pictures, as PNG."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qmc_mpi.estimators.reblocking import blocking_errors, reblock
from qmc_mpi.reporting.figures import png_of
from qmc_mpi.reporting.runs import Run

_MOST_POINTS = 100
_MOST_IN_A_LEGEND = 14
_LONGEST_LABEL = 36
_LINES = ("-", "--", "-.", ":")
CAPTIONS = {
    "energy": f"The training energy, as up to {_MOST_POINTS} means of consecutive steps; the first ones may "
    "lie off the scale. A point with an error bar is the evaluation.",
    "time": "The same against the time spent in training steps, compilation included.",
    "variance": "The variance of the local energy, which is 0 for an exact wavefunction.",
    "acceptance": "The share of moves accepted. The move width adapts to keep it a little above a half.",
    "reblocking": "The evaluation's error bar by block size. It should have levelled off by the ringed "
    "point, which is the one reported.",
    "dmc": f"The DMC energy of each time step, as up to {_MOST_POINTS} means of consecutive steps. The "
    "equilibration, up to the tick, is left out of the result.",
    "extrapolation": "The DMC energy against the time step, with the line to zero if there are several.",
}

Styled = Sequence[tuple[Run, dict[str, Any]]]
Legend = dict[str, Any]  # artists, by their labels


class Plot(NamedTuple):
    name: str
    caption: str
    png: bytes


def draw_plots(runs: Sequence[Run]) -> list[Plot]:
    """Those for which there are data so far."""
    styled = [(run, {"color": f"C{n % 10}", "linestyle": _LINES[n // 10 % 4]}) for n, run in enumerate(runs)]
    trained = [
        (run, style) for run, style in styled if {"energy", "variance", "acceptance"} <= run.training.keys()
    ]
    timed = [(run, style) for run, style in trained if np.isfinite(run.training.get("seconds", np.nan)).any()]
    evaluated = [(run, style) for run, style in styled if len(_evaluated_energies(run)) >= 2]
    wanted: dict[str, tuple[list[Styled], Callable[[Axes, Styled], Legend]]] = {
        "energy": (_by_system(trained), _energy_by_step),
        "time": (_by_system(timed), _energy_by_time),
        "variance": ([trained], _variance),
        "acceptance": ([trained], _acceptance),
        "reblocking": ([evaluated], _reblocking),
        "dmc": ([[each] for each in styled if each[0].walks], _dmc_trace),
        "extrapolation": (_by_system([each for each in styled if each[0].dmc]), _extrapolation),
    }
    return [Plot(name, CAPTIONS[name], _png(*given)) for name, given in wanted.items() if any(given[0])]


def _by_system(styled: Styled) -> list[Styled]:
    """Different molecules, or cores, lie too far apart for one scale."""
    panels: dict[Any, list[Any]] = {}
    for run, style in styled:
        panels.setdefault((frozenset(run.nuclei.items()), run.molecule.charge), []).append((run, style))
    return list(panels.values())


def _png(panels: list[Styled], draw: Callable[[Axes, Styled], Legend]) -> bytes:
    across = 1 if len(panels) <= 4 else 2
    down = -(-len(panels) // across)

    def draw_all(figure: Figure) -> None:
        for index, panel in enumerate(panels, 1):
            axes = figure.add_subplot(down, across, index)
            axes.grid(alpha=0.25)
            _add_legend(axes, draw(axes, panel))

    return png_of((8.5 * across, 0.6 + 3 * down), draw_all)


def _add_legend(axes: Axes, artists: Legend) -> None:
    labels = list(artists)[-_MOST_IN_A_LEGEND:]
    title = f"{len(labels)} of {len(artists)} lines" if len(labels) < len(artists) else None
    handles = [artists[label] for label in labels]
    legend = axes.legend(
        handles,
        ["x"] * len(labels),
        title=title,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        fontsize=9,
    )
    # Set afterwards: matplotlib would drop a label that starts with '_', and typeset one with '$'.
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(
            text=label if len(label) <= _LONGEST_LABEL else f"...{label[-_LONGEST_LABEL:]}", parse_math=False
        )


def _means(values: np.ndarray) -> np.ndarray:
    blocks = np.array_split(np.where(np.isfinite(values), values, np.nan), min(len(values), _MOST_POINTS))
    return np.array(list(map(np.nanmean, blocks)))


def _trace(axes: Axes, x: np.ndarray, y: np.ndarray, style: dict[str, Any]) -> Any:
    return axes.plot(_means(x), _means(y), marker="." if len(x) < 20 else "", linewidth=1.2, **style)[0]


def _energy_by_step(axes: Axes, styled: Styled) -> Legend:
    axes.set_xlabel("training step")
    return _energy(axes, styled, [run.training["step"] for run, _ in styled])


def _energy_by_time(axes: Axes, styled: Styled) -> Legend:
    times = [np.nancumsum(run.training["seconds"]) for run, _ in styled]
    longest = max(each[-1] for each in times)
    unit, seconds = ("h", 3600) if longest > 3 * 3600 else ("min", 60) if longest > 600 else ("s", 1)
    axes.set_xlabel(f"training time ({unit})")
    legend = _energy(axes, styled, [each / seconds for each in times])
    axes.set_xlim(left=0)
    return legend


def _energy(axes: Axes, styled: Styled, abscissas: list[np.ndarray]) -> Legend:
    legend: Legend = {}
    shown: list[float] = []
    for (run, style), x in zip(styled, abscissas, strict=True):
        legend[run.name] = _trace(axes, x, run.training["energy"], style)
        late = _means(run.training["energy"])[min(len(x), _MOST_POINTS) // 5 :]
        shown += np.nanpercentile(late, [0, 98]).tolist()
        if run.energy is not None and not run.is_provisional:
            at = x[min(int(np.searchsorted(run.training["step"], run.train_steps)), len(x) - 1)]
            axes.errorbar(
                at, run.energy, run.error, fmt="o", color=style["color"], mec="black", capsize=3, zorder=3
            )
            shown.append(run.energy)
    for run, _ in styled:
        levels = [("Hartree-Fock", run.hf_energy, ("grey", "--"))]
        levels += [(known.kind, known.energy, ("black", ":")) for known in filter(None, [run.reference])]
        for name, level, (colour, line) in levels:
            if level is not None:
                legend[f"{name} {level:.4f}"] = axes.axhline(
                    level, color=colour, linestyle=line, linewidth=1.2
                )
                shown.append(level)
    if finite := [value for value in shown if np.isfinite(value)]:
        margin = max(0.08 * np.ptp(finite), 1e-4)
        axes.set_ylim(min(finite) - margin, max(finite) + margin)
    axes.set(ylabel="energy (Ha)", title=styled[0][0].system)
    axes.ticklabel_format(axis="y", useOffset=False)
    return legend


def _column(axes: Axes, styled: Styled, name: str) -> Legend:
    return {run.name: _trace(axes, run.training["step"], run.training[name], style) for run, style in styled}


def _variance(axes: Axes, styled: Styled) -> Legend:
    axes.set(xlabel="training step", ylabel="variance (Ha²)", yscale="log")
    return _column(axes, styled, "variance")


def _acceptance(axes: Axes, styled: Styled) -> Legend:
    axes.set(xlabel="training step", ylabel="acceptance", ylim=(0, 1))
    return _column(axes, styled, "acceptance")


def _evaluated_energies(run: Run) -> np.ndarray:
    energies = run.evaluation.get("energy", np.zeros(0))
    return energies[np.isfinite(energies)]


def _reblocking(axes: Axes, styled: Styled) -> Legend:
    legend = {}
    for run, style in styled:
        energies = _evaluated_energies(run)
        errors, chosen = 1e3 * blocking_errors(energies), reblock(energies)
        sizes = 2 ** np.arange(len(errors))
        spread = errors / np.sqrt(2 * (len(energies) // sizes - 1))
        legend[run.name] = axes.errorbar(sizes, errors, spread, marker=".", capsize=2, linewidth=1.2, **style)
        axes.plot(chosen.block_size, 1e3 * chosen.error, "o", ms=11, mfc="none", color=style["color"])
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="steps in a block", ylabel="standard error (mHa)", ylim=(0, None))
    return legend


def _dmc_trace(axes: Axes, styled: Styled) -> Legend:
    ((run, _),), legend = styled, {}
    skipped = {f"{x['time_step']:g}": x["equilibration"] for x in (run.dmc or {}).get("time_steps", ())}
    for index, (name, rows) in enumerate(run.walks.items()):
        legend[f"time step {name}"] = _trace(axes, rows["step"], rows["energy"], {"color": f"C{index % 10}"})
        if name in skipped:
            axes.axvline(skipped[name], ymax=0.06, color=f"C{index % 10}")
    axes.set_xlabel("DMC step")
    axes.set_title(run.name, parse_math=False)
    return legend | _levels(axes, styled)


def _extrapolation(axes: Axes, styled: Styled) -> Legend:
    legend = {}
    for run, style in styled:
        dmc = run.dmc or {}
        x, y, errors = (
            [each[key] for each in dmc["time_steps"]] for key in ("time_step", "energy", "energy_error")
        )
        legend[run.name] = axes.errorbar(x, y, errors, fmt="o", color=style["color"], capsize=3)
        if dmc["extrapolated"]:
            axes.plot(
                [0, max(x)], [dmc["energy"], dmc["energy"] + dmc["slope"] * max(x)], linewidth=1.2, **style
            )
            axes.errorbar(
                0, dmc["energy"], dmc["energy_error"], fmt="s", color=style["color"], mec="k", capsize=3
            )
        else:
            axes.update_datalim([(0, y[0])])
    axes.set(xlabel="time step (1/Ha)", title=styled[0][0].system)
    return legend | _levels(axes, styled)


def _levels(axes: Axes, styled: Styled) -> Legend:
    legend = {}
    for run, _ in styled:
        if run.energy is not None and not run.is_provisional:
            legend[f"VMC {run.energy:.4f}"] = axes.axhline(
                run.energy, color="grey", linestyle="--", linewidth=1.2
            )
        if known := run.reference:
            legend[f"{known.kind} {known.energy:.4f}"] = axes.axhline(
                known.energy, color="black", linestyle=":"
            )
    axes.set_ylabel("energy (Ha)")
    axes.ticklabel_format(axis="y", useOffset=False)
    return legend
