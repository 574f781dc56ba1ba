"""Ends a training that has gone wrong for many steps, and leaves its last good checkpoint the newest."""

import math
import shlex
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from qmc_mpi.errors import Diverged
from qmc_mpi.estimators.runaway import FEWEST_SAMPLES, MOST_WILD_STEPS, EnergyWatch, energy_floor
from qmc_mpi.estimators.state_columns import of_all_states
from qmc_mpi.stages.job import Job
from qmc_mpi.storage.checkpoint_folder import TRAINING_STAGES

LONGEST_SKIPPED_STREAK = 20
# Walkers that have taken fewer steps, burn-in included, still give the energy of where they were put.
_STEPS_TO_EQUILIBRATE = 10


def checked(job: Job, watch: EnergyWatch, step: int, report: Mapping[str, Any]) -> EnergyWatch:
    """The watch after this step. Every process must call this; `report` is the same on all."""
    has_floor = job.settings.potential.is_coulombs and not job.molecule.cell
    floor = energy_floor(job.molecule.atomic_numbers) if has_floor else -math.inf
    if job.settings.states.count > 1 or job.geometries:
        # A state that runs away soon passes the highest, or the floor.
        energies = np.array(of_all_states(report, "clipped_energy"))
        worst = energies.argmin() if energies.min() < floor else np.nan_to_num(energies, nan=-np.inf).argmax()
        own = {name: of_all_states(report, name)[worst] for name in ("clipped_energy", "variance")}
        report = {**report, **own, "samples": min(of_all_states(report, "samples"))}
    margin = job.settings.train.runaway
    if margin is None:
        watch = EnergyWatch()
    elif job.settings.sampler.burn_in + step > _STEPS_TO_EQUILIBRATE:
        energy = report["clipped_energy"] if report["samples"] >= FEWEST_SAMPLES else math.nan
        watch = watch.after(energy, report["variance"], floor, margin)

    if (streak := report["skipped_streak"]) >= LONGEST_SKIPPED_STREAK:
        # While the energy is finite, the fault lies in the update, and the parameters before it are sound.
        _give_up(
            job,
            step - max(streak - (report["samples"] > 0), watch.streak),
            f"{streak} updates in a row, up to step {step}, were not finite.",
            "Or try run.precision=float64; run.debug=true finds the first NaN.",
        )
    if watch.wild >= MOST_WILD_STEPS:
        _give_up(
            job,
            step - watch.streak,
            f"the energy has run away: for {watch.wild} steps it was far outside its earlier range, and at "
            f"step {step} it is {report['clipped_energy']:.6g} Ha.",
            "train.runaway=null turns this check off.",
        )
    return watch


def _give_up(job: Job, first_bad: int, cause: str, other_remedy: str) -> NoReturn:
    """A step measures before it updates, so the checkpoint just before a streak already holds its cause."""

    def retire_bad_checkpoints() -> str:
        saved = job.directory.saved
        found = saved.paths(TRAINING_STAGES)
        # A step that a result measured, and so the run's finished past, is never taken back.
        measured = [
            result["train_steps"]
            for result in job.directory.results().values()
            if result["energy"] is not None
        ]
        first = max(first_bad, max(measured, default=-1) + 1)
        # The oldest stays whatever it holds, since a run with none would start afresh.
        bad = [path for path, (stage, step) in [*found.items()][1:] if stage == "train" and step >= first]
        last_good = next(path for path in reversed(found) if path not in bad)
        kept = saved.kept.paths(("train",))
        saved.retire([*(path for path in kept if kept[path][1] >= first), *bad], "diverged")
        return str(last_good)

    last_good = job.write(retire_bad_checkpoints)
    rate = job.settings.optimizer.learning_rate
    path = job.directory.path.parent if job.geometries else job.directory.path
    program = "python SCRIPT.py" if job.own else "qmc-mpi"
    raise Diverged(
        f"{cause} The last good checkpoint is {last_good}. Go on from it with a lower learning rate, as in "
        f"'{program} resume {shlex.quote(str(path))} optimizer.learning_rate={rate / 5:.3g}'. "
        f"{other_remedy}"
    )
