"""A summary for the terminal, and for spreadsheets."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any

from qmc_mpi.reporting.summary import Summary
from qmc_mpi.reporting.tables import Table


def for_terminal(summary: Summary) -> str:
    parts = [*map(aligned, summary.tables), "\n".join(summary.notes), "\n".join(summary.verdicts)]
    parts.append("\n".join(f"WARNING: {text}" for text in summary.warnings))
    return printable("\n\n".join(filter(None, parts)))


def printable(text: str) -> str:
    """A file from elsewhere could hold a terminal's control codes."""
    return "".join(x if x.isprintable() or x == "\n" else "?" for x in text)


def aligned(table: Table) -> str:
    columns = zip(*table.filled(), strict=True)
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    return "\n".join([table.title, *(f"  {'  '.join(row)}".rstrip() for row in zip(*padded, strict=True))])


def csv_text(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n").writerows([header, *([_inert(x) for x in row] for row in rows)])
    return stream.getvalue()


def _inert(cell: Any) -> Any:
    """A spreadsheet would run a name such as '=1+1' as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
