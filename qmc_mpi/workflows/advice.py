"""The command that overcomes a run's limit, and the time that it would take."""

import math
import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from qmc_mpi.ansatz import build_wavefunction
from qmc_mpi.config.own_parts import OWN_NETWORKS
from qmc_mpi.config.settings import Settings
from qmc_mpi.estimators.trust import FEWEST_STEPS, Columns
from qmc_mpi.estimators.verdict import CHEMICAL_ACCURACY, Limit
from qmc_mpi.reporting.durations import in_training_steps, seconds_for, step_cost
from qmc_mpi.stages.job import Job
from qmc_mpi.steps.cost import forecast_seconds
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.storage.scan_directory import stored_scan

_FEWEST_ADVISED_STEPS, _FEWEST_ADVISED_WALKERS, _NARROWEST_ADVISED = 1000, 256, 32


class Advice(NamedTuple):
    command: str
    seconds: float | None  # on the ranks that this job has


@dataclass(frozen=True)
class Adviser:
    job: Job
    steps: int  # of training, behind the energy
    training: Columns | None

    @cached_property
    def trained(self) -> Settings:
        """An evaluation's own settings may have other walkers than training had."""
        return self.job.directory.stored_settings() or self.job.settings

    def against(self, limit: Limit, error: float) -> Advice | None:
        if limit == "steps":
            return self.more_steps({})
        if limit == "walkers":
            walkers = max(4 * self.trained.sampler.walkers, _FEWEST_ADVISED_WALKERS)
            return self.more_steps({"sampler.walkers": walkers} | self._more_shared_walkers())
        if limit == "spin":
            penalty = self.job.settings.train.spin_penalty
            return self.more_steps(
                {"train.spin_penalty": max(4 * penalty if isinstance(penalty, float) else 0, 1)}
            )
        if limit == "sampling":
            return self._longer_evaluation(error)
        return self._wider_network() if limit == "network" else None

    def more_steps(self, changes: Mapping[str, float]) -> Advice:
        timed, asked = self.trained, self.trained.changed(changes)
        steps = max(2 * self.steps, timed.train.steps, _FEWEST_ADVISED_STEPS)
        path, key = self.job.lengthened_by or (self.job.directory.path, "train.steps")
        cost = step_cost(asked.sampler.walkers, timed.sampler.walkers)
        seconds = self._seconds(cost * in_training_steps(asked, steps - self.steps, asked.evaluate.steps), 0)
        words = (f"{name}={value}" for name, value in {key: steps, **changes}.items())
        return Advice(self._command("resume", str(path), *words), seconds)

    def _more_shared_walkers(self) -> dict[str, int]:
        """A scan that states its shared training's walkers does not take them from sampler.walkers."""
        scan = self.job.lengthened_by and stored_scan(RunDirectory(self.job.lengthened_by[0]))
        return {"scan.walkers": 4 * scan.scan.walkers} if scan and scan.scan.walkers else {}

    def _longer_evaluation(self, error: float) -> Advice:
        settings = self.job.settings
        needed = settings.evaluate.steps * max((3 * error / CHEMICAL_ACCURACY) ** 2, 4)
        steps = max(math.ceil(min(needed, 1e7) / FEWEST_STEPS), 5) * FEWEST_STEPS
        words, walkers = [f"evaluate.steps={steps}"], settings.evaluation_walkers
        words += [f"evaluate.walkers={walkers}"] * (walkers != self.trained.evaluation_walkers)
        words += [f"evaluate.checkpoint={x}" for x in [settings.evaluate.checkpoint] if x is not None]
        seconds = self._seconds(0, steps * step_cost(walkers, self.trained.evaluation_walkers))
        return Advice(self._command("evaluate", str(self.job.directory.path), *words), seconds)

    def _wider_network(self) -> Advice | None:
        settings, directory = self.trained, self.job.directory
        if settings.ansatz.name in OWN_NETWORKS or settings.ansatz.geometries:
            return None
        sizes = settings.flat()
        changes = {"ansatz.width": max(2 * settings.ansatz.width, _NARROWEST_ADVISED)}
        if heads := sizes["ansatz.heads"]:
            changes["ansatz.width"] += -changes["ansatz.width"] % heads
        elif settings.ansatz.pair_width < _NARROWEST_ADVISED:
            changes["ansatz.pair_width"] = _NARROWEST_ADVISED
        if self.steps < _FEWEST_ADVISED_STEPS:
            changes["train.steps"] = _FEWEST_ADVISED_STEPS
        wider = settings.changed(changes)
        network = build_wavefunction(wider.ansatz, self.job.molecule)
        # A narrow network's time goes mostly to what does not grow with its width.
        cost = math.sqrt(
            forecast_seconds(network, settings, 0, 1)
            / forecast_seconds(self.job.wavefunction, settings, 0, 1)
        )
        words = [f"{key}={value}" for key, value in changes.items()]
        words += ["run.start_from=null"] * bool(settings.run.start_from)
        beside = directory.path if directory.path.name not in ("", "..") else os.path.abspath(directory.path)
        command = self._command("run", str(directory.config), "-o", f"{beside}-wider", *words)
        return Advice(command, self._seconds(cost * wider.train.steps, cost * settings.evaluate.steps))

    def _command(self, *words: str) -> str:
        return f"{'python SCRIPT.py' if self.job.own else 'qmc-mpi'} {shlex.join(words)}"

    def _seconds(self, training_steps: float, evaluation_steps: float) -> float | None:
        return seconds_for(self.trained, self.training, training_steps, evaluation_steps)
