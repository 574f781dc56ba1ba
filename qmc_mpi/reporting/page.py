"""The report as one HTML page, which needs no other file, no network and no script."""

import base64
from collections.abc import Iterable, Sequence
from html import escape

from qmc_mpi.config.yaml_text import format_yaml
from qmc_mpi.reporting.plots import Plot
from qmc_mpi.reporting.runs import Run
from qmc_mpi.reporting.shown_settings import shown_settings
from qmc_mpi.reporting.summary import Summary, jobs_table
from qmc_mpi.reporting.tables import Table
from qmc_mpi.version import __version__

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1b1f24; background: white;
       max-width: 80rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.5rem } h2 { font-size: 1.15rem; margin: 1.8rem 0 .4rem }
.table { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem 1.1rem .25rem 0; text-align: left;
         border-bottom: 1px solid #d8dde3; white-space: nowrap }
.warnings { background: #fff4e0; border-left: 4px solid #c77700; padding: .5rem 1rem .5rem 2rem }
figure { margin: 1.5rem 0 } img { max-width: 100% } figcaption, footer { color: #555e68 }
pre { background: #f4f6f8; padding: .75rem; white-space: pre-wrap } footer { margin-top: 2rem }
"""


def html_page(summary: Summary, plots: Sequence[Plot]) -> str:
    title = escape("Report on " + ", ".join(dict.fromkeys(run.system for run in summary.runs)))
    parts = [
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title>\n<style>{_STYLE}</style>\n</head>\n<body>\n<h1>{title}</h1>",
        *(_table(table) for table in (*summary.tables, jobs_table(summary.runs)) if table.rows),
        _each("p", summary.notes),
    ]
    if summary.verdicts:
        parts.append(f"<h2>Verdicts</h2>\n<ul>{_each('li', summary.verdicts)}</ul>")
    if summary.warnings:
        parts.append(f'<h2>Warnings</h2>\n<ul class="warnings">{_each("li", summary.warnings)}</ul>')
    parts += ["<h2>Plots</h2>", *map(_figure, plots)] if plots else ["<p>There is nothing to plot yet.</p>"]
    parts += ["<h2>Settings</h2>", *map(_settings, summary.runs)]
    return "\n".join([*parts, f"<footer>qmc-mpi {__version__}</footer>\n</body>\n</html>\n"])


def _each(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def _table(table: Table) -> str:
    header, *rows = table.filled()
    body = "\n".join(f"<tr>{_each('td', row)}</tr>" for row in rows)
    return (
        f'{_each("h2", [table.title])}\n<div class="table"><table>\n'
        f"<thead><tr>{_each('th', header)}</tr></thead>\n<tbody>\n{body}\n</tbody></table></div>"
    )


def _figure(plot: Plot) -> str:
    source = "data:image/png;base64," + base64.b64encode(plot.files["png"]).decode()
    caption = _each("figcaption", [plot.caption])
    return f'<figure><img alt="Plot: {escape(plot.name)}" src="{source}">{caption}</figure>'


def _settings(run: Run) -> str:
    finished = ({"dmc": run.dmc} if run.dmc else {}) | run.other_dmc
    given = shown_settings(run.settings, finished, run.unfinished_dmc)
    return f"<details>{_each('summary', [run.name])}{_each('pre', [format_yaml(given)])}</details>"
