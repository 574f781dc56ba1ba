"""A relaxation: one run for each geometry on the way to the minimum, each starting from the one before.

It keeps no state of its own. A later command goes through the stored steps again, and so comes to the next.
"""

import json
import math
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from qmc_mpi.config.fields import MOST_POINTS
from qmc_mpi.config.identity import ADJUSTABLE, EXECUTION
from qmc_mpi.config.relaxing import check_retrains, retraining_steps, step_calculation
from qmc_mpi.config.resolution import Calculation, read_molecule
from qmc_mpi.config.settings import Settings
from qmc_mpi.config.soundness import check_sound
from qmc_mpi.errors import InputError, QmcError
from qmc_mpi.estimators.descent import FEWEST_GUESSES, NEAR, Descent, Visit, farthest
from qmc_mpi.estimators.trust import FEWEST_STEPS
from qmc_mpi.molecule.hartree_fock import check_has_pyscf
from qmc_mpi.molecule.internals import bonds_and_angles
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.molecule.spin_check import check_assumed_multiplicity
from qmc_mpi.parallel.team import Team
from qmc_mpi.reporting.features import features_table, relaxation_features
from qmc_mpi.reporting.relaxation import Step, relaxation_fields, tolerances, xyz_frame
from qmc_mpi.reporting.text import aligned
from qmc_mpi.storage.atomic import write_text
from qmc_mpi.storage.results import results_of
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.storage.scan_directory import check_free_for_relaxation, relaxation_files, stored_series
from qmc_mpi.text_files import read_text
from qmc_mpi.workflows.series import Series, begun_with, open_series, origin_of
from qmc_mpi.workflows.transfer import with_earlier_settings

_HESSIAN = "hessian.json"  # in the directory of each step that computed one
# Times the evaluation that seems to be needed, since a further geometry costs a training too.
_SPARE = 1.5


class NotConverged(QmcError):
    on_every_rank = True


def run_relaxation(
    team: Team, calculation: Calculation, directory: RunDirectory, **options: Any
) -> list[tuple[RunDirectory, Mapping[str, Any]]]:
    """Every process must call this. Returns each step's run."""
    stored = team.on_leader(lambda: stored_series(directory, "relax"))
    calculation = team.on_leader(lambda: with_earlier_settings(calculation, stored))
    check = partial(_check, calculation, directory, stored)
    outcomes: list[tuple[RunDirectory, Mapping[str, Any]]] = []
    with open_series(team, "relax", calculation, directory, stored, check, options) as series:
        way, found = _Way(series, calculation), dict[str, Any]()
        for number in range(MOST_POINTS):
            place = _place_of(directory, number)
            is_over = found.get("converged") or number >= calculation.settings.relax.max_steps
            # What a command with a tighter tolerance has measured still counts.
            if is_over and not team.on_leader(partial(_is_measured, place)):
                break
            series.journal.say(f"\nRelaxation: {place.path.name}")
            asked = team.on_leader(partial(way.next_run, place))
            result = series.run(place, asked, "relax.retrain_steps" if number else "train.steps")
            found = team.on_leader(partial(way.add, place, asked.molecule, result))
            outcomes.append((place, result))
    _announce(series, found)
    return outcomes


def _check(calculation: Calculation, directory: RunDirectory, stored: Settings | None) -> list[str]:
    check_sound(calculation, stored)
    check_retrains(calculation)
    check_free_for_relaxation(directory, calculation.settings)
    check_has_pyscf()
    if calculation.multiplicity_assumed and not stored:
        check_assumed_multiplicity(calculation.molecule, calculation.settings.pretrain.basis)
    return []


def _place_of(directory: RunDirectory, number: int) -> RunDirectory:
    return RunDirectory(directory.path / f"step-{number:03d}")


def _is_measured(place: RunDirectory) -> bool:
    return place.read_result() is not None


class _Way:
    """The steps so far. Only the leader's is used."""

    def __init__(self, series: Series, calculation: Calculation) -> None:
        self._series, self._settings, self._first = series, calculation.settings, calculation.molecule
        self._descent = Descent(self._settings.relax.tolerance, np.ravel(self._first.coordinates))
        self._steps: list[Step] = []
        self._hessian: tuple[np.ndarray, np.ndarray] | None = None  # after the geometry that it is of

    def next_run(self, place: RunDirectory) -> Calculation:
        """A step that has begun keeps its geometry, and one that has been measured its training too."""
        settings, stored = self._settings, begun_with(place)
        molecule = read_molecule(stored.molecule)[0] if stored else self._first.at(self._descent.target)
        steps, origin = settings.train.steps, None
        if self._steps:
            steps = retraining_steps(settings, self._steps[-1].molecule, molecule)
            # A shared network that is not retrained serves every step as it does the first.
            origin = origin_of(place, str(place.path.with_name(self._steps[-1].name))) if steps else None
        asked = step_calculation(settings, len(self._steps), molecule, steps, origin, self._next_length())
        if stored and _is_measured(place):
            asked = replace(asked, settings=asked.settings.taking(stored, ADJUSTABLE - EXECUTION))
        return self._series.with_own_settings(asked, place)

    def add(self, place: RunDirectory, molecule: Molecule, result: Mapping[str, Any]) -> dict[str, Any]:
        """Takes a step's forces in, and writes the files. Returns relax.json's fields."""
        geometry, measured = np.ravel(molecule.coordinates), _forces_of(place, result)
        if self._hessian is None or farthest(geometry - self._hessian[0]) > NEAR:
            self._hessian = geometry, self._hessian_at(place, molecule)
        forces = measured["observables"]["forces"]
        self._descent.add(
            Visit(geometry, np.ravel(forces["value"]), np.array(forces["covariance"]), self._hessian[1])
        )
        self._steps.append(Step(place.path.name, molecule, measured))
        found = relaxation_fields(self._steps, self._descent, self._settings.relax)
        # While it goes through stored steps, the files tell of a later one already.
        if not _is_measured(_place_of(self._series.directory, len(self._steps))):
            self._write(found)
        averaged = f" That is the mean of {count} guess(es)." if (count := len(found["averaged"])) else ""
        self._series.journal.say(
            f"The largest force is {farthest(np.ravel(forces['value'])):.5f} Ha/bohr, and the minimum "
            f"seems to lie {farthest(self._descent.target - geometry):.4f} bohr away.{averaged}"
        )
        return found

    def _next_length(self) -> int:
        """Of an evaluation. Far away a rough force does, and nearby the fewest guesses should be enough."""
        most, wanted = self._settings.evaluate.steps, 0.0
        if self._descent.is_near:
            last = self._steps[-1]
            internals = bonds_and_angles(last.molecule)
            excess = (
                self._descent.last_errors(internals) / tolerances(internals, self._settings.relax)
            ).max()
            wanted = max(_SPARE * last.result["steps"] * excess**2 / FEWEST_GUESSES, most / FEWEST_GUESSES)
        # In round numbers, so that the last bits of a force do not decide.
        return min(math.ceil(max(wanted, most / 10) / FEWEST_STEPS) * FEWEST_STEPS, most)

    def _write(self, found: Mapping[str, Any]) -> None:
        fields, trajectory, relaxed = (path.name for path in relaxation_files(self._series.directory))
        texts = {
            fields: json.dumps(found, indent=2) + "\n",
            trajectory: "".join(xyz_frame(step.molecule, step.result) for step in self._steps),
        }
        if found["converged"]:
            texts[relaxed] = xyz_frame(self._first.at(self._descent.target))
        self._series.write({name: text.encode() for name, text in texts.items()}, {relaxed} - texts.keys())

    def _hessian_at(self, place: RunDirectory, molecule: Molecule) -> np.ndarray:
        path, size = place.path / _HESSIAN, 3 * len(molecule.symbols)
        with suppress(InputError, ValueError, TypeError):
            return np.array(json.loads(read_text(path)), float).reshape(size, size)
        from qmc_mpi.molecule.hessian import hartree_fock_hessian

        self._series.journal.say("Hartree-Fock is computing its Hessian.")
        hessian = hartree_fock_hessian(molecule, self._settings.pretrain.basis)
        write_text(path, json.dumps(hessian.tolist()) + "\n")
        return hessian


def _forces_of(place: RunDirectory, result: Mapping[str, Any]) -> Mapping[str, Any]:
    """The step's result, unless a later evaluation without forces has taken its place."""
    others = results_of(place, result["train_steps"], result["parameters_sha256"]).values()
    return next(each for each in (result, *others) if "forces" in each["observables"])


def _announce(series: Series, found: Mapping[str, Any]) -> None:
    journal, directory = series.journal, series.directory
    if features := relaxation_features(found):
        journal.say("\n" + aligned(features_table({"": features})))
    for text in found["warnings"]:
        journal.warn(text)
    fields, trajectory, relaxed = relaxation_files(directory)
    if not found["converged"]:
        cause = "the error bars are above the tolerances" if features else "the forces are more than noise"
        path, steps = shlex.quote(str(directory.path)), found["steps"]
        raise NotConverged(
            f"after {steps} step(s) {cause}. All are kept, and {trajectory} shows the way so far. Go on with "
            f"'qmc-mpi resume {path} relax.max_steps={min(2 * steps, MOST_POINTS)}'."
        )
    journal.say(f"The minimum is in {relaxed}, its error bars in {fields}, and the way there in {trajectory}")
