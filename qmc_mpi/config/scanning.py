"""From a scan's settings to its geometries, and to the run of each point."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np

from qmc_mpi.config.fields import MOST_POINTS
from qmc_mpi.config.loading import apply_changes, parse_overrides, read_source
from qmc_mpi.config.pseudopotentials import saved_tables
from qmc_mpi.config.resolution import (
    YAML_SUFFIXES,
    Calculation,
    as_settings,
    as_system,
    read_molecule,
    resolve,
)
from qmc_mpi.config.settings import EvaluateSettings, Pass, ScanSettings, Settings
from qmc_mpi.config.sizing import sized_for
from qmc_mpi.config.validation import validate
from qmc_mpi.config.yaml_text import LONGEST_TEXT
from qmc_mpi.errors import InputError, refuse_any
from qmc_mpi.molecule.alignment import share_of_reach
from qmc_mpi.molecule.atom_lines import FARTHEST
from qmc_mpi.molecule.bonds import moving_atoms, with_bond_length
from qmc_mpi.molecule.formats import read_geometries
from qmc_mpi.molecule.geometry import BOHR_IN_ANGSTROM, WARNING, Geometry, format_atoms, parse_atoms
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.molecule.twists import distinct_twists

NETWORK = "network"  # the folder of a shared scan's training
_RANGE = ("start", "stop", "points")
# Their order decides the points' seeds.
_PASSES = get_args(Pass)
_FIRST_PLACE = _PASSES.index("forward") * MOST_POINTS
# So that independent tasks, whose seeds count up, share none.
_SEED_STRIDE = 10_007
_LEAST_SHARE = 0.25  # of train.steps, for a warm start
# A shared training's step has so many times sampler.walkers in all, but no geometry has fewer than the least.
_SHARED_WALKERS, _LEAST_WALKERS = 2, 32


class Point(NamedTuple):
    name: str  # of its run directory
    direction: str  # the pass
    number: int  # along the curve, from 0
    neighbour: str | None  # the point that it starts from


@dataclass(frozen=True)
class Scan(Calculation):
    """The settings' molecule is the input's, or its first frame."""

    geometries: tuple[Molecule, ...]
    weights: tuple[float, ...] = ()  # of its points, if they are twists

    @property
    def molecules(self) -> tuple[Molecule, ...]:
        return self.geometries

    def points(self) -> Iterator[Point]:
        """In the order in which they run."""
        for direction in self.settings.scan.passes:
            last: Point | None = None
            for number in range(len(self.geometries))[:: -1 if direction == "backward" else 1]:
                neighbour = last.name if last and self._can_follow(last, number) else None
                yield (last := Point(f"{direction}-{number:03d}", direction, number, neighbour))

    def shared_training(self) -> "Scan":
        """As a run takes it. Its molecule is the first point's."""
        settings, molecule = self.settings, self.geometries[0]
        usual = max(_SHARED_WALKERS * settings.sampler.walkers // len(self.geometries), _LEAST_WALKERS)
        changes = {f"evaluate.{key}": x for key, x in EvaluateSettings(steps=0)}
        changes["sampler.walkers"] = settings.scan.walkers or min(usual, settings.sampler.walkers)
        settings = settings.changed(changes).model_copy(update={"molecule": as_settings(molecule)})
        return Scan(settings, molecule, False, (), self.geometries)

    def _neighbours(self, number: int) -> tuple[str, ...]:
        """Those of the points before and after that lie close enough for correlated sampling."""
        reach, here = self.settings.scan.correlate, self.geometries[number]
        beside = [self.geometries[x] for x in (number - 1, number + 1) if 0 <= x < len(self.geometries)]
        near = [other for other in beside if reach and share_of_reach(here, other, reach) <= 1]
        return tuple(format_atoms(other.symbols, other.coordinates) for other in near)

    def _can_follow(self, last: Point, number: int) -> bool:
        """Past its reach, a network brings the wrong charges and spins, and does worse than a new one."""
        before, after = self.geometries[last.number], self.geometries[number]
        asked = self.settings.scan
        return (
            not (asked.shared or self.weights)
            and last.direction != "fresh"
            and share_of_reach(before, after, asked.reach) <= 1
        )

    def calculation(self, point: Point, origin: str | None) -> Calculation:
        """`origin` is where its neighbour's run lies."""
        settings, molecule = self.settings, self.geometries[point.number]
        place = _PASSES.index(point.direction) * MOST_POINTS + point.number
        run = {
            "seed": following_seed(settings, place),
            "start_from": origin or (settings.run.start_from if place == _FIRST_PLACE else None),
        }
        steps, evaluate = settings.train.steps, settings.evaluate
        if settings.scan.shared:
            steps, evaluate = 0, evaluate.model_copy(update={"neighbours": self._neighbours(point.number)})
        elif origin:
            before = self.geometries[point.number + (1 if point.direction == "backward" else -1)]
            steps = following_steps(settings, before, molecule)
        changes = {
            **as_system(molecule),
            "train": settings.train.model_copy(update={"steps": steps}),
            "evaluate": evaluate,
            "scan": ScanSettings(),
            "run": settings.run.model_copy(update=run),
        }
        if settings.ansatz.name == "anchored":
            # As if stated, or each point would choose for itself.
            changes["ansatz"] = settings.ansatz.model_copy(update={"virtuals": settings.ansatz.virtuals})
        # The scan as a whole has checked an assumed multiplicity.
        return Calculation(settings.model_copy(update=changes), molecule, False, ())


def following_seed(settings: Settings, place: int) -> int:
    """Geometries with random numbers of their own have independent error bars."""
    return (settings.run.seed + _SEED_STRIDE * place) % 2**31


def following_steps(settings: Settings, before: Molecule, after: Molecule) -> int:
    """Of training, for a geometry that starts from a neighbour's parameters. A longer move needs more."""
    if settings.scan.steps is not None:
        return settings.scan.steps
    # Rounded, so that the last bits of a geometry do not decide.
    share = round(share_of_reach(before, after, settings.scan.reach), 2)
    return math.ceil(settings.train.steps * max(share, _LEAST_SHARE))


def load_scan(source: str, overrides: Sequence[str] = ()) -> Scan:
    sections, changes = read_source(source), parse_overrides(overrides)
    # One way of giving the lengths replaces the input's other way.
    for asked, outdated in ((("lengths",), _RANGE), (_RANGE, ("lengths",))):
        if any(key in changes.get("scan", {}) for key in asked):
            for key in outdated:
                sections.get("scan", {}).pop(key, None)
    notes = apply_changes(sections, changes)
    settings = validate(sections)
    if settings.run.budget:
        raise InputError("run.budget does not apply to a scan. Set train.steps and scan.steps instead.")
    if settings.states.below:
        raise InputError(
            "states.below names runs of one geometry, so a scan cannot take it. Set states.count."
        )
    asked_scan = settings.scan
    if asked_scan.shared:
        _check_can_share(settings)
        if settings.run.start_from:
            notes.append("The scan takes the network of run.start_from as it is, and trains for no step.")
            settings = settings.model_copy(update={"train": settings.train.model_copy(update={"steps": 0})})
    elif asked_scan.walkers:
        raise InputError("scan.walkers needs scan.shared=true. Add that, or set sampler.walkers instead.")
    is_bond = any((asked_scan.bond, asked_scan.lengths, *(getattr(asked_scan, key) for key in _RANGE)))
    if is_bond and asked_scan.frames:
        raise InputError("give scan.frames or a bond's lengths, not both.")
    found = (_twist_scan if settings.crystal.twists else _bond_scan if is_bond else _frame_scan)(settings)
    if asked_scan.shared and len(found.geometries) == 1 and not settings.run.start_from:
        raise InputError("scan.shared needs two points or more. Give further lengths, or use 'qmc-mpi run'.")
    sized = sized_for(found.geometries, found.settings.model_copy(update={"ansatz": settings.ansatz}))
    return replace(found, settings=sized, notes=(*found.notes, *notes))


def _check_can_share(settings: Settings) -> None:
    others = {
        "states.count": settings.states.count > 1,
        "scan.passes": settings.scan.passes != ScanSettings().passes,
        "scan.steps": settings.scan.steps,
        "ansatz.range": settings.ansatz.range,
        "pretrain.method=casscf": settings.pretrain.method == "casscf",
        "a plain function as the network": settings.ansatz.name == "function",
    }
    refuse_any("scan.shared", others)


def _scan(base: Calculation, geometries: list[Molecule], note: str, **resolved: object) -> Scan:
    if any(each.cell for each in geometries):
        raise InputError(
            "a scan in a periodic cell takes only crystal.twists. For other cells or atoms, use a campaign."
        )
    blank = ScanSettings().model_dump(include={"frames", "bond", "lengths", *_RANGE})
    scan = base.settings.scan.model_copy(update=blank | {"unit": "bohr"} | resolved)
    settings = base.settings.model_copy(update={"scan": scan})
    return Scan(settings, base.molecule, base.multiplicity_assumed, (*base.notes, note), tuple(geometries))


def _twist_scan(settings: Settings) -> Scan:
    base, grid = resolve(settings), settings.crystal.twists or ()
    refuse_any("crystal.twists", {f"scan.{x}": True for x in settings.scan.model_dump(exclude_defaults=True)})
    cell = base.molecule.cell
    assert cell is not None
    weights = distinct_twists(base.molecule, grid)
    points = tuple(replace(base.molecule, cell=replace(cell, twist=each)) for each in weights)
    note = f"Symmetry leaves {len(points)} of the grid's {math.prod(grid)} twists."
    return Scan(base.settings, base.molecule, False, (*base.notes, note), points, tuple(weights.values()))


def _bond_scan(settings: Settings) -> Scan:
    base, asked = resolve(settings), settings.scan
    unit = asked.unit or base.molecule.input_unit
    count = len(base.molecule.symbols)
    bond = asked.bond or ((1, 2) if count == 2 else ())
    if len(set(bond)) != 2 or len(bond) != 2 or max(bond) > count:
        raise InputError(
            f"scan.bond needs two different atoms, by their numbers from 1 to {count}, as in [1, 2]."
        )
    if asked.start and asked.stop and asked.points and not asked.lengths:
        given = np.linspace(asked.start, asked.stop, asked.points).round(12).tolist()
    elif asked.lengths and not (asked.start or asked.stop or asked.points):
        given = asked.lengths
    else:
        raise InputError("give either scan.lengths, or all of scan.start, scan.stop and scan.points.")
    if len(given) > MOST_POINTS or max(given) > FARTHEST:
        raise InputError(
            f"a scan has at most {MOST_POINTS} points, of lengths up to {FARTHEST:g}. Give fewer."
        )
    lengths = tuple(length / (BOHR_IN_ANGSTROM if unit == "angstrom" else 1) for length in given)
    fixed, moved = bond[0] - 1, bond[1] - 1
    moving = ", ".join(
        f"{base.molecule.symbols[x]}{x + 1}" for x in moving_atoms(base.molecule, fixed, moved)
    )
    note = (
        f"The scan takes the bond between atoms {bond[0]} and {bond[1]} from {given[0]:g} to {given[-1]:g} "
        f"{unit} (scan.unit sets that) in {len(given)} points, by moving {moving}."
    )
    geometries = [with_bond_length(base.molecule, fixed, moved, length) for length in lengths]
    return _scan(base, geometries, note, bond=bond, lengths=lengths)


def _frame_scan(settings: Settings) -> Scan:
    given, path = settings.molecule, Path(os.path.expanduser(settings.molecule.file or ""))
    if settings.scan.frames:
        base = resolve(settings)
        unit = settings.scan.unit or base.molecule.input_unit
        frames = [parse_atoms(text) for text in settings.scan.frames[: MOST_POINTS + 1]]
        found = [replace(base.molecule, symbols=x.symbols, coordinates=x.in_bohr(unit)) for x in frames]
    elif given.file and given.frame is None and path.suffix.lower() not in YAML_SUFFIXES:
        base = resolve(settings.model_copy(update={"molecule": given.model_copy(update={"frame": 0})}))
        frames = read_geometries(path, MOST_POINTS)
        # The tables have been read, and need not be for each frame.
        given = given.model_copy(update=saved_tables(base.molecule))
        found = [read_molecule(given, _inheriting(frame, frames[0]), settings.crystal)[0] for frame in frames]
        base = replace(base, notes=(*base.notes, *_later_warnings(found)))
    else:
        found = []
    if not 2 <= len(found) <= MOST_POINTS:
        raise InputError(
            "there is nothing to scan. Give a geometry file with several frames and no molecule.frame, or a "
            "bond's lengths, as in 'scan.bond=[1,2] scan.start=0.6 scan.stop=3 scan.points=9', or in a "
            "periodic cell crystal.twists."
        )
    for number, molecule in enumerate(found):
        for what in ("symbols", "charge", "multiplicity"):
            if getattr(molecule, what) != getattr(base.molecule, what):
                raise InputError(
                    f"frame {number} differs from the first in its {what}, and one network must serve all. "
                    "Give the same atoms in the same order, with one charge and multiplicity."
                )
    texts = tuple(format_atoms(molecule.symbols, molecule.coordinates) for molecule in found)
    if sum(map(len, texts)) > LONGEST_TEXT // 2:
        raise InputError(f"{len(found)} frames of this size are too many for one scan. Give a part of them.")
    return _scan(base, found, f"The scan takes {len(found)} frames.", frames=texts)


def _later_warnings(frames: list[Molecule]) -> list[str]:
    """The first few that the first frame does not give."""
    known = set(frames[0].notes)
    return [
        f"{WARNING}Frame {number}: {note.removeprefix(WARNING)}"
        for number, frame in enumerate(frames)
        for note in frame.notes
        if note not in known
        and (
            note.startswith(WARNING)
            or (note.startswith("Read unit") and frame.input_unit != frames[0].input_unit)
        )
    ][:5]


def _inheriting(frame: Geometry, first: Geometry) -> Geometry:
    """A unit, charge or spin that only the first frame states holds for all."""
    own = {each.what for each in frame.stated if not each.is_doubted}
    return replace(frame, stated=(*frame.stated, *(each for each in first.stated if each.what not in own)))
