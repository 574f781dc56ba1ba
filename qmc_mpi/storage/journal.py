"""What a job tells its user, on the screen and in run.log."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from qmc_mpi.errors import WriteFailed
from qmc_mpi.storage.atomic import writing_to

LONGEST_SILENCE = 300.0  # seconds
_QUIET = threading.Event()


class Journal:
    def __init__(self, *, speaks: bool, columns: int | None = None, label: str = "") -> None:
        """Only the leader's journal speaks. `columns` is the width of its terminal, if it has one."""
        self.speaks = speaks
        self.columns = columns if speaks else None
        self._label = label
        self._path: Path | None = None
        self._pending: list[str] = []
        self._bar_shown = False
        self._last_line = time.monotonic()
        self._lock = threading.Lock()
        self.activity = "starting"  # what to say if nothing else has been said for long

    @classmethod
    def of(cls, is_leader: bool, task: int | None, columns: int | None = None) -> "Journal":
        """Independent tasks share one screen: they name themselves, and draw no bar."""
        if task is None:
            return cls(speaks=is_leader, columns=columns)
        return cls(speaks=is_leader, label=f"[task {task}] ")

    @contextmanager
    def never_silent(self) -> Iterator[None]:
        """A thread of its own speaks up, since one step, compilation or SCF run can outlast the limit."""
        finished = threading.Event()

        def watch() -> None:
            while not finished.wait(LONGEST_SILENCE / 100):
                if time.monotonic() - self._last_line > 0.98 * LONGEST_SILENCE:
                    # The main thread meets the same fault at its next write, and reports it.
                    with suppress(WriteFailed):
                        self.report_activity()

        thread = threading.Thread(target=watch, daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()

    def report_activity(self) -> None:
        """A terminal has its bar, so there the line goes to the log file alone."""
        (self.record if self.columns else self.say)(self.activity)

    def keep_in(self, path: Path) -> None:
        """Starts the log file, with all that was said before it could be opened."""
        self._path = path
        try:
            with self._lock:
                self._flush()
        except WriteFailed:
            self._path = None
            raise

    def say(self, text: str) -> None:
        if self.speaks:
            self.clear_bar()
            # Output may go to a file on a full disk, which need not be the run directory's.
            with suppress(OSError):
                show(f"{self._label}{text}\n")
            self.record(text)

    def warn(self, text: str) -> None:
        self.say(f"WARNING: {text}")

    def record(self, text: str) -> None:
        """For the log file alone."""
        if self.speaks:
            with self._lock:
                self._last_line = time.monotonic()
                self._pending.append(f"{datetime.now():%Y-%m-%d %H:%M:%S} {text}\n")
                self._flush()

    def show_bar(self, line: str) -> None:
        show(f"\r{line}\x1b[K")
        self._bar_shown = True

    def clear_bar(self) -> None:
        if self._bar_shown:
            show("\r\x1b[K")
            self._bar_shown = False

    def _flush(self) -> None:
        if self._path is not None:
            with (
                writing_to(self._path),
                self._path.open("a", encoding="utf-8", errors="backslashreplace") as file,
            ):
                file.writelines(self._pending)
            self._pending.clear()


@contextmanager
def quietly(is_quiet: bool) -> Iterator[None]:
    """Nothing reaches the screen, and run.log still gets all."""
    was_quiet = _QUIET.is_set()
    if is_quiet:
        _QUIET.set()
    try:
        yield
    finally:
        if not was_quiet:
            _QUIET.clear()


def show(text: str) -> None:
    """Writes to standard output at once, adding no newline."""
    if _QUIET.is_set():
        return
    try:
        print(text, end="", flush=True)
    except BrokenPipeError:
        # Whoever read the screen has gone, as `| head` does. The run and its log file go on.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
