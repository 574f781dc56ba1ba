"""Which task of a job array has a directory, and which has a seed.

A task cannot tell whether the shell made its directory's name from its index. So the first to come takes the
directory as it is, and only those that find it taken move into folders of their own.
"""

import glob
import json
import os
import time
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import Any

from qmc_mpi.errors import InputError
from qmc_mpi.parallel.job_arrays import ArrayTask
from qmc_mpi.storage.atomic import writing_to

# For a claim that has been created to show its content, also on another node.
_SECONDS_TO_APPEAR = 60.0

Claim = dict[str, Any]


@dataclass(frozen=True)
class ArrayClaims:
    directory: Path
    task: ArrayTask

    @property
    def _claims(self) -> Path:
        return self.directory / ".array"

    @property
    def own_folder(self) -> Path:
        return self.directory / f"task-{self.task.number}"

    def take(self, seed: int, stride: int) -> tuple[Path, int]:
        """This task's directory and seed, the same whenever it asks. Seeds move in steps of `stride`."""
        holder = self._holder() or self._take_directory(seed)
        if holder["task"] == self.task.number:
            return self.directory, seed
        # The holder added nothing to its seed, which leaves its number to task 0.
        shifts = chain([0], count(self.task.number or holder["task"]))
        seeds = ((seed + stride * shift) % 2**31 for shift in shifts)
        return self.own_folder, next(x for x in seeds if x != holder["seed"] and self.wins(f"seed-{x}"))

    def find(self) -> Path:
        """Where `take` has put this task's run, or would. Writes nothing."""
        holder = self._holder()
        return self.own_folder if holder and holder["task"] != self.task.number else self.directory

    def wins(self, name: str) -> bool:
        """Whether this task is the first to claim the name."""
        return self._claim(name)["task"] == self.task.number

    def _holder(self) -> Claim | None:
        """None if the directory is open to a new array, whose indices may run over other directories."""
        if os.path.exists(own := self._claims / f"holder-{self.task.array}"):
            return _read(own)
        last = self._last_holder()
        return last if last and not self._had_one_each(last["array"]) else None

    def _had_one_each(self, array: str) -> bool:
        """Whether that array's tasks showed that they name directories of their own, side by side."""
        held = self.directory.absolute().parent.glob(f"*/.array/holder-{glob.escape(array)}")
        return not any(self._claims.glob("seed-*")) and len(list(held)) > 1

    def _last_holder(self) -> Claim | None:
        holders = map(_read, self._claims.glob("holder-*"))
        return max(holders, key=lambda claim: claim["order"], default=None)

    def _take_directory(self, seed: int) -> Claim:
        last = self._last_holder()
        order = last["order"] + 1 if last else 0
        return self._claim(f"holder-{self.task.array}", seed=seed, order=order, array=self.task.array)

    def _claim(self, name: str, **more: Any) -> Claim:
        """The first claim of this name. Exclusive creation settles which that is."""
        path = self._claims / name
        with writing_to(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                with path.open("x") as file:
                    json.dump({"task": self.task.number, **more}, file)
            except FileExistsError:
                pass
            except OSError:
                # An empty claim would hold the other tasks up.
                if os.path.exists(path):
                    path.unlink()
                raise
        return _read(path)


def _read(path: Path) -> Claim:
    deadline = time.monotonic() + _SECONDS_TO_APPEAR
    while True:
        try:
            return json.loads(path.read_bytes())
        except (OSError, ValueError):
            if time.monotonic() > deadline:
                raise InputError(
                    f"cannot read {path}, which names the job array's task that has this run. Delete it."
                ) from None
            time.sleep(0.1)
