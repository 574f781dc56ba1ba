"""One run for each geometry that a script asks about, in folders where the script finds them again."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from qmc_mpi.api.building import calculation_of, make_settings
from qmc_mpi.api.results import Result
from qmc_mpi.api.running import looked_up, run_with
from qmc_mpi.config.carrying_on import inherited_keys, is_of_earlier_release
from qmc_mpi.config.identity import EXECUTION, differences
from qmc_mpi.config.own_parts import OwnParts
from qmc_mpi.config.resolution import read_molecule
from qmc_mpi.config.scanning import following_seed, following_steps
from qmc_mpi.config.settings import Settings
from qmc_mpi.config.stored import ADDED, FORMER_DEFAULTS
from qmc_mpi.errors import InputError, refuse_any
from qmc_mpi.molecule.alignment import share_of_reach
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.parallel.job_arrays import ArrayTask
from qmc_mpi.stages.programs import Programs
from qmc_mpi.storage.results import results_of
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.workflows.array_tasks import own_earlier_run
from qmc_mpi.workflows.default_recipe import settled
from qmc_mpi.workflows.requests import TASK, task_directory, with_task_seed


class Request(NamedTuple):
    molecule: Molecule
    settings: Settings
    name: str  # of its folder
    is_of_earlier_release: bool = False


@dataclass
class GeometryRuns:
    """Under a launcher, every rank makes the same calls."""

    settings: Settings
    directory: str
    warm_start: bool
    communicator: Any
    own: OwnParts
    last: Result | None = field(default=None, init=False)
    _request: Request | None = field(default=None, init=False)
    _count: int = field(default=0, init=False)  # of geometries
    _programs: Programs = field(default_factory=Programs, init=False)

    @property
    def is_of_earlier_release(self) -> bool:
        """Whether one began the last geometry's run."""
        return bool(self._request and self._request.is_of_earlier_release)

    def run_next(self, molecule: Molecule) -> Result:
        request = looked_up(self.settings, self.directory, self.communicator, partial(self._plan, molecule))
        result = self._run(request)
        self._count += 1
        return result

    def measure_again(self, steps: int) -> Result:
        """The last geometry, with a longer evaluation."""
        assert self._request is not None
        settings = make_settings(self._request.settings, evaluate={"steps": steps})
        return self._run(self._request._replace(settings=settings))

    def first_measurement(self) -> Result:
        """The last geometry's result before `measure_again`, in this script or an earlier start of it.

        A script that is started again must get the same answers, or it would go to other geometries.
        """
        last = self.last
        assert last is not None

        def first(*_: Any) -> Any:
            step, sha256 = last.fields["train_steps"], last.fields["parameters_sha256"]
            results = results_of(RunDirectory(last.directory), step, sha256).values()
            least = settled(self.settings, last.settings).evaluate.steps
            enough = [found for found in results if found["steps"] >= least]
            return min(enough, key=lambda found: found["evaluation"], default=last.fields)

        fields = looked_up(self.settings, self.directory, self.communicator, first)
        # A script's observable may have been added or edited since.
        owns = {name: found for name, found in last.observables.items() if "marks" in found}
        fields = {**fields, "observables": fields["observables"] | owns}
        numbers = {key: fields[key] for key in ("energy", "energy_error", "variance")}
        return replace(last, **numbers, warnings=tuple(fields["warnings"]), fields=fields)

    def _run(self, request: Request) -> Result:
        self.last = run_with(
            self._programs,
            request.molecule,
            request.settings,
            os.path.join(self.directory, request.name),
            None,
            self.communicator,
            self.own,
            series=self.last.settings if self.last else None,
        )
        self._request = request
        return self.last

    def _plan(self, molecule: Molecule, task: int | None, in_array: ArrayTask | None) -> Request:
        """The run that the directory holds for this geometry, or else a new one that overwrites none."""
        refuse_any("the ASE calculator", {"a periodic cell": molecule.cell})
        for name, place, stored in self._stored_runs(task):
            settings = _starting_as(stored, self._settings_for(molecule, stored))
            asked = calculation_of(molecule, settings, self.own)
            asked = asked if task is None else with_task_seed(asked, task)
            is_same = not differences(stored, asked.settings, EXECUTION | {"evaluate.steps"})
            # Its evaluation may have been lengthened for the forces.
            if is_same and stored.evaluate.steps >= settings.evaluate.steps:
                own = RunDirectory(own_earlier_run(in_array, place.path)).stored_settings() or stored
                settings = make_settings(settings, evaluate={"steps": own.evaluate.steps})
                return Request(molecule, settings, name, is_of_earlier_release(stored))
        settings = self._settings_for(molecule, self.last.settings if self.last else None)
        identity = [molecule, *(x for key, x in settings.flat().items() if key not in EXECUTION)]
        label = hashlib.sha256(repr(identity).encode()).hexdigest()[:8]
        return Request(molecule, settings, f"{self._count:03d}-{label}")

    def _stored_runs(self, task: int | None) -> Iterator[tuple[str, RunDirectory, Settings]]:
        """Those in the next geometry's place in the series, each with its folder's name."""
        root = os.path.expanduser(self.directory)
        folders = Path(root if task is None else root.replace(TASK, str(task))).glob(f"{self._count:03d}-*")
        for name in sorted(folder.name for folder in folders):
            place = task_directory(os.path.join(root, name), task)
            try:
                stored = place.stored_settings()
            except InputError:
                # If it is this script's own, a new run gets the same name, and is refused with the cause.
                continue
            if stored:
                yield name, place, stored

    def _settings_for(self, molecule: Molecule, stored: Settings | None) -> Settings:
        # It imports JAX, which must not load before a job has placed it.
        from qmc_mpi.workflows.transfer import with_earlier_settings

        chosen = with_earlier_settings(calculation_of(molecule, self.settings, self.own), stored).settings
        # Naming the recipe must not turn FermiNet's sizes into another network's.
        network: dict[str, Any] = {"name": "ferminet"} if chosen.ansatz.name == "ferminet" else {}
        is_series = stored is not None and _state(read_molecule(stored.molecule)[0]) == _state(molecule)
        if is_series and chosen.ansatz.name == "anchored":
            # Their default follows the geometry, and a change of network would put a step into the curve.
            network["virtuals"] = chosen.ansatz.virtuals
            network |= {} if chosen.ansatz.range else {"range": None}
        settings = make_settings(self.settings, recipe=chosen.recipe, ansatz=network)
        settings = settings if stored is None else self._with_former_defaults(molecule, settings, stored)
        last = self.last
        if not (self.warm_start and last and _state(last.molecule) == _state(molecule)):
            return settings
        seed = following_seed(settings, self._count)
        if chosen.ansatz.geometries and not settings.train.steps:
            # A shared network knows this geometry as well as the last.
            return make_settings(settings, run={"seed": seed})
        if share_of_reach(last.molecule, molecule, settings.scan.reach) > 1:
            return make_settings(settings, run={"start_from": None, "seed": seed})
        run = {"start_from": os.path.realpath(last.directory), "seed": seed}
        return make_settings(
            settings, train={"steps": following_steps(settings, last.molecule, molecule)}, run=run
        )

    def _with_former_defaults(self, molecule: Molecule, settings: Settings, stored: Settings) -> Settings:
        """Those that `stored` has, where the script states nothing. Any other change means another run."""
        asked, there = calculation_of(molecule, settings, self.own).settings, stored.flat()
        if (asked.ansatz.name, asked.optimizer.name) != (stored.ansatz.name, stored.optimizer.name):
            return settings
        former, sections = ADDED | FORMER_DEFAULTS, dict[str, dict[str, Any]]()
        for dotted in inherited_keys(asked, stored):
            if (
                dotted in former.keys() - {"ansatz.virtuals", "ansatz.range"}
                and former[dotted] == there[dotted]
            ):
                name, _, key = dotted.partition(".")
                sections.setdefault(name, {})[key] = there[dotted]
        return make_settings(settings, **sections)


def _starting_as(stored: Settings, settings: Settings) -> Settings:
    """A directory that was copied or moved goes on as it is, though its runs name the original's folders."""
    there, here = stored.run.start_from, settings.run.start_from
    if there and here and _from_folder(there) == _from_folder(here) != ():
        return make_settings(settings, run={"start_from": there})
    return settings


def _from_folder(path: str) -> tuple[str, ...]:
    """The end of a path, from the last part that is named like a geometry's folder."""
    parts = Path(path).parts
    starts = [i for i, part in enumerate(parts) if Path(part).match("*[0-9][0-9][0-9]-????????")]
    return parts[starts[-1] :] if starts else ()


def _state(molecule: Molecule) -> tuple[Any, ...]:
    return molecule.symbols, molecule.charge, molecule.multiplicity
