"""Reads back what the jobs of a run wrote into run.log."""

import re
from datetime import datetime
from typing import NamedTuple

from qmc_mpi.storage.run_directory import RunDirectory

_DATE = re.compile(r"^(\d{4}-[01]\d-[0-3]\d [0-2]\d:[0-5]\d:[0-5]\d) ", re.MULTILINE | re.ASCII)
_FIRST_OF_A_JOB = re.compile(r"qmc-mpi \S+, writing to ")


class Entry(NamedTuple):
    date: str
    text: str  # of one line or more


def log_entries(directory: RunDirectory) -> list[Entry]:
    try:
        _, *parts = _DATE.split(directory.log.read_text(encoding="utf-8", errors="replace"))
    except OSError:
        return []
    return [Entry(date, text.strip()) for date, text in zip(parts[::2], parts[1::2], strict=True)]


def wall_seconds(directory: RunDirectory) -> float | None:
    """From each job's first line to its last, summed. The time between jobs is left out."""
    entries = log_entries(directory)
    try:
        dates = [datetime.fromisoformat(entry.date) for entry in entries]
    except ValueError:
        return None
    gaps = zip(dates, dates[1:], entries[1:], strict=False)
    within = [(end - start).total_seconds() for start, end, x in gaps if not _FIRST_OF_A_JOB.match(x.text)]
    return sum(max(each, 0) for each in within) if within else None
