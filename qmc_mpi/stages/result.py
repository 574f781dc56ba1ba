"""What goes into result.json, and how it is told on the screen."""

import time
from typing import Any

import numpy as np

from qmc_mpi.estimators.reblocking import reblock
from qmc_mpi.estimators.trust import UNCONVERGED_START, Columns, Doubt, doubts
from qmc_mpi.stages.job import Job, Snapshot
from qmc_mpi.storage.journal import Journal
from qmc_mpi.storage.tables import read_columns
from qmc_mpi.version import installed_versions

_STATISTICS = (
    "energy",
    "energy_error",
    "variance",
    "autocorrelation_time",
    "block_size",
    "acceptance",
    "samples",
    "masked",
)


def build_result(job: Job, trained: Snapshot, evaluation: Columns | None) -> dict[str, Any]:
    """On the leader. `evaluation` is None if it was skipped."""
    start, step = trained.hartree_fock, int(trained.state.step)
    hf_energy = start.energy if start else None
    if evaluation is None:
        found = [Doubt("not_evaluated", "No energy was measured, since evaluate.steps is 0.")]
    else:
        found = doubts(evaluation, _training_columns(job, step), hf_energy)
    if start and not (start.converged and start.stable):
        found.append(UNCONVERGED_START)
    return {
        **(dict.fromkeys(_STATISTICS) if evaluation is None else _statistics(evaluation)),
        "hf_energy": hf_energy,
        "hf_spin_squared": start.spin_squared if start else None,
        "warnings": [doubt.text for doubt in found],
        "warning_kinds": [doubt.kind for doubt in found],
        "formula": job.molecule.formula,
        "charge": job.molecule.charge,
        "multiplicity": job.molecule.multiplicity,
        "parameters": job.wavefunction.n_parameters,
        "checkpoint": str(job.directory.checkpoint_path(step).relative_to(job.directory.path)),
        "train_steps": step,
        "steps": job.settings.evaluate.steps,
        "walkers": job.settings.evaluation_walkers,
        "moves": job.settings.sampler.moves,
        "seed": job.settings.run.seed,
        "precision": job.settings.run.precision,
        "matmul_precision": job.settings.run.matmul_precision,
        "backend": job.backend.name,
        "ranks": job.backend.team.size,
        "shards": job.backend.shards,
        "device": job.backend.hardware.platform,
        "placement": job.placement,
        "versions": installed_versions(),
        "timings": job.timings | {"total": round(time.monotonic() - job.started, 3)},
    }


def announce(journal: Journal, result: dict[str, Any]) -> None:
    if result["energy"] is not None:
        journal.say(f"Energy: {result['energy']:.6f} +/- {result['energy_error']:.6f} Ha")
        reference = "" if result["hf_energy"] is None else f", Hartree-Fock {result['hf_energy']:.6f} Ha"
        journal.say(
            f"  variance {result['variance']:.3g} Ha^2, "
            f"autocorrelation time {result['autocorrelation_time']:.2g} steps{reference}"
        )
    for text in result["warnings"]:
        journal.warn(text)


def _statistics(evaluation: Columns) -> dict[str, float]:
    estimate = reblock(evaluation["energy"])
    return {
        "energy": estimate.mean,
        "energy_error": estimate.error,
        # Within the steps, plus between them.
        "variance": float(evaluation["variance"].mean() + evaluation["energy"].var()),
        "autocorrelation_time": estimate.autocorrelation_time,
        "block_size": estimate.block_size,
        "acceptance": float(evaluation["acceptance"].mean()),
        "samples": int(evaluation["samples"].sum()),
        "masked": int(evaluation["masked"].sum()),
    }


def _training_columns(job: Job, steps: int) -> Columns | None:
    if steps == 0:
        return dict.fromkeys(("energy", "clipped_energy"), np.zeros(0))
    try:
        columns = read_columns(job.directory.table("train"))
        if steps not in columns["step"]:
            return None
        return {name: columns[name][columns["step"] <= steps] for name in ("energy", "clipped_energy")}
    except (OSError, ValueError, KeyError):
        return None
