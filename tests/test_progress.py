"""What a batch log shows."""

import re
import threading
from itertools import pairwise

import pytest

from qmc_mpi.stages.progress import Progress
from qmc_mpi.storage.journal import Journal


@pytest.mark.parametrize(("total", "lines"), [(1050, 100), (7, 100), (203, 5)])
def test_plain_lines_give_the_true_step_the_rate_and_the_time_left(capsys, total, lines):
    with Progress(Journal(speaks=True), "train", total, done=2, lines=lines) as progress:
        for step in range(3, total + 1):
            progress.update(step, "energy -1.0 Ha")
    shown = capsys.readouterr().out
    steps = [2, *map(int, re.findall(rf"^train (\d+)/{total}  energy -1.0 Ha", shown, re.MULTILINE))]
    assert steps[-1] == total
    assert max(later - earlier for earlier, later in pairwise(steps)) <= max(1, total / lines)
    assert re.search(r"s/step  \d\d:\d\d left$", shown.splitlines()[-2])
    assert shown.replace("\n", "").isprintable()


def test_a_step_that_does_not_end_still_leaves_lines(monkeypatch):
    monkeypatch.setattr("qmc_mpi.storage.journal.LONGEST_SILENCE", 0.05)
    spoken, lines = threading.Semaphore(0), []
    monkeypatch.setattr("qmc_mpi.storage.journal.show", lambda text: (lines.append(text), spoken.release()))
    journal = Journal(speaks=True)
    with Progress(journal, "train", 1000) as progress:
        progress.update(1, "energy -1.0 Ha")
        with journal.never_silent():
            assert all(spoken.acquire(timeout=30) for _ in range(3))
    assert lines[1:3] == ["train 1/1000  energy -1.0 Ha\n"] * 2
