"""The `report` command."""

from argparse import Namespace
from pathlib import Path

from qmc_mpi.errors import InputError, WriteFailed
from qmc_mpi.parallel.team import Team
from qmc_mpi.storage.atomic import write_bytes, writing_to
from qmc_mpi.storage.journal import show


def report(team: Team, arguments: Namespace) -> None:
    team.on_leader(
        lambda: _report([arguments.subject, *arguments.overrides], arguments.output, arguments.sum)
    )


def _report(directories: list[str], output: str | None, sums: list[str]) -> None:
    from qmc_mpi.reporting.runs import read_runs
    from qmc_mpi.reporting.summary import summarise
    from qmc_mpi.reporting.text import for_terminal, runs_csv, sums_csv

    summary = summarise(read_runs(directories), sums)
    show(for_terminal(summary) + "\n")

    from qmc_mpi.reporting.page import html_page
    from qmc_mpi.reporting.plots import CAPTIONS, draw_plots

    folder = Path(output or Path(directories[0] if len(directories) == 1 else "", "report"))
    plots = draw_plots(summary.runs)
    texts = {
        "report.html": html_page(summary, plots),
        "runs.csv": runs_csv(summary),
        "sums.csv": sums_csv(summary),
    }
    files = {f"{plot.name}.png": plot.png for plot in plots}
    files |= {name: text.encode(errors="replace") for name, text in texts.items()}
    try:
        with writing_to(folder):
            folder.mkdir(parents=True, exist_ok=True)
            if (folder / "report.html").exists():
                # An earlier report's picture, of other runs, must not pass for this one's.
                for name in {f"{name}.png" for name in CAPTIONS} - files.keys():
                    (folder / name).unlink(missing_ok=True)
        for name, data in files.items():
            write_bytes(folder / name, data)
    except WriteFailed as error:
        raise InputError(
            f"{str(error).partition('. ')[0]}. Give the report another folder with -o."
        ) from None
    page = str(folder / "report.html").encode(errors="replace").decode()
    show(f"\nThe page, with {len(plots)} plots: {page}\n")
