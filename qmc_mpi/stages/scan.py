"""A scan: one run for each point, in folders of one directory, and the curve through them."""

import os
from functools import partial
from typing import Any

from qmc_mpi.config.own_parts import NO_PARTS, OwnParts
from qmc_mpi.config.scanning import Point, Scan
from qmc_mpi.parallel.team import Team
from qmc_mpi.reporting.curve import Curve
from qmc_mpi.reporting.text import aligned
from qmc_mpi.stages import jobs
from qmc_mpi.stages.job import Carried
from qmc_mpi.storage.atomic import write_bytes, write_text
from qmc_mpi.storage.checkpoint_folder import TRAINING_STAGES
from qmc_mpi.storage.journal import Journal, show
from qmc_mpi.storage.lock import DirectoryLock
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.storage.scan_directory import check_free_for_scan, curve_files


def run_scan(
    team: Team, scan: Scan, directory: RunDirectory, *, began: float | None = None, own: OwnParts = NO_PARTS
) -> None:
    """Each point carries on with what its own directory lacks, and so does the scan."""
    journal = Journal(speaks=team.is_leader, label="" if team.task is None else f"[task {team.task}] ")
    carried, results = Carried(), dict[Point, dict[str, Any]]()
    points = list(scan.points())

    def begin() -> None:
        check_free_for_scan(directory, scan)
        lock.acquire(lambda text: show(text + "\n"))
        directory.adopt_scan(scan.settings)

    def draw() -> Curve:
        lock.confirm()
        curve, (table, picture) = Curve(scan, results), curve_files(directory)
        write_text(table, curve.csv())
        write_bytes(picture, curve.picture())
        return curve

    with DirectoryLock(directory.path) as lock:
        team.on_leader(begin)
        for note in scan.notes:
            journal.say(note)
        for count, point in enumerate(points, 1):
            journal.say(f"\nScan: {point.name}, run {count} of {len(points)}")
            place = RunDirectory(directory.path / point.name)
            calculation = scan.calculation(point, team.on_leader(partial(_origin, point, place)))
            results[point] = jobs.run(team, calculation, place, began=began, own=own, carried=carried)
            curve = team.on_leader(draw)
    journal.say(f"\n{aligned(curve.table())}")
    journal.say("The curve is in {} and {}".format(*curve_files(directory)))
    for text in curve.warnings():
        journal.warn(text)


def _origin(point: Point, place: RunDirectory) -> str | None:
    if point.neighbour is None:
        return None
    # A copy of a scan goes on as it is, though its points name the original's directories.
    if place.saved.paths(TRAINING_STAGES) and (stored := place.stored_settings()) and stored.run.start_from:
        return stored.run.start_from
    return os.path.realpath(place.path.with_name(point.neighbour))
