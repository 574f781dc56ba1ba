"""How long the scheduler will let this job run."""

import os
import re
import subprocess
import time

_SECONDS_FOR_AN_ANSWER = 20


def seconds_left() -> float | None:
    """Until Slurm ends this allocation; None outside Slurm, with no limit, or if it does not say."""
    job = os.environ.get("SLURM_JOB_ID", "")
    if not job.isdecimal():
        return None
    # squeue knows of a limit that was changed since the start; the variable exists from Slurm 23.02 on.
    try:
        answer = subprocess.run(
            ["squeue", "--noheader", f"--jobs={job}", "--format=%A %L"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=_SECONDS_FOR_AN_ANSWER,
            check=False,
        ).stdout
    except (OSError, subprocess.SubprocessError):
        answer = ""
    # For the last task of a job array, the answer has a line for every task.
    if match := re.search(rf"^{job} (?:(?:(\d+)-)?(\d+):)?(\d+):(\d+)$", answer, re.MULTILINE):
        days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    end = os.environ.get("SLURM_JOB_END_TIME", "")
    return int(end) - time.time() if end.isdecimal() and int(end) else None
