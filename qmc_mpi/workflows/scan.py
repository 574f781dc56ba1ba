"""A scan: one run for each point, in folders of one directory, and the curve through them."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from qmc_mpi.config.identity import ADJUSTABLE, EXECUTION, TUNING, changed_keys
from qmc_mpi.config.own_parts import NO_PARTS, OwnParts
from qmc_mpi.config.resolution import Calculation
from qmc_mpi.config.scanning import Point, Scan
from qmc_mpi.config.soundness import check_sound
from qmc_mpi.errors import InputError, WriteFailed
from qmc_mpi.molecule.geometry import WARNING
from qmc_mpi.molecule.spin_check import check_assumed_multiplicity
from qmc_mpi.parallel.team import Team
from qmc_mpi.reporting.curve import Curve
from qmc_mpi.reporting.text import aligned
from qmc_mpi.stages.job import Listener
from qmc_mpi.storage.atomic import write_text, writing_to
from qmc_mpi.storage.checkpoint_folder import TRAINING_STAGES
from qmc_mpi.storage.input_doubts import record_doubts, recorded_doubts
from qmc_mpi.storage.journal import Journal, show
from qmc_mpi.storage.lock import DirectoryLock
from qmc_mpi.storage.own_files import OwnFiles
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.storage.scan_directory import check_free_for_scan, curve_files, stored_scan
from qmc_mpi.text_files import read_text
from qmc_mpi.workflows import vmc
from qmc_mpi.workflows.following import Follower
from qmc_mpi.workflows.launching import new_series
from qmc_mpi.workflows.path_states import state_changes
from qmc_mpi.workflows.transfer import with_earlier_settings


def run_scan(
    team: Team,
    scan: Scan,
    directory: RunDirectory,
    *,
    began: float | None = None,
    own: OwnParts = NO_PARTS,
    on_step: Listener | None = None,
) -> list[tuple[RunDirectory, Mapping[str, Any]]]:
    """Each point carries on with what its own directory lacks. Returns each point's lowest run."""
    journal = Journal.of(team.is_leader, team.task)
    stored = team.on_leader(lambda: stored_scan(directory))
    carried, results = new_series(stored), dict[Point, dict[str, Any]]()
    scan = team.on_leader(lambda: with_earlier_settings(scan, stored))
    team.on_leader(lambda: check_sound(scan, stored))
    points = list(scan.points())
    overlaps = Follower(scan, directory.path, own).overlaps if scan.settings.states.are_several else None

    def begin() -> str | None:
        check_free_for_scan(directory, scan)
        if scan.multiplicity_assumed and not directory.holds_scan():
            _check_multiplicity(scan)
        changes = [] if directory.holds_scan() else state_changes(scan)
        lock.acquire(lambda text: show(text + "\n"))
        earlier = read_text(directory.scan_config) if directory.holds_scan() else None
        directory.adopt_scan(scan.settings)
        record_doubts(directory.scan_config, [*scan.warnings, *changes])
        return earlier

    def take_back() -> None:
        """Settings that the first point refused must not bind the corrected command."""
        if earlier is not None:
            write_text(directory.scan_config, earlier)
        elif not any(map(os.path.exists, (directory.path / points[0].name, directory.network.path))):
            directory.scan_config.unlink()

    def draw() -> tuple[str, list[str]]:
        curve = Curve(scan, results, overlaps)
        lock.confirm()
        table, picture = curve_files(directory)
        files = {table.name: curve.csv().encode(errors="replace"), picture.name: curve.picture()}
        for path, spare in OwnFiles(directory.path, "scan").write_beside_others(files).items():
            journal.say(f"{path} may have been edited, and is kept as {spare.name}.")
        return aligned(curve.table()), curve.warnings()

    def run_in(place: RunDirectory, calculation: Calculation, lengthened_by: str) -> dict[str, Any]:
        calculation = replace(calculation, notes=(*calculation.notes, *doubts))
        series = replace(carried, lengthened_by=(directory.path, lengthened_by))
        try:
            return vmc.run(team, calculation, place, began=began, own=own, on_step=on_step, carried=series)
        except InputError as error:
            if team.is_leader and not results and not isinstance(error, WriteFailed):
                take_back()
            raise

    with DirectoryLock(directory.path) as lock:
        earlier = team.on_leader(begin)
        doubts = team.on_leader(lambda: [WARNING + text for text in recorded_doubts(directory.scan_config)])
        for note in scan.notes:
            journal.say(note)
        network = scan.settings.run.start_from
        if scan.trains_one_network:
            journal.say(f"\nScan: one network for all {len(points)} points")
            trained = run_in(directory.network, scan.shared_training(), "train.steps")
            network = os.path.realpath(directory.network.path / trained["checkpoint"])
            team.on_leader(lambda: _set_outdated_points_aside(directory, points, Path(network), journal))
        for count, point in enumerate(points, 1):
            journal.say(f"\nScan: {point.name}, run {count} of {len(points)}")
            place = RunDirectory(directory.path / point.name)
            neighbour = point.neighbour and os.path.realpath(place.path.with_name(point.neighbour))
            origin = network if scan.settings.scan.shared else neighbour
            calculation = team.on_leader(partial(_calculation, scan, point, origin, place, journal))
            key = "scan.steps" if point.neighbour and not scan.settings.scan.shared else "train.steps"
            results[point] = run_in(place, calculation, key)
            table, warnings = team.on_leader(draw)
    journal.say(f"\n{table}")
    journal.say("The curve is in {} and {}".format(*curve_files(directory)))
    for text in warnings:
        journal.warn(text)
    return [
        (RunDirectory(directory.path / row.best[0].name), row.best[1]) for row in Curve(scan, results).rows
    ]


def _set_outdated_points_aside(
    directory: RunDirectory, points: list[Point], network: Path, journal: Journal
) -> None:
    """Those that measured an earlier checkpoint of the shared network, which has trained on since."""
    for point in points:
        place = RunDirectory(directory.path / point.name)
        if (stored := place.stored_settings()) and (
            origin := Path(stored.run.start_from or "")
        ).name != network.name:
            target = directory.network.path / f"points-of-{origin.stem}" / point.name
            with DirectoryLock(place.path) as lock:
                lock.acquire(journal.say)
            with writing_to(target):
                target.parent.mkdir(exist_ok=True)
                place.path.rename(target)
            journal.say(f"The earlier {point.name} is kept as {target}")


def _check_multiplicity(scan: Scan) -> None:
    """At every point before the first runs, since a multiplicity that is then given may make another scan."""
    for number, molecule in enumerate(scan.geometries):
        try:
            check_assumed_multiplicity(molecule, scan.settings.pretrain.basis)
        except InputError as error:
            raise InputError(f"at point {number} of the scan: {error}") from None


def _calculation(
    scan: Scan, point: Point, origin: str | None, place: RunDirectory, journal: Journal
) -> Calculation:
    """A changed setting acts where there is work left for it, and the points behind keep their own."""
    stored = place.stored_settings() if place.saved.paths(TRAINING_STAGES) else None
    if stored is None:
        return scan.calculation(point, origin)
    # A copy of a scan goes on as it is, though its points name the original's directories.
    asked = scan.calculation(point, origin and (stored.run.start_from or origin))
    kept = frozenset[str]()
    if max(place.saved.training_steps(), default=-1) >= asked.settings.train.steps:
        result = place.read_result()
        is_measured = result is not None and asked.settings.evaluate.is_met_by(result)
        kept = ADJUSTABLE - EXECUTION if is_measured else TUNING | {"train.steps"}
    if changed := [key for key in changed_keys(stored, asked.settings) if key in kept]:
        journal.say(f"It has been trained already, and keeps its own {', '.join(changed)}.")
    return replace(asked, settings=asked.settings.taking(stored, changed))
