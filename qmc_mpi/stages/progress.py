"""A stage's progress: a bar on a terminal, and plain lines for logs."""

import time
from typing import Self

from tqdm import tqdm

from qmc_mpi.storage.journal import Journal

_REDRAW_SECONDS = 0.2


class Progress:
    def __init__(self, journal: Journal, label: str, total: int, *, done: int = 0, lines: int = 5) -> None:
        """Logs at least `lines` lines over the whole stage."""
        self._journal, self._label, self._total = journal, label, total
        self._line_every = max(1, total // lines)
        self._first_step = done + 1
        self._first_step_end = self._last_draw = time.monotonic()
        self.seconds_per_step: float | None = None

    def __enter__(self) -> Self:
        if self._first_step <= self._total:
            self._journal.activity = f"{self._label}: compiling"
            self._journal.report_activity()
            if self._journal.columns:
                self._journal.show_bar(self._journal.activity)
        return self

    def __exit__(self, *_: object) -> None:
        self._journal.clear_bar()

    def update(self, step: int, status: str) -> None:
        now = time.monotonic()
        # The first step includes the compilation, so the rate is measured from its end.
        if step == self._first_step:
            self._first_step_end = now
        else:
            self.seconds_per_step = (now - self._first_step_end) / (step - self._first_step)

        is_last = step == self._total
        self._journal.activity = f"{self._label} {step}/{self._total}  {status}{self._pace(step)}"
        if is_last:
            self._journal.say(self._journal.activity)
        elif step % self._line_every == 0:
            self._journal.report_activity()
        if self._journal.columns and not is_last and now - self._last_draw > _REDRAW_SECONDS:
            self._last_draw = now
            layout = "{desc} {n}/{total} |{bar}| " + status + self._pace(step, with_rate=False)
            width = self._journal.columns - 1
            self._journal.show_bar(
                tqdm.format_meter(step, self._total, 0, width, self._label, True, bar_format=layout)
            )

    def _pace(self, step: int, *, with_rate: bool = True) -> str:
        if self.seconds_per_step is None:
            return ""
        rate = f"  {self.seconds_per_step:.3g} s/step" * with_rate
        left = tqdm.format_interval(self.seconds_per_step * (self._total - step))
        return rate + f"  {left} left" * (step < self._total)
