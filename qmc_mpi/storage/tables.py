"""CSV logs with one row a step."""

import csv
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self, TextIO

import numpy as np

from qmc_mpi.errors import InputError
from qmc_mpi.storage.atomic import write_text, writing_to


class StepTable:
    """Appends rows, flushing each. With no path it writes nothing, as on every rank but the leader."""

    def __init__(self, path: Path | None, steps_done: int = 0) -> None:
        """Keeps the rows of the first `steps_done` steps: later ones are about to be made again."""
        self._path = path
        self._file: TextIO | None = None
        self._columns: list[str] = []
        if path is not None:
            with writing_to(path):
                self._start_with(path, _whole_lines(path, steps_done) if steps_done else [])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def _close(self) -> None:
        if self._file:
            # Every row was flushed, so this can only repeat a failure that is already on its way up.
            with suppress(OSError):
                self._file.close()

    def append(self, row: Mapping[str, float]) -> None:
        if self._path is None or self._file is None:
            return
        with writing_to(self._path):
            if added := [name for name in row if name not in self._columns]:
                self._widen(self._path, added)
            writer = csv.writer(self._file, lineterminator="\n")
            writer.writerow(row.get(column, "nan") for column in self._columns)
            self._file.flush()

    def sync(self) -> None:
        """Call before a checkpoint, so that the table on disk is never behind it."""
        if self._path and self._file:
            with writing_to(self._path):
                os.fsync(self._file.fileno())

    def _start_with(self, path: Path, lines: list[str]) -> None:
        self._close()
        # A new file, so that a job which has lost the directory's lock cannot write into it.
        write_text(path, "".join(lines))
        self._columns = next(csv.reader(lines[:1]), [])
        self._file = path.open("a", encoding="utf-8", newline="")

    def _widen(self, path: Path, added: list[str]) -> None:
        """Rows from a release that lacked these columns get nan in them."""
        rows = path.read_text(encoding="utf-8").splitlines()[1:]
        lines = [",".join(self._columns + added), *(row + ",nan" * len(added) for row in rows)]
        self._start_with(path, [line + "\n" for line in lines])


def read_rows_so_far(path: Path) -> dict[str, np.ndarray]:
    """Of a table that a job may be writing, or may not have begun. Empty if there is no whole row."""
    try:
        header, *rows = [*csv.reader(_whole_lines(path, 2**63))] or [[]]
        values = np.array(rows, np.float64).reshape(len(rows), len(header))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, csv.Error):
        raise InputError(f"cannot read {path} as a table of numbers. Restore it, or move it away.") from None
    return dict(zip(header, values.T, strict=True)) if rows and header[0] == "step" else {}


def logged_value(path: Path, column: str, step: int) -> float | None:
    """None unless the table has a finite number there. Quick for a late step of a long table."""
    with suppress(OSError, ValueError, IndexError):
        data = path.read_bytes()
        header, start = data[: data.index(b"\n")], data.rindex(b"\n%d," % step) + 1
        value = float(
            data[start : data.index(b"\n", start)].split(b",")[header.split(b",").index(column.encode())]
        )
        return value if np.isfinite(value) else None
    return None


def _whole_lines(path: Path, last_step: int) -> list[str]:
    """The header and the rows up to a step. A kill can leave half a line at the end."""
    if not path.exists():
        return []
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    lines = [line for line in text.splitlines(True) if line.endswith("\n")]
    steps = [line.partition(",")[0] for line in lines[1:]]
    rows = [
        line
        for line, step in zip(lines[1:], steps, strict=True)
        if step.isdecimal() and int(step) <= last_step
    ]
    return lines[:1] + rows
