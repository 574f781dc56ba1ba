"""Which of a file's geometries is meant."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from qmc_mpi.errors import InputError
from qmc_mpi.molecule.geometry import Geometry, check_atom_count

Choice = int | None  # molecule.frame: from 0, or negative from the end


class Line(NamedTuple):
    number: int  # from 1
    text: str


class Frame(NamedTuple):
    line: int  # where it starts
    read: Callable[[], Geometry]


def parts_between(separator: str, text: str) -> Iterator[tuple[int, str]]:
    """What is not blank between the lines that start with `separator`, each with its first line's number."""
    line = 1
    for part in re.split(rf"^{separator}[^\n]*\n?", text, flags=re.MULTILINE | re.IGNORECASE):
        if part.strip():
            yield line, part
        line += part.count("\n") + 1


def chosen_frame(frames: Sequence[Frame], choice: Choice, path: Path) -> Geometry:
    count = len(frames)
    check_atom_count(min(count, 1), str(path))
    if choice is None and count > 1:
        raise InputError(
            f"{path}, line {frames[1].line}: a second frame starts, of {count}. Choose one with "
            "molecule.frame: 0 is the first and -1 the last, where an optimisation has converged. "
            "A scan that names no bond takes them all."
        )
    if not -count <= (choice := choice or 0) < count:
        raise InputError(
            f"{path} has {count} frame{'s' if count > 1 else ''}, and so none numbered {choice}. "
            "molecule.frame counts from 0, and -1 is the last."
        )
    geometry = frames[choice].read()
    note = f"Frame {choice % count} of 0 to {count - 1} is read from {path}, line {frames[choice].line}."
    return replace(geometry, notes=(note, *geometry.notes)) if count > 1 else geometry
