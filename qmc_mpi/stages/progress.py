"""A stage's progress: a bar on a terminal, and plain lines for logs."""

import math
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self

import numpy as np
from tqdm import tqdm

from qmc_mpi.errors import WriteFailed
from qmc_mpi.estimators.state_columns import of_all_states
from qmc_mpi.storage.journal import Journal

_REDRAW_SECONDS = 0.2
_BLOCKS = 10
# By the name in a step's report.
_FAULTS = {
    "masked": "non-finite sample(s) masked",
    "replaced": "non-finite or stuck walker(s) replaced",
    "damping_raises": "failed Cholesky factorisation(s) repeated with more damping",
    "skipped": "non-finite update(s) skipped",
}


def running_energy(energies: np.ndarray) -> str:
    """The mean of consecutive steps, with a rough error bar that is cheap enough for every step."""
    if len(energies) < 2:
        return f"energy {energies[0] if len(energies) else math.nan:.5f} Ha"
    count = min(len(energies), _BLOCKS)
    blocks = energies[len(energies) % count :].reshape(count, -1).mean(1)
    return f"energy {energies.mean():.5f} +/- {blocks.std(ddof=1) / count**0.5:.5f} Ha"


class Progress:
    def __init__(self, journal: Journal, label: str, total: int, *, done: int = 0, lines: int = 5) -> None:
        """Logs at least `lines` lines over the whole stage."""
        self._journal, self._label, self.total = journal, label, total
        self._line_every = max(1, total // lines)
        self._first_step = done + 1
        self._first_step_end = self._last_draw = time.monotonic()
        self.seconds_per_step: float | None = None
        self._faults: Counter[str] = Counter()

    def __enter__(self) -> Self:
        if self._first_step <= self.total:
            self._journal.activity = f"{self._label}: compiling"
            self._journal.report_activity()
            if self._journal.columns:
                self._journal.show_bar(self._journal.activity)
        return self

    def __exit__(self, *_: object) -> None:
        self._journal.clear_bar()
        if self._faults:
            counts = ", ".join(f"{count} {_FAULTS[name]}" for name, count in self._faults.items())
            with suppress(WriteFailed):  # the stage may be ending for that very reason
                self._journal.say(f"{self._label}, from step {self._first_step}: {counts}")

    def count_faults(self, step: int, report: Mapping[str, Any]) -> None:
        """Warns of the first of each kind, and gives the totals at the end."""
        for name, what in _FAULTS.items():
            if count := sum(of_all_states(report, name)):
                if name not in self._faults:
                    self._journal.warn(f"{self._label} step {step}: {count} {what}.")
                self._faults[name] += count

    def update(self, step: int, status: str) -> None:
        now = time.monotonic()
        # The first step includes the compilation, so the rate is measured from its end.
        if step == self._first_step:
            self._first_step_end = now
        else:
            self.seconds_per_step = (now - self._first_step_end) / (step - self._first_step)

        is_last = step == self.total
        self._journal.activity = f"{self._label} {step}/{self.total}  {status}{self._pace(step)}"
        if is_last:
            self._journal.say(self._journal.activity)
        elif step % self._line_every == 0:
            self._journal.report_activity()
        if self._journal.columns and not is_last and now - self._last_draw > _REDRAW_SECONDS:
            self._last_draw = now
            layout = "{desc} {n}/{total} |{bar}| " + status + self._pace(step, with_rate=False)
            width = self._journal.columns - 1
            self._journal.show_bar(
                tqdm.format_meter(step, self.total, 0, width, self._label, True, bar_format=layout)
            )

    def _pace(self, step: int, *, with_rate: bool = True) -> str:
        if self.seconds_per_step is None:
            return ""
        rate = f"  {self.seconds_per_step:.3g} s/step" if with_rate else ""
        left = tqdm.format_interval(self.seconds_per_step * (self.total - step))
        return f"{rate}  {left} left" if step < self.total else rate
