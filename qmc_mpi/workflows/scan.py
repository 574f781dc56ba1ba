"""A scan: one run for each point, in folders of one directory, and the curve through them."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from qmc_mpi.config.resolution import Calculation
from qmc_mpi.config.scanning import Point, Scan
from qmc_mpi.config.soundness import check_sound
from qmc_mpi.errors import InputError
from qmc_mpi.molecule.spin_check import check_assumed_multiplicity
from qmc_mpi.parallel.team import Team
from qmc_mpi.reporting.features import features_table
from qmc_mpi.reporting.text import aligned
from qmc_mpi.reporting.twists import curve_of
from qmc_mpi.storage.atomic import writing_to
from qmc_mpi.storage.lock import is_held
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.storage.scan_directory import check_free_for_scan, curve_files, stored_scan
from qmc_mpi.workflows.following import Follower
from qmc_mpi.workflows.path_states import state_changes
from qmc_mpi.workflows.series import Series, open_series, origin_of
from qmc_mpi.workflows.transfer import read_origin, with_earlier_settings


def run_scan(
    team: Team, scan: Scan, directory: RunDirectory, **options: Any
) -> list[tuple[RunDirectory, Mapping[str, Any]]]:
    """Each point carries on with what its own directory lacks. Returns each point's lowest run."""
    stored = team.on_leader(lambda: stored_scan(directory))
    scan = team.on_leader(lambda: with_earlier_settings(scan, stored))
    team.on_leader(lambda: check_sound(scan, stored))
    points, results = list(scan.points()), dict[Point, dict[str, Any]]()
    is_followed = scan.settings.states.are_several
    overlaps = Follower(scan, directory.path, options["own"]).overlaps if is_followed else None

    def draw() -> tuple[str, list[str]]:
        curve, (table, picture) = curve_of(scan, results, overlaps), curve_files(directory)
        series.write({table.name: curve.csv().encode(errors="replace"), picture.name: curve.picture()})
        tables = [curve.table(), features_table({"": curve.features()})]
        return "\n\n".join(aligned(each) for each in tables if each.rows), curve.warnings()

    with open_series(
        team, "scan", scan, directory, stored, partial(_check, scan, directory), options
    ) as series:
        journal, network = series.journal, _shared_network(series, scan)
        for count, point in enumerate(points, 1):
            journal.say(f"\nScan: {point.name}, run {count} of {len(points)}")
            place = RunDirectory(directory.path / point.name)
            calculation = team.on_leader(partial(_calculation, series, scan, point, place, network))
            key = "scan.steps" if point.neighbour else "train.steps"
            results[point] = series.run(place, calculation, key)
            table, warnings = team.on_leader(draw)
    journal.say(f"\n{table}")
    journal.say("The curve is in {} and {}".format(*curve_files(directory)))
    for text in warnings:
        journal.warn(text)
    return [
        (RunDirectory(directory.path / row.best[0].name), row.best[1]) for row in curve_of(scan, results).rows
    ]


def _check(scan: Scan, directory: RunDirectory) -> list[str]:
    """Of all points before the first runs, since a setting that is then corrected may make another scan."""
    check_free_for_scan(directory, scan)
    if directory.holds_scan():
        return []
    if scan.settings.scan.shared and scan.settings.run.start_from:
        read_origin(scan, lambda _: None)
    for number, molecule in enumerate(scan.geometries if scan.multiplicity_assumed else ()):
        try:
            check_assumed_multiplicity(molecule, scan.settings.pretrain.basis)
        except InputError as error:
            raise InputError(f"at point {number} of the scan: {error}") from None
    return state_changes(scan)


def _shared_network(series: Series, scan: Scan) -> str | None:
    """Trains it, if that is asked for, and says where it lies. Every process must call this."""
    if not scan.settings.trains_one_network:
        return scan.settings.run.start_from if scan.settings.scan.shared else None
    series.journal.say(f"\nScan: one network for all {len(scan.geometries)} points")
    place = series.directory.network
    training = series.team.on_leader(lambda: series.with_own_settings(scan.shared_training(), place))
    checkpoint = place.path / series.run(place, training, "train.steps")["checkpoint"]
    series.team.on_leader(lambda: _set_outdated_points_aside(series, scan, checkpoint))
    return str(checkpoint)


def _set_outdated_points_aside(series: Series, scan: Scan, checkpoint: Path) -> None:
    """Those that measured an earlier checkpoint of the shared network, which has trained on since."""
    for point in scan.points():
        place = RunDirectory(series.directory.path / point.name)
        stored = place.stored_settings()
        if stored is None or (origin := Path(stored.run.start_from or "")).name == checkpoint.name:
            continue
        if is_held(place.path):
            raise InputError(f"another job is working on {place.path}. Run this again when it has ended.")
        target = series.directory.network.path / f"points-of-{origin.stem}" / point.name
        with writing_to(target):
            target.parent.mkdir(exist_ok=True)
            place.path.rename(target)
        series.journal.say(f"The earlier {point.name} is kept as {target}")


def _calculation(
    series: Series, scan: Scan, point: Point, place: RunDirectory, network: str | None
) -> Calculation:
    origin = origin_of(place, network or (point.neighbour and str(place.path.with_name(point.neighbour))))
    return series.with_own_settings(scan.calculation(point, origin), place)
