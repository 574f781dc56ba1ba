"""A finished run's result."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from qmc_mpi.api.arithmetic import Summable
from qmc_mpi.api.building import PathLike, run_directory
from qmc_mpi.config.resolution import Calculation
from qmc_mpi.config.settings import Settings
from qmc_mpi.errors import InputError
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.reporting.condition import Condition
from qmc_mpi.reporting.dmc import own_warnings
from qmc_mpi.reporting.groups import Group
from qmc_mpi.reporting.runs import Run
from qmc_mpi.storage.results import results_of, standing_result
from qmc_mpi.storage.run_directory import RunDirectory, load_stored
from qmc_mpi.storage.tables import read_rows_so_far


@dataclass(frozen=True)
class Result(Summable):
    """Results add, subtract and scale, as in `water - oxygen - 2 * hydrogen`."""

    energy: float | None  # hartree; this and the next two are None if evaluate.steps is 0
    energy_error: float | None  # one standard error, from sampling alone
    variance: float | None  # of one local energy
    hf_energy: float | None
    warnings: tuple[str, ...]  # the reasons not to trust the energy
    directory: Path
    molecule: Molecule = field(repr=False)
    settings: Settings = field(repr=False)
    fields: Mapping[str, Any] = field(repr=False)  # all of result.json

    @property
    def observables(self) -> Mapping[str, Any]:
        """By name, each with its `value`, `error` and `unit`."""
        return self.fields.get("observables", {})

    @property
    def states(self) -> Sequence[Mapping[str, Any]]:
        """Lowest first, each with its `energy`, `excitation_energy` and more. A run of one state has none."""
        return self.fields.get("states", [])

    @property
    def dmc_energy(self) -> float | None:
        return self.fields.get("dmc", {}).get("energy")

    @property
    def dmc_energy_error(self) -> float | None:
        return self.fields.get("dmc", {}).get("energy_error")

    @property
    def verdict(self) -> Mapping[str, Any] | None:
        """What limits the energy, and the command that would help."""
        return self.fields.get("verdict")

    def _factors(self) -> dict[Group, float]:
        if self.energy is None:
            raise InputError(f"{self.directory} has no energy to add. Measure one with qmc_mpi.evaluate.")
        # From the fields alone: the directory may have gone on since, or lie on another rank's host.
        fields, dmc = dict(self.fields), self.fields.get("dmc")
        run = Run(
            name=self.directory.name,
            key=str(self.directory),
            condition=Condition("finished"),
            settings=self.settings,
            molecule=self.molecule,
            training={},
            evaluation={},
            state="finished",
            train_steps=fields["train_steps"],
            energy=self.energy,
            error=self.energy_error,
            variance=self.variance,
            is_provisional=False,
            hf_energy=self.hf_energy,
            warnings=(*self.warnings, *own_warnings(dmc or {})),
            parameters=fields.get("parameters"),
            dmc=dmc,
            result=fields,
        )
        return {Group(run.name, (run,)): 1.0}

    def table(self, stage: Literal["pretrain", "train", "evaluate"]) -> dict[str, np.ndarray]:
        """The columns of that stage's CSV file; none if it took no step."""
        if stage not in ("pretrain", "train", "evaluate"):
            raise InputError(f"there is no table {stage!r}. Choose pretrain, train or evaluate.")
        run = RunDirectory(self.directory)
        if stage == "evaluate":
            # Another evaluation may have taken this one's place since.
            alike = results_of(run, self.fields["train_steps"], self.fields["parameters_sha256"])
            paths = [path for path, found in alike.items() if found["energy"] == self.energy]
            run = RunDirectory(paths[-1].parent) if paths else run
        return read_rows_so_far(run.table(stage))


def path_of(given: PathLike | Result) -> str:
    if not isinstance(given, str | os.PathLike | Result):
        raise InputError(
            f"a {type(given).__name__} cannot stand here. Give a path, a preset's name or a Result."
        )
    return os.path.expanduser(given.directory if isinstance(given, Result) else given)


def load_result(directory: PathLike) -> Result:
    """The longest evaluation of the checkpoint that result.json names. Starts neither MPI nor JAX."""
    run = run_directory(directory)
    calculation = stored_calculation(run)
    if (found := standing_result(run)) is None:
        raise InputError(f"{run.path} has no result yet. Wait for its job, or run it again to carry on.")
    return result_from(run, calculation, found[1])


def result_from(run: RunDirectory, calculation: Calculation, fields: Mapping[str, Any]) -> Result:
    numbers = {key: fields.get(key) for key in ("energy", "energy_error", "variance", "hf_energy")}
    return Result(
        **numbers,
        warnings=tuple(fields.get("warnings", ())),
        directory=run.path,
        molecule=calculation.molecule,
        settings=calculation.settings,
        fields=fields,
    )


def stored_calculation(run: RunDirectory) -> Calculation:
    if run.stored_settings() is None:
        raise InputError(
            f"{run.path} holds no run: it has no config.yaml of one. Give run's output directory."
        )
    return load_stored(run.config)
