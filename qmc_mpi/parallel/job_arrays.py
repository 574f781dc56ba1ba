"""Recognises a task of a scheduler's job array, as a pure function of the environment."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple


class ArrayTask(NamedTuple):
    array: str  # the number of the array's job, which a requeued task keeps
    number: int  # its index in the array


# The variables with the index and the job, and the lowest index: LSF gives 0 to a job that is no array.
_SCHEDULERS = (
    ("SLURM_ARRAY_TASK_ID", "SLURM_ARRAY_JOB_ID", 0),
    ("PBS_ARRAY_INDEX", "PBS_JOBID", 0),
    ("PBS_ARRAYID", "PBS_JOBID", 0),  # Torque
    ("LSB_JOBINDEX", "LSB_JOBID", 1),
    ("SGE_TASK_ID", "JOB_ID", 1),
)
# Slurm's, then PBS's and Torque's, then LSF's.
_DIRECTIVE = re.compile(r"(?:^|\s)(?:--array[= ]|-a ?|-[Jt] (?=\d+[-,])|-J \S*\[)(\d+)")


def array_task(environment: Mapping[str, str]) -> ArrayTask | None:
    for index, job, lowest in _SCHEDULERS:
        if (text := environment.get(index, "")).isdecimal() and int(text) >= lowest:
            # PBS's reads 123[4].server.
            array = re.match(r"\d+", environment.get(job, ""))
            return ArrayTask(array[0] if array else "0", int(text))
    return None


def first_index(directives: Iterable[str]) -> int | None:
    """Of the array that a job script's directives ask for."""
    return next((int(found[1]) for found in map(_DIRECTIVE.search, directives) if found), None)
