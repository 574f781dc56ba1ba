"""Where a run's files lie, and the rule that no run overwrites another."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qmc_mpi.config.identity import EXECUTION, differences
from qmc_mpi.config.loading import load
from qmc_mpi.config.settings import Settings
from qmc_mpi.config.yaml_text import format_yaml
from qmc_mpi.errors import InputError
from qmc_mpi.storage.atomic import write_text
from qmc_mpi.storage.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from qmc_mpi.text_files import read_text

KEPT_CHECKPOINTS = 3
_HEADER = "# The resolved settings of the qmc-mpi run in this directory.\n"


@dataclass(frozen=True)
class RunDirectory:
    path: Path

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def log(self) -> Path:
        return self.path / "run.log"

    @property
    def result(self) -> Path:
        return self.path / "result.json"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def earlier_evaluations(self) -> Path:
        return self.path / "evaluations"

    def table(self, stage: str) -> Path:
        return self.path / f"{stage}.csv"

    def check_free_for(self, settings: Settings) -> None:
        """Refuses unless the directory is new, has none of a run's files, or holds this same run."""
        remedy = "Choose another directory with -o."
        if os.path.isfile(self.path):
            raise InputError(f"{self.path} is a file. {remedy}")
        if self._holds_a_run():
            try:
                stored = load(str(self.config)).settings
            except InputError as error:
                raise InputError(f"{self.config} no longer loads: {error}") from None
            self.check_same_run(stored, settings, EXECUTION, remedy)
            return
        tables = [self.table(stage) for stage in ("pretrain", "train", "evaluate")]
        for path in (self.config, self.result, self.checkpoints, self.log, self.earlier_evaluations, *tables):
            if os.path.lexists(path):
                raise InputError(f"{self.path} has a {path.name} that belongs to no run of qmc-mpi. {remedy}")

    def _holds_a_run(self) -> bool:
        """A user's own settings file may be called config.yaml too."""
        if not os.path.isfile(self.config):
            return False
        return read_text(self.config).startswith(_HEADER) or bool(self._checkpoint_paths())

    def check_same_run(self, stored: Settings, asked: Settings, free: frozenset[str], remedy: str) -> None:
        if found := differences(stored, asked, free):
            listed = "; ".join(found[:3]) + "; ..." * (len(found) > 3)
            raise InputError(f"{self.path} holds a different run ({listed}). {remedy}")

    def create(self, settings: Settings) -> None:
        if os.path.exists(self.config):
            return
        values = settings.model_dump(mode="json")
        values["molecule"] = {key: value for key, value in values["molecule"].items() if value is not None}
        # With these, repeating the run from this file would wait for processes that are long gone.
        values["run"] |= dict.fromkeys(("coordinator", "processes", "process_id"))
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            write_text(self.config, _HEADER + format_yaml(values))
        except OSError as error:
            raise InputError(
                f"cannot write to {self.path}: {error.strerror}. Choose another with -o."
            ) from None

    def save_checkpoint(self, checkpoint: Checkpoint) -> Path:
        self.checkpoints.mkdir(exist_ok=True)
        path = self.checkpoint_path(checkpoint.step)
        write_checkpoint(path, checkpoint)
        for old in self._checkpoint_paths()[:-KEPT_CHECKPOINTS]:
            old.unlink()
        return path

    def checkpoint_path(self, step: int) -> Path:
        return self.checkpoints / f"train-{step:010d}.h5"

    def newest_checkpoint(self) -> Checkpoint | None:
        paths = self._checkpoint_paths()
        return read_checkpoint(paths[-1]) if paths else None

    def read_result(self) -> dict[str, Any] | None:
        if not os.path.exists(self.result):
            return None
        try:
            return json.loads(self.result.read_text(encoding="utf-8"))
        except (OSError, ValueError) as error:
            raise InputError(
                f"cannot read {self.result} ({error}). Move it away to evaluate again."
            ) from None

    def write_result(self, result: dict[str, Any]) -> None:
        write_text(self.result, json.dumps(result, indent=2, allow_nan=False) + "\n")

    def set_result_aside(self) -> int:
        """Moves a finished evaluation to evaluations/NUMBER, and returns the highest number there."""
        folders = self.earlier_evaluations.glob("*")
        number = max((int(folder.name) for folder in folders if folder.name.isdecimal()), default=0)
        if self.result.exists():
            number += 1
            folder = self.earlier_evaluations / f"{number:03d}"
            folder.mkdir(parents=True)
            # The result goes last: without it, a table counts as unfinished and is overwritten.
            for path in (self.table("evaluate"), self.result):
                if path.exists():
                    path.rename(folder / path.name)
        return number

    def _checkpoint_paths(self) -> list[Path]:
        """Oldest first. A copy that a user has renamed is not among them, so it is never deleted."""
        paths = self.checkpoints.iterdir() if os.path.isdir(self.checkpoints) else []
        return sorted(path for path in paths if re.fullmatch(r"train-\d{10}\.h5", path.name))
