"""CSV logs with one row a step."""

import csv
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import numpy as np

from qmc_mpi.storage.atomic import write_text


class StepTable:
    """Appends rows, flushing each. With no path it writes nothing, as on every rank but the leader."""

    def __init__(self, path: Path | None, steps_done: int = 0) -> None:
        """Keeps the rows of the first `steps_done` steps: later ones are about to be made again."""
        self._file = None
        self._columns: list[str] = []
        if path is not None:
            kept = _whole_lines(path, steps_done) if steps_done else []
            write_text(path, "".join(kept))
            self._columns = kept[0].strip().split(",") if kept else []
            self._file = path.open("a", encoding="utf-8", newline="")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.close()

    def append(self, row: Mapping[str, float]) -> None:
        if self._file is None:
            return
        writer = csv.writer(self._file, lineterminator="\n")
        if not self._columns:
            self._columns = list(row)
            writer.writerow(self._columns)
        writer.writerow(row.get(column, "nan") for column in self._columns)
        self._file.flush()

    def sync(self) -> None:
        """Call before a checkpoint, so that the table on disk is never behind it."""
        if self._file:
            os.fsync(self._file.fileno())


def read_columns(path: Path) -> dict[str, np.ndarray]:
    """Raises OSError or ValueError if the file is missing or is no table of numbers."""
    header, *rows = csv.reader(path.read_text(encoding="utf-8-sig").splitlines())
    values = np.array([row for row in rows if row], np.float64).reshape(-1, len(header))
    return dict(zip(header, values.T, strict=True))


def _whole_lines(path: Path, last_step: int) -> list[str]:
    """The header and the rows up to a step. A kill can leave half a line at the end."""
    if not path.exists():
        return []
    lines = [line for line in path.read_text(encoding="utf-8-sig").splitlines(True) if line.endswith("\n")]
    steps = [line.partition(",")[0] for line in lines[1:]]
    rows = [
        line
        for line, step in zip(lines[1:], steps, strict=True)
        if step.isdecimal() and int(step) <= last_step
    ]
    return lines[:1] + rows
