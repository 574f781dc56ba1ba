"""Where a run's files lie, and the rule that no run overwrites another."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from qmc_mpi.config.identity import (
    ADJUSTABLE,
    DMC,
    DMC_CHOICES,
    LAUNCH,
    changed_keys,
    differences,
    first_few,
    stated_changes,
)
from qmc_mpi.config.loading import load
from qmc_mpi.config.resolution import Calculation
from qmc_mpi.config.scanning import NETWORK
from qmc_mpi.config.settings import Settings
from qmc_mpi.config.stored import DMC_HEADER, PLAN_HEADER, RELAX_HEADER, RUN_HEADER, SCAN_HEADER
from qmc_mpi.config.yaml_text import format_yaml
from qmc_mpi.errors import InputError
from qmc_mpi.storage.atomic import write_bytes, write_text, writing_to
from qmc_mpi.storage.checkpoint import Checkpoint
from qmc_mpi.storage.checkpoint_folder import TRAINING_STAGES, CheckpointFolder
from qmc_mpi.storage.input_doubts import as_comments, recorded_doubts
from qmc_mpi.storage.own_files import set_aside
from qmc_mpi.storage.tables import logged_value

CUBE_TITLE = "qmc-mpi density of "
# Of a training checkpoint's notes: train.csv's energy at its step, which ties it to its run.
LOGGED_ENERGY = "logged_energy"
SERIES_NAMES = {"scan": "scan", "relax": "relaxation"}  # by command
_SERIES = {"scan": SCAN_HEADER, "relax": RELAX_HEADER}
_FEWEST_DMC_WALKERS = 3
_RESULT_FIELDS = {"energy", "checkpoint", "train_steps", "evaluation", "parameters_sha256"}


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
    def saved(self) -> CheckpointFolder:
        return CheckpointFolder(self.checkpoints)

    @property
    def earlier_evaluations(self) -> Path:
        return self.path / "evaluations"

    @property
    def under_way(self) -> "RunDirectory":
        """A further evaluation writes here, so that the run's result stays in place until it has ended."""
        return RunDirectory(self.earlier_evaluations / "under-way")

    @property
    def evaluating(self) -> "RunDirectory":
        """Where the present evaluation writes."""
        return self.under_way if self.under_way.path.is_dir() else self

    @property
    def density_files(self) -> tuple[Path, Path]:
        return self.path / "density.cube", self.path / "density.png"

    @property
    def dmc(self) -> "RunDirectory":
        """It has the newest DMC command's config.yaml, its result.json once it is done, and the walks."""
        return RunDirectory(self.path / "dmc")

    @property
    def scan_config(self) -> Path:
        return self.series_config("scan")

    @property
    def series(self) -> str | None:
        """The command, if it is one that keeps a series of runs here."""
        held = (name for name, text in _SERIES.items() if _begins_with(self.series_config(name), text))
        return next(held, None)

    def series_config(self, command: str) -> Path:
        """A user's own settings file may have this name too."""
        return self.path / f"{command}.yaml"

    @property
    def network(self) -> "RunDirectory":
        """Of a scan: the run that trains one network on all its points."""
        return RunDirectory(self.path / NETWORK)

    @property
    def plan(self) -> Path:
        """What a campaign asks of this run. It is deleted once config.yaml has all of that."""
        return self.path / "planned.yaml"

    @property
    def settings_file(self) -> Path:
        """Of a run that has begun, or is planned."""
        return self.config if self.holds_run() else self.plan

    def table(self, stage: str) -> Path:
        return self.path / f"{stage}.csv"

    def table_to_write(self, stage: str) -> Path:
        return (self.evaluating if stage == "evaluate" else self).table(stage)

    def check_free_for(self, settings: Settings) -> None:
        """Refuses unless the directory is new, has none of a run's files, or holds this same run."""
        remedy = "Choose another directory with -o."
        if os.path.isfile(self.path):
            raise InputError(f"{self.path} is a file. {remedy}")
        if self.series:
            raise InputError(f"{self.path} holds a {SERIES_NAMES[self.series]}. {remedy}")
        if stored := self.stored_settings():
            self.check_same_run(stored, settings, ADJUSTABLE, remedy)
            return
        tables = [self.table(stage) for stage in ("pretrain", "train", "evaluate")]
        # A planned run's log says why it could not start.
        log = [] if self.is_planned() else [self.log]
        for path in (self.config, self.result, self.checkpoints, *log, self.earlier_evaluations, *tables):
            if os.path.lexists(path):
                raise InputError(f"{self.path} has a {path.name} that belongs to no run of qmc-mpi. {remedy}")

    def stored_settings(self) -> Settings | None:
        """None if the directory holds no run."""
        return load_stored(self.config).settings if self.holds_run() else None

    def holds_run(self) -> bool:
        """A user's own settings file may be called config.yaml too."""
        return os.path.isfile(self.config) and (
            _begins_with(self.config, RUN_HEADER) or bool(self.saved.paths(TRAINING_STAGES))
        )

    def is_planned(self) -> bool:
        return _begins_with(self.plan, PLAN_HEADER)

    def planned_changes(self) -> dict[str, Any]:
        """What a campaign asks of a run that has begun, and no job has taken up yet. By dotted key."""
        if not (self.is_planned() and (stored := self.stored_settings())):
            return {}
        try:
            planned = load_stored(self.plan).settings
        except InputError:
            if self.is_planned():
                raise
            return {}  # a job has just taken it up
        return stated_changes(stored, planned)

    def holds_scan(self) -> bool:
        return self.series == "scan"

    def dmc_settings(self) -> Settings | None:
        """The newest DMC command's, unless training has gone on since."""
        if not _begins_with(self.dmc.config, DMC_HEADER) or (stored := self.stored_settings()) is None:
            return None
        newest = load_stored(self.dmc.config).settings
        return newest if newest.train.steps == stored.train.steps else None

    def check_free_for_dmc(self, asked: Settings) -> None:
        remedy = "DMC can change only its own section, the seed, the precision and how it is run."
        self.check_same_run(self.stored_settings() or asked, asked, DMC_CHOICES, remedy)
        if asked.dmc_walkers < _FEWEST_DMC_WALKERS:
            raise InputError(
                f"DMC cannot branch with {asked.dmc_walkers} walker(s). Set dmc.walkers=256, or more."
            )
        is_taken = os.path.isfile(self.dmc.path) or any(
            map(os.path.lexists, (self.dmc.config, self.dmc.result))
        )
        if is_taken and not _begins_with(self.dmc.config, DMC_HEADER):
            raise InputError(f"{self.dmc.path} is where DMC writes, but holds something else. Move it away.")

    def check_same_run(self, stored: Settings, asked: Settings, free: frozenset[str], remedy: str) -> None:
        if found := differences(stored, asked, free):
            raise InputError(f"{self.path} holds a different run ({first_few(found)}). {remedy}")

    def create(self, settings: Settings) -> None:
        if not os.path.exists(self.config):
            self._write_config(settings)

    def adopt(self, settings: Settings) -> None:
        """Creates the run, or records the settings that it carries on with."""
        stored = self.stored_settings()
        changed = set(changed_keys(stored or settings, settings)) - LAUNCH
        # The next DMC command starts from the newest one's settings, which must not hide the change.
        if changed & DMC and (newest := self.dmc_settings()):
            # The lengths that it chose suit its own time steps alone.
            keys = DMC if "dmc.time_step" in changed else changed & DMC
            self.dmc._write_config(newest.taking(settings, keys), header=DMC_HEADER)
        if stored is None or changed:
            self._write_config(settings)
        if self.is_planned() and not self.planned_changes():
            with writing_to(self.plan):
                self.plan.unlink(missing_ok=True)

    def adopt_series(self, command: str, settings: Settings) -> None:
        self._write_config(settings, self.series_config(command), _SERIES[command])

    def begin_dmc(self, settings: Settings) -> None:
        with writing_to(self.dmc.path):
            self.dmc.result.unlink(missing_ok=True)
        self.dmc._write_config(settings, header=DMC_HEADER)

    def abandon_dmc(self) -> None:
        """The walks stay, and so does the run's own result."""
        with writing_to(self.dmc.path):
            self.dmc.config.unlink(missing_ok=True)

    def _write_config(self, settings: Settings, path: Path | None = None, header: str = RUN_HEADER) -> None:
        values = settings.model_dump(mode="json")
        values["molecule"] = {key: value for key, value in values["molecule"].items() if value is not None}
        # With these, repeating the run from this file would wait for processes that are long gone.
        values["run"] |= dict.fromkeys(("coordinator", "processes", "process_id"))
        with writing_to(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
        path = path or self.config
        write_text(path, header + format_yaml(values) + as_comments(recorded_doubts(path)))

    def save_checkpoint(self, checkpoint: Checkpoint, *, prune: bool = True) -> Path:
        if checkpoint.stage == "train":
            energy = logged_value(self.table("train"), "energy", checkpoint.step)
            checkpoint = replace(checkpoint, notes=checkpoint.notes | {LOGGED_ENERGY: energy})
        path = self.saved.write(checkpoint)
        if prune:
            self.saved.prune(
                checkpoint, {Path(found["checkpoint"]).name for found in self.results().values()}
            )
        return path

    def read_result(self) -> dict[str, Any] | None:
        if not os.path.exists(self.result):
            return None
        try:
            return _read_result(self.result)
        except (OSError, ValueError) as error:
            raise InputError(
                f"cannot read {self.result} ({error}). Move it away to evaluate again."
            ) from None

    def results(self) -> dict[Path, dict[str, Any]]:
        """Every readable one. `evaluation` numbers those of one training step, from 1."""
        found = {}
        earlier = [folder / self.result.name for folder in self._evaluation_folders().values()]
        for path in (*earlier, self.result, self.under_way.result):
            with suppress(OSError, ValueError):
                found[path] = _read_result(path)
        return found

    def write_result(self, result: dict[str, Any]) -> None:
        write_text(self.result, json.dumps(result, indent=2, allow_nan=False) + "\n")

    def set_result_aside(self, *, even_unfinished: bool = False) -> Path | None:
        """Moves a finished evaluation to evaluations/NUMBER, and returns that folder."""
        if not (self.result.exists() or (even_unfinished and self.table("evaluate").exists())):
            return None
        folder = self._next_evaluation_folder()
        with writing_to(folder):
            folder.mkdir(parents=True)
            # The result goes last: without it, a table counts as unfinished and is overwritten.
            for path in (self.table("evaluate"), *self._own_density_files(), self.result):
                if path.exists():
                    path.rename(folder / path.name)
        return folder

    def close_under_way(self) -> Path | None:
        """What is left in it becomes evaluations/NUMBER. Returns that folder."""
        path = self.under_way.path
        with writing_to(path):
            if path.is_dir() and os.listdir(path):
                return path.rename(self._next_evaluation_folder())
            with suppress(FileNotFoundError):
                path.rmdir()
        return None

    def write_density(self, cube: str, picture: bytes) -> None:
        self._make_way_for_density()
        write_text(self.density_files[0], cube)
        write_bytes(self.density_files[1], picture)

    def take_density(self, other: "RunDirectory") -> None:
        for source, target in zip(other.density_files, self.density_files, strict=True):
            if source.exists():
                self._make_way_for_density()
                with writing_to(target):
                    source.replace(target)

    def _make_way_for_density(self) -> None:
        """Another program's files of these names are renamed."""
        for path in () if self._own_density_files() else filter(os.path.lexists, self.density_files):
            set_aside(path)

    def _next_evaluation_folder(self) -> Path:
        return self.earlier_evaluations / f"{max(self._evaluation_folders(), default=0) + 1:03d}"

    def _own_density_files(self) -> tuple[Path, ...]:
        return self.density_files if _begins_with(self.density_files[0], CUBE_TITLE) else ()

    def _evaluation_folders(self) -> dict[int, Path]:
        folders = self.earlier_evaluations.glob("*")
        return dict(sorted((int(folder.name), folder) for folder in folders if folder.name.isdecimal()))


def load_stored(config: Path, loader: Callable[[str], Calculation] = load) -> Calculation:
    try:
        return loader(str(config))
    except InputError as error:
        raise InputError(f"{config} no longer loads: {error}") from None


def _begins_with(path: Path, text: str) -> bool:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(len(text)) == text
    except OSError:
        return False


def _read_result(path: Path) -> dict[str, Any]:
    result = json.loads(path.read_text(encoding="utf-8-sig"))
    if not isinstance(result, dict) or not result.keys() >= _RESULT_FIELDS:
        raise ValueError("it is no result of qmc-mpi")
    if type(result["train_steps"]) is not int:
        raise ValueError("it has no number for train_steps")
    return result
