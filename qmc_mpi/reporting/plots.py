"""The report's pictures."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qmc_mpi.estimators.reblocking import blocking_errors, reblock
from qmc_mpi.reporting.durations import without_compilation
from qmc_mpi.reporting.figures import pictures_of
from qmc_mpi.reporting.runs import Run
from qmc_mpi.reporting.state_plots import LINE_WIDTH, Styled, absorption_spectrum, level_diagram

_MOST_POINTS = 100
_NEIGHBOURS = 6
_MOST_IN_A_LEGEND = 14
_LONGEST_LABEL = 36
_LINES = ("-", "--", "-.", ":")
CAPTIONS = {
    "levels": "The states above the ground state, with their places in the table. Those of nearly one energy "
    "stand side by side.",
    "spectrum": "Each state's oscillator strength from the ground state, and their sum with lines "
    f"{LINE_WIDTH} eV wide. That width is only for the eye: the nuclei stand still.",
    "energy": f"The training energy, as up to {_MOST_POINTS} means of consecutive steps, in a band of one "
    "standard error. The left panel has all of it, and the right one is a close-up of the last four fifths. "
    "A point with an error bar is the evaluation.",
    "time": "The same against the time spent in training steps, without compilation.",
    "variance": "The variance of the local energy, which is 0 for an exact wavefunction.",
    "acceptance": "The share of moves accepted. The move width adapts to keep it a little above a half.",
    "reblocking": "The evaluation's error bar by block size. It should have levelled off by the ringed "
    "point, which is the one reported.",
    "dmc": f"The DMC energy of each time step, as up to {_MOST_POINTS} means of consecutive steps. The "
    "equilibration, up to the tick, is left out of the result.",
    "extrapolation": "The DMC energy against the time step, with the line to zero if there are several.",
}

Legend = dict[str, Any]  # artists, by their labels


class Plot(NamedTuple):
    name: str
    caption: str
    files: dict[str, bytes]  # by format


def draw_plots(runs: Sequence[Run], formats: Sequence[str] = ()) -> list[Plot]:
    """Those for which there are data so far."""
    styled = [(run, {"color": f"C{n % 10}", "linestyle": _LINES[n // 10 % 4]}) for n, run in enumerate(runs)]
    trained = [
        (run, style) for run, style in styled if {"energy", "variance", "acceptance"} <= run.training.keys()
    ]
    timed = [(run, style) for run, style in trained if np.isfinite(run.training.get("seconds", np.nan)).any()]
    evaluated = [(run, style) for run, style in styled if len(_evaluated_energies(run)) >= 2]
    spectra = _by_system([each for each in styled if each[0].states])
    wanted: dict[str, tuple[list[Styled], Callable[[Axes, Styled], Legend]]] = {
        "levels": (spectra, level_diagram),
        "spectrum": (spectra, absorption_spectrum),
        "energy": (_by_system(trained), _energy_by_step),
        "time": (_by_system(timed), _energy_by_time),
        "variance": ([trained], _variance),
        "acceptance": ([trained], _acceptance),
        "reblocking": ([evaluated], _reblocking),
        "dmc": ([[each] for each in styled if each[0].walks], _dmc_trace),
        "extrapolation": (_by_system([each for each in styled if each[0].dmc]), _extrapolation),
    }
    return [
        Plot(
            name,
            CAPTIONS[name],
            _pictures(*given, {"png", *formats}, has_close_up=name in ("energy", "time")),
        )
        for name, given in wanted.items()
        if any(given[0])
    ]


def _by_system(styled: Styled) -> list[Styled]:
    """Different molecules, or cores, lie too far apart for one scale."""
    panels: dict[Any, list[Any]] = {}
    for run, style in styled:
        panels.setdefault((frozenset(run.nuclei.items()), run.molecule.charge), []).append((run, style))
    return list(panels.values())


def _pictures(
    panels: list[Styled], draw: Callable[[Axes, Styled], Legend], formats: set[str], *, has_close_up: bool
) -> dict[str, bytes]:
    across = 1 if len(panels) <= 4 else 2
    down, views = -(-len(panels) // across), 1 + has_close_up

    def draw_all(figure: Figure) -> None:
        for index, panel in enumerate(panels):
            for view in range(views):
                axes = figure.add_subplot(down, across * views, index * views + view + 1)
                axes.grid(alpha=0.25)
                legend = draw(axes, panel)
            if has_close_up:
                _close_in(axes)
            _add_legend(axes, legend)

    return pictures_of(((8.5 + 2.5 * has_close_up) * across, 0.6 + 3 * down), draw_all, sorted(formats))


def _close_in(axes: Axes) -> None:
    """On the last four fifths of each trace, the evaluations and the reference."""
    shown: list[float] = []
    for line in axes.get_lines():
        values = np.asarray(line.get_ydata(), float)
        if line.get_gid() == "trace":
            shown += np.nanpercentile(values[len(values) // 5 :], [0, 98]).tolist()
        elif line.get_gid() != "Hartree-Fock":
            shown += values.tolist()
    if finite := [value for value in shown if np.isfinite(value)]:
        margin = max(0.15 * np.ptp(finite), 1e-4)
        axes.set_ylim(min(finite) - margin, max(finite) + margin)
    axes.set(title="close-up", ylabel="")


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


def _blocks(values: np.ndarray) -> list[np.ndarray]:
    """Of equal length, but for the last."""
    size = _block_size(len(values))
    return np.split(np.where(np.isfinite(values), values, np.nan), range(size, len(values), size))


def _block_size(steps: int) -> int:
    # Means of fewer than ten steps are mostly noise, but a short run needs some points.
    return max(-(-steps // _MOST_POINTS), min(10, steps // 20))


def _means(values: np.ndarray) -> np.ndarray:
    return np.array(list(map(np.nanmean, _blocks(values))))


def band(values: np.ndarray) -> np.ndarray:
    """The standard error of each of the means, from the scatter of its neighbours about their trend.

    That holds the steps' correlation too, which the scatter within a block would miss.
    """
    if len(means := _means(values)) < 3:
        return np.zeros(len(means))
    # A second difference of independent means has six times their variance.
    squares = np.pad(np.diff(means, 2) ** 2 / 6, _NEIGHBOURS + 1, constant_values=np.nan)
    return np.sqrt(np.nanmean(np.lib.stride_tricks.sliding_window_view(squares, 2 * _NEIGHBOURS + 1), axis=1))


def _trace(axes: Axes, x: np.ndarray, y: np.ndarray, style: dict[str, Any], *, banded: bool = False) -> Any:
    at, means = _means(x), _means(y)
    if banded:
        axes.fill_between(at, means - band(y), means + band(y), color=style["color"], alpha=0.2, linewidth=0)
    return axes.plot(at, means, marker="." if len(x) < 20 else "", linewidth=1.2, gid="trace", **style)[0]


def _state_smoothing(axes: Axes, tables: Iterable[Mapping[str, np.ndarray]]) -> None:
    """On the picture itself, which may go into a paper without its caption."""
    least, *_, most = 2 * sorted(_block_size(len(table["step"])) for table in tables)
    text = f"means of {least if least == most else f'{least} to {most}'} steps" if most > 1 else "every step"
    axes.set_title(text, loc="right", fontsize=8, color="dimgrey")


def _energy_by_step(axes: Axes, styled: Styled) -> Legend:
    axes.set_xlabel("training step")
    return _energy(axes, styled, [run.training["step"] for run, _ in styled])


def _energy_by_time(axes: Axes, styled: Styled) -> Legend:
    times = [np.nancumsum(without_compilation(run.training["seconds"])) for run, _ in styled]
    longest = max(each[-1] for each in times)
    unit, seconds = ("h", 3600) if longest > 3 * 3600 else ("min", 60) if longest > 600 else ("s", 1)
    axes.set_xlabel(f"training time ({unit})")
    legend = _energy(axes, styled, [each / seconds for each in times])
    axes.set_xlim(left=0)
    return legend


def _energy(axes: Axes, styled: Styled, abscissas: list[np.ndarray]) -> Legend:
    legend: Legend = {}
    for (run, style), x in zip(styled, abscissas, strict=True):
        legend[run.name] = _trace(axes, x, run.training["energy"], style, banded=True)
        if run.energy is not None and not run.is_provisional and not run.settings.states.below:
            at = x[min(int(np.searchsorted(run.training["step"], run.train_steps)), len(x) - 1)]
            axes.errorbar(
                at, run.energy, run.error, fmt="o", color=style["color"], mec="black", capsize=3, zorder=3
            )
    for run, _ in styled:
        levels = [("Hartree-Fock", run.hf_energy, ("grey", "--"))]
        levels += [(x.name, x.energy, ("black", ":")) for x in filter(None, [run.yardstick])]
        for name, level, (colour, line) in levels:
            if level is not None:
                legend[f"{name} {level:.4f}"] = axes.axhline(
                    level, color=colour, linestyle=line, linewidth=1.2, gid=name
                )
    _state_smoothing(axes, (run.training for run, _ in styled))
    axes.set(ylabel="energy (Ha)", title=styled[0][0].system)
    axes.ticklabel_format(axis="y", useOffset=False)
    return legend


def _column(axes: Axes, styled: Styled, name: str) -> Legend:
    _state_smoothing(axes, (run.training for run, _ in styled))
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
        legend[f"time step {name}"] = _trace(
            axes, rows["step"], rows["energy"], {"color": f"C{index % 10}"}, banded=True
        )
        if name in skipped:
            axes.axvline(skipped[name], ymax=0.06, color=f"C{index % 10}")
    axes.set_xlabel("DMC step")
    _state_smoothing(axes, run.walks.values())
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
