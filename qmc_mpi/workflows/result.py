"""What goes into result.json, and how it is told on the screen."""

import time
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np

from qmc_mpi.errors import InputError
from qmc_mpi.estimators.density import Density, Grid
from qmc_mpi.estimators.observables import estimate_observables, estimate_own, observable_doubts
from qmc_mpi.estimators.reblocking import reblock
from qmc_mpi.estimators.trust import SAMPLING_DOUBTS, UNCONVERGED_START, Columns, Doubt, doubts, stuck_walkers
from qmc_mpi.estimators.walker_scatter import energy_error, trapped_walkers
from qmc_mpi.reporting.observables import observable_lines
from qmc_mpi.reporting.verdict import verdict_lines
from qmc_mpi.stages.job import Job
from qmc_mpi.stages.snapshot import Snapshot
from qmc_mpi.storage.input_doubts import recorded_doubts
from qmc_mpi.storage.journal import Journal
from qmc_mpi.storage.results import best_result, dmc_fields, results_of
from qmc_mpi.storage.tables import read_rows_so_far
from qmc_mpi.workflows.advice import Adviser
from qmc_mpi.workflows.judging import UNBOUND, is_unbound, verdict_on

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
_FAULTS = ("masked", "replaced", "damping_raises", "skipped")


def build_result(
    job: Job, trained: Snapshot, evaluation: Columns | None, reference: dict[str, Any] | None
) -> dict[str, Any]:
    """On the leader. `evaluation` is None if it was skipped."""
    start, measured = trained.hartree_fock, trained.evaluation
    assert measured is not None
    step, is_coulombs = measured.train_steps, job.settings.potential.is_coulombs
    hf_energy = start.energy if start and is_coulombs else None
    training = _training_columns(job, step)
    observables = {}
    if evaluation is None:
        found = [Doubt("not_evaluated", "No energy was measured, since evaluate.steps is 0.")]
    else:
        found = doubts(evaluation, training, hf_energy, job.settings.sampler.moves)
        found += stuck_walkers(evaluation, job.settings.sampler.max_age) or trapped_walkers(evaluation)
        target = job.settings.evaluate.target_error
        if target and energy_error(evaluation["energy"], evaluation.get("walkers/sums")) > target:
            text = "The error bar is above evaluate.target_error. Raise evaluate.steps or evaluate.walkers."
            found.append(Doubt("target_error", text))
        observables = estimate_observables(
            job.settings.evaluate.observables, evaluation, job.molecule, is_coulombs=is_coulombs
        )
        observables |= estimate_own(job.probed.observable_marks, evaluation)
        found += observable_doubts(observables, evaluation, job.molecule, job.wavefunction.reach)
    if step < job.settings.train.steps:
        text = f"This is the energy after training step {step} of {job.settings.train.steps}, not the last."
        found.append(Doubt("earlier_checkpoint", text))
    tables = job.molecule.pseudopotentials
    found += [Doubt("singular_pseudopotential", table.caution) for table in tables if table.caution]
    if start and not (start.converged and start.stable):
        found.append(UNCONVERGED_START)
    told = {doubt.text for doubt in found}
    found += [Doubt("input", text) for text in recorded_doubts(job.directory.config) if text not in told]
    measures: dict[str, Any] = dict.fromkeys((*_STATISTICS, "reference"))
    if evaluation is not None:
        measures = _statistics(evaluation) | {"reference": reference}
        found += [UNBOUND] * is_unbound(job, start, measures)
    result: dict[str, Any] = {
        **measures,
        "hf_energy": hf_energy,
        "hf_spin_squared": start.spin_squared if start else None,
        "observables": observables,
        "warnings": [doubt.text for doubt in found],
        "warning_kinds": [doubt.kind for doubt in found],
        "formula": job.molecule.formula,
        "charge": job.molecule.charge,
        "multiplicity": job.molecule.multiplicity,
        "parameters": job.wavefunction.n_parameters,
        "checkpoint": measured.checkpoint,
        "parameters_sha256": measured.parameters_sha256,
        "train_steps": step,
        "history": job.history,
        "training_faults": training and {name: int(np.nansum(training.get(name, 0))) for name in _FAULTS},
        "evaluation": measured.number,
        "steps": 0 if evaluation is None else len(evaluation["energy"]),
        "walkers": job.settings.evaluation_walkers,
        "moves": job.settings.sampler.moves,
        "seed": job.settings.run.seed,
        "precision": job.settings.run.precision,
        "matmul_precision": job.settings.run.matmul_precision,
        **job.launch_fields(),
        "timings": job.timings | {"total": round(time.monotonic() - job.started, 3)},
        "date": datetime.now().astimezone().isoformat(timespec="seconds"),
    }
    result["verdict"] = None if evaluation is None else verdict_on(result, Adviser(job, step, training))
    if job.probed.potential_marks:
        result["potential_marks"] = job.probed.potential_marks
    earlier = results_of(job.directory, step, measured.parameters_sha256).values()
    # DMC belongs to the parameters, and outlives an evaluation of them.
    if best := best_result(job.directory, step, measured.parameters_sha256):
        result |= dmc_fields(best[1])
    return result | {"combined": None if evaluation is None else _combined([*earlier, result])}


def announce(journal: Journal, result: dict[str, Any], symbols: Sequence[str]) -> None:
    if result["energy"] is not None:
        journal.say(f"Energy: {result['energy']:.6f} +/- {result['energy_error']:.6f} Ha")
        reference = "" if result["hf_energy"] is None else f", Hartree-Fock {result['hf_energy']:.6f} Ha"
        journal.say(
            f"  variance {result['variance']:.3g} Ha^2, "
            f"autocorrelation time {result['autocorrelation_time']:.2g} steps{reference}"
        )
    if (combined := result.get("combined")) and combined["evaluations"] > 1:
        doubted = f" ({', '.join(combined['warning_kinds'])} in some)" if combined["warning_kinds"] else ""
        journal.say(
            f"All {combined['evaluations']} evaluations of this checkpoint together: "
            f"{combined['energy']:.6f} +/- {combined['energy_error']:.6f} Ha{doubted}"
        )
    for line in observable_lines(result.get("observables") or {}, symbols):
        journal.say(line)
    for text in result["warnings"]:
        journal.warn(text)
    for line in verdict_lines(result):
        journal.say(line)


def write_density(job: Job, evaluation: Columns) -> None:
    """On the leader, before the result, which must never be there without them."""
    from qmc_mpi.reporting.density import cube_text, density_picture

    grid = Grid.around(job.molecule, job.settings.evaluate)
    density = Density.of(grid, evaluation["density/counts"], evaluation["samples"].sum(), job.molecule)
    job.directory.evaluating.write_density(
        cube_text(density, job.molecule), density_picture(density, job.molecule)
    )


def _statistics(evaluation: Columns) -> dict[str, Any]:
    estimate = reblock(evaluation["energy"])
    return {
        "energy": estimate.mean,
        "energy_error": energy_error(evaluation["energy"], evaluation.get("walkers/sums")),
        # Within the steps, plus between them.
        "variance": float(evaluation["variance"].mean() + evaluation["energy"].var()),
        "autocorrelation_time": estimate.autocorrelation_time,
        "block_size": estimate.block_size,
        "acceptance": float(evaluation["acceptance"].mean()),
        "samples": int(evaluation["samples"].sum()),
        "masked": int(evaluation["masked"].sum()),
    }


def _combined(results: list[dict[str, Any]]) -> dict[str, Any]:
    """Of the evaluations of one wavefunction that have the last one's precisions.

    Weights are sample counts: weights from estimated error bars would favour lucky evaluations.
    """
    alike = ("precision", "matmul_precision")
    # By their random numbers, so that a copy of a folder does not count twice.
    distinct = {
        (found["seed"], found["evaluation"]): found
        for found in results
        if found["energy"] is not None and all(found[name] == results[-1][name] for name in alike)
    }.values()
    samples, energies, errors = (
        np.array([found[name] for found in distinct]) for name in ("samples", "energy", "energy_error")
    )
    weights = samples / samples.sum()
    kinds = {kind for found in distinct for kind in found["warning_kinds"]}
    return {
        "energy": float(weights @ energies),
        "energy_error": float(np.linalg.norm(weights * errors)),
        "samples": int(samples.sum()),
        "evaluations": len(samples),
        "warning_kinds": sorted(kinds & SAMPLING_DOUBTS),
    }


def _training_columns(job: Job, steps: int) -> Columns | None:
    if steps == 0:
        return dict.fromkeys(("energy", "clipped_energy"), np.zeros(0))
    try:
        columns = read_rows_so_far(job.directory.table("train"))
        if steps not in columns["step"] or not {"energy", "clipped_energy", "variance"} <= columns.keys():
            return None
        return {name: values[columns["step"] <= steps] for name, values in columns.items()}
    except (InputError, KeyError):
        return None
