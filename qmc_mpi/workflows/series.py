"""What a scan and a relaxation have in common: runs in the folders of one locked directory."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from qmc_mpi.config.identity import ADJUSTABLE, EXECUTION, TUNING, changed_keys
from qmc_mpi.config.resolution import Calculation
from qmc_mpi.config.settings import Settings
from qmc_mpi.errors import InputError, WriteFailed
from qmc_mpi.molecule.geometry import WARNING
from qmc_mpi.parallel.team import Team
from qmc_mpi.stages.job import Carried
from qmc_mpi.storage.atomic import write_text
from qmc_mpi.storage.checkpoint_folder import TRAINING_STAGES
from qmc_mpi.storage.input_doubts import record_doubts, recorded_doubts
from qmc_mpi.storage.journal import Journal, show
from qmc_mpi.storage.lock import DirectoryLock
from qmc_mpi.storage.own_files import OwnFiles
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.storage.trees import runs_in
from qmc_mpi.text_files import read_text
from qmc_mpi.workflows import vmc
from qmc_mpi.workflows.launching import new_series


@dataclass
class Series:
    team: Team
    directory: RunDirectory
    command: str
    journal: Journal
    lock: DirectoryLock
    carried: Carried
    options: Mapping[str, Any]  # of `vmc.run`
    earlier: str | None  # the settings file, as this command found it
    doubts: list[str]
    has_run: bool = False

    def run(self, place: RunDirectory, calculation: Calculation, lengthened_by: str) -> dict[str, Any]:
        """Every process must call this. `lengthened_by` is the series' key for this run's steps."""
        calculation = replace(calculation, notes=(*calculation.notes, *(WARNING + x for x in self.doubts)))
        carried = replace(self.carried, lengthened_by=(self.directory.path, lengthened_by))
        try:
            result = vmc.run(self.team, calculation, place, carried=carried, **self.options)
        except InputError as error:
            if self.team.is_leader and not self.has_run and not isinstance(error, WriteFailed):
                self._take_back()
            raise
        self.has_run = True
        return result

    def write(self, files: Mapping[str, bytes], outdated: Collection[str] = ()) -> None:
        """On the leader."""
        self.lock.confirm()
        own = OwnFiles(self.directory.path, self.command)
        for path, spare in own.write_beside_others(files, outdated).items():
            self.journal.say(f"{path} may have been edited, and is kept as {spare.name}.")

    def with_own_settings(self, asked: Calculation, place: RunDirectory) -> Calculation:
        """A changed setting acts where there is work left for it, and the runs behind keep their own."""
        if (stored := begun_with(place)) is None:
            return asked
        kept = frozenset[str]()
        if max(place.saved.training_steps(), default=-1) >= asked.settings.train.steps:
            result = place.read_result()
            is_measured = result is not None and asked.settings.evaluate.is_met_by(result)
            kept = ADJUSTABLE - EXECUTION if is_measured else TUNING | {"train.steps"}
        if changed := [key for key in changed_keys(stored, asked.settings) if key in kept]:
            self.journal.say(f"It has been trained already, and keeps its own {', '.join(changed)}.")
        return replace(asked, settings=asked.settings.taking(stored, changed))

    def _take_back(self) -> None:
        """Settings that the first run refused must not bind the corrected command."""
        config = self.directory.series_config(self.command)
        if self.earlier is not None:
            write_text(config, self.earlier)
        elif not runs_in(self.directory.path):
            config.unlink()


def begun_with(place: RunDirectory) -> Settings | None:
    return place.stored_settings() if place.saved.paths(TRAINING_STAGES) else None


def origin_of(place: RunDirectory, neighbour: str | None) -> str | None:
    """A copy of a series goes on as it is, though its runs name the original's directories."""
    stored = begun_with(place)
    return neighbour and ((stored and stored.run.start_from) or os.path.realpath(neighbour))


@contextmanager
def open_series(
    team: Team,
    command: str,
    calculation: Calculation,
    directory: RunDirectory,
    stored: Settings | None,
    check: Callable[[], Sequence[str]],
    options: Mapping[str, Any],
) -> Iterator[Series]:
    """Every process must call this. The leader makes the `check`, which refuses or gives lasting doubts."""
    journal, config = Journal.of(team.is_leader, team.task), directory.series_config(command)

    def begin() -> tuple[str | None, list[str]]:
        doubts = check()
        lock.acquire(lambda text: show(text + "\n"))
        earlier = read_text(config) if directory.series else None
        directory.adopt_series(command, calculation.settings)
        record_doubts(config, [*calculation.warnings, *doubts])
        return earlier, recorded_doubts(config)

    with DirectoryLock(directory.path) as lock:
        earlier, doubts = team.on_leader(begin)
        for note in calculation.notes:
            journal.say(note)
        yield Series(team, directory, command, journal, lock, new_series(stored), options, earlier, doubts)
