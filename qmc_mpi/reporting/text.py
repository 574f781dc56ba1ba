"""A summary for the terminal, and for spreadsheets."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any

from qmc_mpi.reporting.summary import UNITS, Summary, Table

_RUN_COLUMNS = (
    "run formula charge multiplicity network seed train_steps state provisional energy energy_error variance "
    "hf_energy reference_energy dmc_energy dmc_energy_error warnings"
)


def for_terminal(summary: Summary) -> str:
    parts = [*map(aligned, summary.tables), "\n".join(summary.notes)]
    parts.append("\n".join(f"WARNING: {text}" for text in summary.warnings))
    # A result.json from elsewhere could hold a terminal's control codes.
    return "".join(x if x.isprintable() or x == "\n" else "?" for x in "\n\n".join(filter(None, parts)))


def runs_csv(summary: Summary) -> str:
    rows = [
        [
            *(run.name, run.molecule.formula, run.molecule.charge, run.molecule.multiplicity),
            *(
                run.settings.ansatz.name,
                run.settings.run.seed,
                run.train_steps,
                run.state,
                int(run.is_provisional),
            ),
            *(run.energy, run.error, run.variance, run.hf_energy, run.reference and run.reference.energy),
            *((run.dmc or {}).get(key) for key in ("energy", "energy_error")),
            " | ".join(run.warnings),
        ]
        for run in summary.runs
    ]
    return csv_text(_RUN_COLUMNS.split(), rows)


def sums_csv(summary: Summary) -> str:
    names = [unit.lower().replace("/", "_per_") for unit in UNITS]
    header = ["sum", *(f"{what}_{name}" for name in names for what in ("energy", "error")), "seed_error_ha"]
    rows = [
        [
            each.text,
            *(size * x for size in UNITS.values() for x in (each.energy, each.error)),
            each.error_from_seeds,
            " | ".join([*each.warnings, *each.input_doubts]),
        ]
        for each in summary.sums
    ]
    return csv_text([*header, "warnings"], rows)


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
