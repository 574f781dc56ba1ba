"""A run's checkpoints: their names, which is the newest, and which are kept."""

import os
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from qmc_mpi.config.run_settings import RunSettings
from qmc_mpi.errors import InputError
from qmc_mpi.storage.atomic import write_bytes, writing_to
from qmc_mpi.storage.checkpoint import Checkpoint, DamagedCheckpoint, read_checkpoint, write_checkpoint

# Three lines of checkpoints, each in the order of its stages. An evaluation's never displace training's.
TRAINING_STAGES = ("pretrain_burn_in", "pretrain", "burn_in", "train")
EVALUATION_STAGES = ("evaluate_burn_in", "evaluate")
DMC_STAGES = ("dmc",)


def is_kept(settings: RunSettings, stage: str, step: int) -> bool:
    """Whether the user asked to keep this step's checkpoint for good."""
    is_multiple = settings.keep_every is not None and step > 0 and step % settings.keep_every == 0
    return stage == "train" and (is_multiple or step in settings.keep_steps)


@dataclass(frozen=True)
class CheckpointFolder:
    path: Path

    @property
    def kept(self) -> "CheckpointFolder":
        """Nothing is ever deleted from this one."""
        return CheckpointFolder(self.path / "kept")

    def path_of(self, stage: str, step: int) -> Path:
        return self.path / f"{stage}-{step:010d}.h5"

    def paths(self, stages: tuple[str, ...]) -> dict[Path, tuple[str, int]]:
        """Oldest first, with stage and step. A file that a user has renamed is not among them."""
        try:
            names = os.listdir(self.path) if os.path.isdir(self.path) else []
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}. Check its permissions.") from None
        matches = filter(None, (re.fullmatch(r"(\w+)-(\d{10})\.h5", name) for name in names))
        found = sorted((stages.index(match[1]), int(match[2])) for match in matches if match[1] in stages)
        return {self.path_of(stages[index], step): (stages[index], step) for index, step in found}

    def training_steps(self) -> dict[int, Path]:
        """Those kept for good included."""
        found = [*self.kept.paths(("train",)).items(), *self.paths(("train",)).items()]
        return dict(sorted({step: path for path, (_, step) in found}.items()))

    def newest(self, stages: tuple[str, ...], on_damage: Callable[[Path], None] | None) -> Checkpoint | None:
        """The newest whole one. Damage is an error, unless `on_damage` is there to hear of it."""
        found = [*self.kept.paths(stages).items(), *self.paths(stages).items()]
        found.sort(key=lambda item: (stages.index(item[1][0]), item[1][1]))
        for path, _ in reversed(found):
            try:
                return read_checkpoint(path)
            except DamagedCheckpoint:
                if on_damage is None:
                    raise
                on_damage(path)
        return None

    def write(self, checkpoint: Checkpoint) -> Path:
        # The kept copy first: a job that is killed between the two carries on from it.
        is_for_good = is_kept(checkpoint.settings.run, checkpoint.stage, checkpoint.step)
        for folder in (self.kept, self) if is_for_good else (self,):
            with writing_to(folder.path):
                folder.path.mkdir(parents=True, exist_ok=True)
            write_checkpoint(folder.path_of(checkpoint.stage, checkpoint.step), checkpoint)
        return self.path_of(checkpoint.stage, checkpoint.step)

    def keep_existing(self, settings: RunSettings) -> None:
        """For a wish to keep a step that is already past."""
        for path, (stage, step) in self.paths(("train",)).items():
            if is_kept(settings, stage, step) and not (copy := self.kept.path_of(stage, step)).exists():
                with writing_to(copy):
                    self.kept.path.mkdir(exist_ok=True)
                    write_bytes(copy, path.read_bytes())

    def prune(self, newest: Checkpoint, spared: Collection[str]) -> None:
        """Leaves the last few of `newest`'s line, and the files whose names are `spared`."""
        line = next(x for x in (TRAINING_STAGES, EVALUATION_STAGES, DMC_STAGES) if newest.stage in x)
        old = list(self.paths(line))[: -newest.settings.run.keep_last]
        self._delete([*(path for path in old if path.name not in spared), *self.path.glob(".*.h5.partial")])

    def forget_evaluation(self) -> None:
        self._delete(self.paths(EVALUATION_STAGES))

    def retire(self, paths: Iterable[Path], reason: str) -> None:
        """Renames them, so that no job carries on from them and none deletes them."""
        for path in paths:
            with writing_to(path):
                path.replace(path.with_name(f"{path.name}.{reason}"))

    def _delete(self, paths: Iterable[Path]) -> None:
        for path in paths:
            with writing_to(path):
                path.unlink(missing_ok=True)
