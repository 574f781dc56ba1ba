"""An ASE calculator: energy, forces and dipole, in ASE's units. docs/python.md describes it."""

import math
import os
import warnings
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from ase.calculators.calculator import Calculator, all_changes
from ase.units import Bohr, Hartree

from qmc_mpi.api.building import PathLike, calculation_of, make_settings
from qmc_mpi.api.geometry_runs import GeometryRuns
from qmc_mpi.api.results import Result
from qmc_mpi.config.own_parts import OwnParts
from qmc_mpi.config.settings import Settings
from qmc_mpi.errors import InputError, QmcError
from qmc_mpi.estimators.trust import FEWEST_STEPS, SIGNIFICANT
from qmc_mpi.molecule.formats.objects import from_object

_UNITS = {"forces": Hartree / Bohr, "dipole": Bohr}
# eV/Å, so that the fmax at which ASE's optimizers stop by default is significant.
_FORCE_ERROR = 0.05 / SIGNIFICANT
# Of the largest force. Far from a minimum, an optimizer needs no more than its direction and rough size.
_RELATIVE_ERROR = 0.05
# An error bar has an error of its own, and an evaluation that falls just short must be repeated whole.
_SPARE_STEPS = 1.5


class QmcMpi(Calculator):
    """Each geometry is a run of its own in `directory`, and the newest is `result`.

    With `warm_start`, one within scan.reach of the one before begins from it, and trains for scan.steps.
    Forces are sampled until no error bar exceeds `force_error`, in eV/Å, or refused if that takes more than
    `max_steps`. Under a launcher, every rank makes the same calls.
    """

    implemented_properties = ["energy", "free_energy", "forces", "dipole"]  # noqa: RUF012

    def __init__(
        self,
        settings: Settings | PathLike | None = None,
        directory: PathLike = "runs/ase",
        *,
        warm_start: bool = True,
        force_error: float | None = None,
        max_steps: int = 200_000,
        communicator: Any = None,
        network: Any = None,
        optimizer: Any = None,
        potential: Any = None,
        observables: Any = None,
    ) -> None:
        super().__init__(directory=os.fspath(directory))
        given = make_settings(settings)
        if not given.evaluate.steps:
            raise InputError("a calculator needs an evaluation, but evaluate.steps is 0. Raise it.")
        if given.run.budget:
            raise InputError("run.budget does not apply to a calculator. Set train.steps and scan.steps.")
        if given.states.below:
            raise InputError(
                "states.below names runs of one geometry, so no calculator takes it. Leave it out."
            )
        if force_error is not None and not (isinstance(force_error, Real) and force_error > 0):
            raise InputError(f"force_error is {force_error!r}. Give a number above 0, in eV/Å, such as 0.01.")
        if not (isinstance(max_steps, Real) and FEWEST_STEPS <= max_steps < math.inf):
            raise InputError(f"max_steps is {max_steps!r}. Give a count of {FEWEST_STEPS} or more.")
        given = make_settings(given, evaluate={"observables": [*given.evaluate.observables, *_UNITS]})
        self._runs: GeometryRuns = GeometryRuns(
            given,
            self.directory,
            warm_start,
            communicator,
            OwnParts(network, optimizer, potential, observables),
        )
        self._force_error: float | None = force_error
        self._max_steps: int = int(max_steps)
        self.result: Result | None = None

    def set(self, **changes: Any) -> dict[str, Any]:
        if changes:
            raise InputError(f"QmcMpi takes no {', '.join(changes)}. Make a new one, with other settings.")
        return {}

    def check_state(self, atoms: Any, tol: float = 1e-15) -> list[str]:
        """ASE does not look at `info`, which can state a charge or a spin."""
        changes = super().check_state(atoms, tol)
        if changes or from_object(atoms).stated == from_object(self.atoms).stated:
            return changes
        return ["info"]

    def calculate(
        self, atoms: Any = None, properties: Sequence[str] = ("energy",), system_changes: Any = all_changes
    ) -> None:
        # ASE would make it, and fail on a rank that another has just overtaken.
        os.makedirs(self.directory, exist_ok=True)
        super().calculate(atoms, properties, system_changes)
        runs = self._runs
        if system_changes or not self.results:
            self.results, runs.directory = {}, self.directory
            runs.run_next(calculation_of(self.atoms, runs.settings, runs.own).molecule)
        result = self._with_sound_forces() if "forces" in properties else runs.first_measurement()
        self._keep(result, with_forces="forces" in properties or self._is_sound(result))
        for text in result.warnings:
            warnings.warn(f"{result.directory}: {text}", stacklevel=2)

    def _keep(self, result: Result, *, with_forces: bool) -> None:
        self.result = result
        self.results = dict.fromkeys(("energy", "free_energy"), result.fields["energy"] * Hartree)
        self.results["energy_error"] = result.fields["energy_error"] * Hartree
        for name in _UNITS:
            self.results[name], self.results[f"{name}_error"] = _measured(result, name)
        if not with_forces:
            del self.results["forces"]

    def _with_sound_forces(self) -> Result:
        result = self._runs.last
        assert result is not None
        while not self._is_sound(result):
            (error, target), steps = self._error_and_target(result), result.fields["steps"]
            found = f"{result.directory}: the forces have error bars of up to {error:.2g} eV/Å"
            if self._runs.is_of_earlier_release and self._force_error is None:
                remedy = f"State force_error={_FORCE_ERROR} to sample them further."
                warnings.warn(f"{found}, as an earlier release began this run. {remedy}", stacklevel=3)
                break
            needed = steps * (error / target) ** 2
            if steps >= self._max_steps or (steps >= FEWEST_STEPS and needed > self._max_steps):
                self._keep(result, with_forces=False)
                raise QmcError(
                    f"{found} after {steps} steps. Reaching {target:.2g} would take about {needed:.2g} "
                    f"steps, past max_steps={self._max_steps}. Raise max_steps or force_error; or train "
                    "longer, with more walkers or a larger network."
                )
            # A short evaluation's error bar is too rough to plan a long one with.
            wanted = max(_SPARE_STEPS * needed, 2 * steps) if steps >= FEWEST_STEPS else FEWEST_STEPS
            result = self._runs.measure_again(min(math.ceil(wanted), self._max_steps))
        return result

    def _is_sound(self, result: Result) -> bool:
        error, target = self._error_and_target(result)
        return target == math.inf or (error <= target and result.fields["steps"] >= FEWEST_STEPS)

    def _error_and_target(self, result: Result) -> tuple[float, float]:
        """The forces' largest error bar, and the most that it may be, in eV/Å."""
        forces, errors = _measured(result, "forces")
        default = max(_FORCE_ERROR, _RELATIVE_ERROR * np.linalg.norm(forces, axis=1).max())
        return errors.max(), self._force_error or default


def _measured(result: Result, name: str) -> tuple[np.ndarray, np.ndarray]:
    """An observable's value and error, in ASE's units."""
    value, error = (np.array(result.observables[name][part]) * _UNITS[name] for part in ("value", "error"))
    return value, error
