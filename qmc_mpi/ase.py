"""An ASE calculator: energy, forces and dipole, in ASE's units. docs/python.md describes it."""

import hashlib
import os
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from ase.calculators.calculator import Calculator, all_changes
from ase.units import Bohr, Hartree

from qmc_mpi.api.building import PathLike, calculation_of, make_settings
from qmc_mpi.api.results import Result
from qmc_mpi.api.running import run_with
from qmc_mpi.config.identity import EXECUTION
from qmc_mpi.config.own_parts import OwnParts
from qmc_mpi.config.scanning import following_seed, following_steps
from qmc_mpi.config.settings import Settings
from qmc_mpi.errors import InputError
from qmc_mpi.molecule import Molecule
from qmc_mpi.molecule.formats.objects import from_object


class QmcMpi(Calculator):
    """Each geometry is a run of its own in `directory`, and the newest is `result`.

    With `warm_start`, it begins from the one before, and trains for scan.steps. Under a launcher, every rank
    makes the same calls.
    """

    implemented_properties = ["energy", "free_energy", "forces", "dipole"]  # noqa: RUF012

    def __init__(
        self,
        settings: Settings | PathLike | None = None,
        directory: PathLike = "runs/ase",
        *,
        warm_start: bool = True,
        communicator: Any = None,
        network: Any = None,
        optimizer: Any = None,
    ) -> None:
        super().__init__(directory=os.fspath(directory))
        given = make_settings(settings)
        if not given.evaluate.steps:
            raise InputError("a calculator needs an evaluation, but evaluate.steps is 0. Raise it.")
        self._settings = make_settings(
            given, evaluate={"observables": [*given.evaluate.observables, "forces", "dipole"]}
        )
        self._warm_start, self._communicator, self._own = (
            warm_start,
            communicator,
            OwnParts(network, optimizer),
        )
        self._programs: dict[Any, Any] = {}
        self._runs = 0
        self.result: Result | None = None

    def set(self, **changes: Any) -> dict[str, Any]:
        if changes:
            raise InputError(f"QmcMpi takes no {', '.join(changes)}. Make a new one, with other settings.")
        return {}

    def check_state(self, atoms: Any, tol: float = 1e-15) -> list[str]:
        """ASE does not look at `info`, which can state a charge or a spin."""
        changes = super().check_state(atoms, tol)
        return changes or ["info"] * (from_object(atoms).stated != from_object(self.atoms).stated)

    def calculate(
        self, atoms: Any = None, properties: Sequence[str] = ("energy",), system_changes: Any = all_changes
    ) -> None:
        super().calculate(atoms, properties, system_changes)
        self.results = {}
        molecule = calculation_of(self.atoms, self._settings, self._own).molecule
        settings = self._settings_for(molecule)
        # A script that is started again finds its runs, and one that was changed overwrites none.
        identity = [molecule, *(x for key, x in settings.flat().items() if key not in EXECUTION)]
        name = f"{self._runs:03d}-{hashlib.sha256(repr(identity).encode()).hexdigest()[:8]}"
        directory = os.path.join(self.directory, name)
        self.result = run_with(
            self._programs, molecule, settings, directory, None, self._communicator, self._own
        )
        self._runs += 1
        for text in self.result.warnings:
            warnings.warn(f"{self.result.directory}: {text}", stacklevel=2)
        fields, observables = self.result.fields, self.result.observables
        self.results = dict.fromkeys(("energy", "free_energy"), fields["energy"] * Hartree)
        self.results["energy_error"] = fields["energy_error"] * Hartree
        for key, unit in (("forces", Hartree / Bohr), ("dipole", Bohr)):
            self.results[key] = np.array(observables[key]["value"]) * unit
            self.results[f"{key}_error"] = np.array(observables[key]["error"]) * unit

    def _settings_for(self, molecule: Molecule) -> Settings:
        last, settings = self.result, self._settings
        if not (self._warm_start and last and _state(last.molecule) == _state(molecule)):
            return settings
        run = {"start_from": os.path.realpath(last.directory), "seed": following_seed(settings, self._runs)}
        return make_settings(settings, train={"steps": following_steps(settings)}, run=run)


def _state(molecule: Molecule) -> tuple[Any, ...]:
    return molecule.symbols, molecule.charge, molecule.multiplicity
