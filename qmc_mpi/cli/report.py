"""The `report` command."""

from argparse import Namespace
from pathlib import Path

from qmc_mpi.parallel.team import Team
from qmc_mpi.storage.journal import show
from qmc_mpi.workflows.requests import Command


def report(team: Team, command: Command, arguments: Namespace) -> None:
    team.on_leader(lambda: _report([command.subject, *command.overrides], command.output, arguments.sum))


def _report(directories: list[str], output: str | None, sums: list[str]) -> None:
    from qmc_mpi.reporting.runs import read_runs
    from qmc_mpi.reporting.summary import summarise
    from qmc_mpi.reporting.text import for_terminal, runs_csv, sums_csv

    summary = summarise(read_runs(directories), sums)
    show(for_terminal(summary) + "\n")

    from qmc_mpi.reporting.folder import PAGE, write_report
    from qmc_mpi.reporting.page import html_page
    from qmc_mpi.reporting.plots import draw_plots

    folder = Path(output or Path(directories[0] if len(directories) == 1 else "", "report"))
    plots = draw_plots(summary.runs)
    texts = {
        PAGE: html_page(summary, plots),
        "runs.csv": runs_csv(summary),
        "sums.csv": sums_csv(summary),
    }
    files = {f"{plot.name}.png": plot.png for plot in plots}
    files |= {name: text.encode(errors="replace") for name, text in texts.items()}
    for path, spare in write_report(folder, files).items():
        show(f"The earlier {path.name} may have been edited, and is kept as {spare.name}.\n")
    page = str(folder / PAGE).encode(errors="replace").decode()
    show(f"\nThe page, with {len(plots)} plots: {page}\n")
