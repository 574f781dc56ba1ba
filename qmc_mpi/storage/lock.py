"""One writer for a run directory, with nothing but exclusive creation: cluster file systems lack flock.

The lock is the file .lock-N with the highest N. Its holder touches it every few seconds. A dead holder's
lock is taken over by creating the next number, which only one of several contenders can do.
"""

import json
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psutil

from qmc_mpi.errors import InputError
from qmc_mpi.storage.atomic import writing_to

# Seconds. A lock from another host that goes untouched for this long is a dead job's.
LEASE = 60.0
_TOUCHES_A_LEASE = 20
_SECONDS_TO_SIGN = 2.0
# Seconds by which two readings of one process's start time may differ, as the host's clock is adjusted.
_CLOCK_SLACK = 2.0


class DirectoryLock:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._created: list[Path] = []
        self._file: Path | None = None
        self._signature = b""
        self._released = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def acquire(self, say: Callable[[str], None]) -> None:
        """Refuses if a live job holds it. Creates the directory; `release` removes one that stayed empty."""
        with writing_to(self._directory):
            lineage = (self._directory, *self._directory.parents)
            self._created = [folder for folder in lineage if not os.path.lexists(folder)]
            while True:
                # Each time, since the job that is waited for may remove the directory as it leaves.
                self._directory.mkdir(parents=True, exist_ok=True)
                identity = _identity(self._directory) | {"token": secrets.token_hex(8)}
                self._signature = json.dumps(identity).encode()
                if self._take(say):
                    break
        threading.Thread(target=self._keep_fresh, daemon=True).start()

    def confirm(self) -> None:
        """Call before writing: a job that was suspended for long may have been taken for dead."""
        if self._file is not None and not self._is_mine():
            raise InputError(
                f"{self._directory} was moved, or taken over by another job while this one was held up. "
                "This job ends, and writes no more."
            )

    def release(self) -> None:
        self._released.set()
        with suppress(OSError):
            if self._file is not None and self._is_mine():
                self._file.unlink()
            for folder in self._created:
                folder.rmdir()

    def _take(self, say: Callable[[str], None]) -> bool:
        earlier = _lock_files(self._directory)
        number = max(earlier, default=0)
        try:
            if earlier:
                _check_dead(earlier[number], say)
            self._file = self._directory / f".lock-{number + 1}"
            descriptor = os.open(self._file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        except (FileExistsError, FileNotFoundError):
            return False  # another job has just taken it or left it
        try:
            with open(descriptor, "wb") as file:
                file.write(self._signature)
        except OSError:
            self._file.unlink()
            raise
        if not self._is_mine():
            self._file.unlink(missing_ok=True)
            return False
        for path in earlier.values():
            path.unlink(missing_ok=True)
        return True

    def _is_mine(self) -> bool:
        with writing_to(self._directory), suppress(FileNotFoundError):
            files = _lock_files(self._directory)
            return bool(files) and files[max(files)].read_bytes() == self._signature
        return False

    def _keep_fresh(self) -> None:
        while self._file is not None and not self._released.wait(LEASE / _TOUCHES_A_LEASE):
            with suppress(OSError):
                os.utime(self._file)


def is_held(directory: Path) -> bool:
    """Without waiting, so a job that died on another host seems alive until its lease ends."""
    with suppress(OSError, ValueError):
        files = _lock_files(directory)
        holder, touched = _look_at(files[max(files)])
        if (is_alive := _is_alive_here(holder, directory)) is not None:
            return is_alive
        now = _file_system_time(directory) if os.access(directory, os.W_OK) else time.time()
        return now - touched < LEASE
    return False


def _lock_files(directory: Path) -> dict[int, Path]:
    found = {path.name.removeprefix(".lock-"): path for path in directory.glob(".lock-*")}
    return {int(number): path for number, path in found.items() if number.isdecimal()}


def _is_alive_here(holder: dict[str, Any], directory: Path) -> bool | None:
    """None if only the lease can tell."""
    here = _identity(directory)
    if holder.get("kernel") != here["kernel"]:
        return None
    created = _creation_time(holder.get("pid", -1))
    # A lock that was copied along with a live directory names another inode.
    if created is None or holder.get("inode") != here["inode"]:
        return False
    # Otherwise another process has its number now, or the clock was set.
    return True if abs(created - holder.get("created", 0)) <= _CLOCK_SLACK else None


def _check_dead(path: Path, say: Callable[[str], None]) -> None:
    holder, touched = _look_at(path)
    if not holder:
        # Its creator is about to sign it, or was killed just then.
        time.sleep(_SECONDS_TO_SIGN)
        holder, touched = _look_at(path)
        if not holder:
            return
    who = f"process {holder.get('pid')} on {holder.get('host')}"
    refusal = InputError(
        f"{path.parent} is in use by {who}. Wait for that job or end it, or choose another directory."
    )
    if (is_alive := _is_alive_here(holder, path.parent)) is not None:
        if is_alive:
            raise refusal
        return
    left = LEASE - max(0, _file_system_time(path.parent) - touched)
    if left > 0:
        say(
            f"{path.parent} was locked by {who}. Waiting up to {left:.0f} s to see whether that job is alive."
        )
    deadline = time.monotonic() + left
    while time.monotonic() < deadline:
        time.sleep(LEASE / _TOUCHES_A_LEASE / 4)
        if _look_at(path)[1] != touched:
            raise refusal


def _look_at(path: Path) -> tuple[dict[str, Any], float]:
    """Who signed it, and when it was touched. Opening it makes NFS ask the server."""
    with path.open("rb") as file:
        text, touched = file.read(4096), os.fstat(file.fileno()).st_mtime
    with suppress(ValueError, TypeError):
        return dict(json.loads(text)), touched
    return {}, touched


def _file_system_time(directory: Path) -> float:
    """Now, by the clock that dates the lock. The hosts' own clocks may disagree."""
    probe = directory / f".lock-clock-{secrets.token_hex(8)}"
    try:
        probe.touch()
        return probe.stat().st_mtime
    finally:
        probe.unlink(missing_ok=True)


def _identity(directory: Path) -> dict[str, Any]:
    kernel = socket.gethostname()
    # Containers and rebooted hosts can share a host name and not their process numbers.
    with suppress(OSError):
        kernel += Path("/proc/sys/kernel/random/boot_id").read_text().strip() + os.readlink(
            "/proc/self/ns/pid"
        )
    return {
        "host": socket.gethostname(),
        "pid": os.getpid(),
        "created": psutil.Process().create_time(),
        "kernel": kernel,
        "inode": directory.stat().st_ino,
    }


def _creation_time(pid: int) -> float | None:
    """Tells a process from a later one of the same number. None if it has ended."""
    with suppress(psutil.Error, TypeError, ValueError):
        process = psutil.Process(pid)
        if process.status() not in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD):
            return process.create_time()
    return None
