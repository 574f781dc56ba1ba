"""A whole report: shown, and written into its folder."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from qmc_mpi.reporting.runs import read_runs
from qmc_mpi.reporting.series import read_features
from qmc_mpi.reporting.sheets import sheets
from qmc_mpi.reporting.summary import Summary, summarise
from qmc_mpi.reporting.text import for_terminal
from qmc_mpi.storage.journal import show


def report_folder(directories: Sequence[str], output: str | None) -> Path:
    return Path(output or Path(directories[0] if len(directories) == 1 else "", "report"))


def read_summary(directories: Sequence[str], sums: Sequence[str]) -> Summary:
    damaged: dict[str, str] = {}
    runs = read_runs(directories, damaged.__setitem__)
    features = read_features(directories, damaged.__setitem__)
    return replace(summarise(runs, sums), features=features, damaged=damaged)


def make_report(
    directories: Sequence[str], folder: Path, sums: Sequence[str], formats: Sequence[str]
) -> Summary:
    """The plots come as PNG, and in the other `formats`."""
    summary = read_summary(directories, sums)
    show(for_terminal(summary) + "\n")

    # Matplotlib is slow to import, and the tables need not wait for it.
    from qmc_mpi.reporting.folder import PAGE, write_report
    from qmc_mpi.reporting.page import html_page
    from qmc_mpi.reporting.plots import draw_plots

    plots = draw_plots(summary.runs, formats)
    texts = {PAGE: html_page(summary, plots)} | sheets(summary)
    files = {f"{plot.name}.{kind}": data for plot in plots for kind, data in plot.files.items()}
    files |= {name: text.encode(errors="replace") for name, text in texts.items()}
    for path, spare in write_report(folder, files).items():
        show(f"The earlier {path.name} may have been edited, and is kept as {spare.name}.\n")
    page = str(folder / PAGE).encode(errors="replace").decode()
    show(f"\nThe page, with {len(plots)} plots: {page}\n")
    return summary
