"""A finished run's result."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from qmc_mpi.api.building import PathLike, run_directory
from qmc_mpi.config.loading import load
from qmc_mpi.config.resolution import Calculation
from qmc_mpi.config.settings import Settings
from qmc_mpi.errors import InputError
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.storage.results import results_of, standing_result
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.storage.tables import read_rows_so_far


@dataclass(frozen=True)
class Result:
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
    return load(str(run.config))
