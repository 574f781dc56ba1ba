"""What goes into result.json, and how it is told on the screen."""

import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np

from qmc_mpi.estimators.density import Density, Grid
from qmc_mpi.estimators.differences import neighbour_sums
from qmc_mpi.estimators.observables import estimate_observables, estimate_own, observable_doubts
from qmc_mpi.estimators.reblocking import reblock
from qmc_mpi.estimators.spectra import with_transitions
from qmc_mpi.estimators.state_columns import by_state, of_all_states
from qmc_mpi.estimators.trust import SAMPLING_DOUBTS, UNCONVERGED_START, Columns, Doubt, doubts, stuck_walkers
from qmc_mpi.estimators.walker_scatter import energy_error, trapped_walkers
from qmc_mpi.reporting.cells import cell_fields, cell_lines
from qmc_mpi.reporting.observables import observable_lines
from qmc_mpi.reporting.states import HEADER, state_rows
from qmc_mpi.reporting.tables import Table
from qmc_mpi.reporting.text import aligned
from qmc_mpi.reporting.verdict import verdict_lines
from qmc_mpi.stages.job import Job
from qmc_mpi.stages.snapshot import Snapshot
from qmc_mpi.storage.input_doubts import recorded_doubts
from qmc_mpi.storage.journal import Journal
from qmc_mpi.storage.results import best_result, dmc_fields, number_of_state, results_of
from qmc_mpi.workflows.advice import Adviser
from qmc_mpi.workflows.judging import UNBOUND, is_unbound, verdict_on
from qmc_mpi.workflows.states_result import doubts_of_states, state_entry
from qmc_mpi.workflows.training_record import shared_training, training_columns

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
    training = training_columns(job.directory, step)
    adviser = Adviser(job, step, training)
    if job.settings.ansatz.geometries and not step and evaluation is not None:
        adviser = shared_training(job, trained, evaluation["energy"].mean())
        training = adviser.training
    measures: dict[str, Any] = dict.fromkeys((*_STATISTICS, "reference")) | {"observables": {}}
    found = [Doubt("not_evaluated", "No energy was measured, since evaluate.steps is 0.")]
    # A shared network is measured by its points.
    found *= not job.geometries
    if evaluation is not None:
        measures, found = _of_all_states(job, trained, evaluation, training, hf_energy)
        measures["reference"] = reference
    if step < job.settings.train.steps:
        text = f"This is the energy after training step {step} of {job.settings.train.steps}, not the last."
        found.append(Doubt("earlier_checkpoint", text))
    tables = job.molecule.pseudopotentials
    found += [Doubt("singular_pseudopotential", table.caution) for table in tables if table.caution]
    if start and not (start.converged and start.stable):
        found.append(UNCONVERGED_START)
    told = {doubt.text for doubt in found}
    found += [Doubt("input", text) for text in recorded_doubts(job.directory.config) if text not in told]
    if evaluation is not None:
        found += [UNBOUND] * is_unbound(job, start, measures)
    result: dict[str, Any] = {
        **measures,
        "hf_energy": hf_energy,
        "hf_spin_squared": start.spin_squared if start else None,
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
        "training_faults": training
        and {name: int(np.nansum(of_all_states(training, name))) for name in _FAULTS},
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
    # It is of the ground state, whose training is another run's if there are lower states.
    is_judged = evaluation is not None and not trained.first_trained
    if training and "states" in result:
        training = by_state(training).get(number_of_state(result, 0))
    result["verdict"] = verdict_on(result, replace(adviser, training=training)) if is_judged else None
    if job.molecule.cell:
        result["cell"] = cell_fields(job.molecule, result)
    if job.probed.potential_marks:
        result["potential_marks"] = job.probed.potential_marks
    earlier = results_of(job.directory, step, measured.parameters_sha256).values()
    # DMC belongs to the parameters, and outlives an evaluation of them.
    if best := best_result(job.directory, step, measured.parameters_sha256):
        result |= dmc_fields(best[1])
    return result | {"combined": None if evaluation is None else _combined([*earlier, result])}


def ground_columns(trained: Snapshot, evaluation: Columns) -> Columns:
    return min(by_state(evaluation, trained.first_trained).values(), key=lambda own: own["energy"].mean())


def _of_all_states(
    job: Job, trained: Snapshot, evaluation: Columns, training: Columns | None, hf_energy: float | None
) -> tuple[dict[str, Any], list[Doubt]]:
    """The ground state's measures, with `states` if there are several."""
    if trained.spectrum is None:
        return _of_one_state(job, evaluation, training, hf_energy)
    first, measures, found = trained.first_trained, {}, {}
    trainings, evaluations = by_state(training or {}, first), by_state(evaluation, first)
    order = sorted(evaluations, key=lambda number: evaluations[number]["energy"].mean())
    for number in order:
        own = trainings.get(number, {})
        measures[number], found[number] = _of_one_state(
            job,
            evaluations[number],
            own if "energy" in own else None,
            hf_energy if number == order[0] else None,
        )
        if number < first:
            found[number] = [doubt for doubt in found[number] if doubt.kind != "training_unchecked"]
    states = with_transitions([state_entry(trained, x, measures[x], found[x]) for x in order], evaluation)
    return measures[order[0]] | {"states": states}, doubts_of_states(job, trained, states, found)


def _of_one_state(
    job: Job, evaluation: Columns, training: Columns | None, hf_energy: float | None
) -> tuple[dict[str, Any], list[Doubt]]:
    settings, statistics = job.settings, _statistics(evaluation)
    found = doubts(evaluation, training, hf_energy, settings.sampler.moves)
    found += stuck_walkers(evaluation, settings.sampler.max_age) or trapped_walkers(evaluation)
    if (target := settings.evaluate.target_error) and statistics["energy_error"] > target:
        text = "The error bar is above evaluate.target_error. Raise evaluate.steps or evaluate.walkers."
        found.append(Doubt("target_error", text))
    observables = estimate_observables(
        settings.evaluate.observables, evaluation, job.molecule, is_coulombs=settings.potential.is_coulombs
    )
    observables |= estimate_own(job.probed.observable_marks, evaluation)
    found += observable_doubts(observables, evaluation, job.molecule, job.wavefunction.reach)
    if settings.evaluate.neighbours:
        statistics["neighbours"] = neighbour_sums(settings.evaluate.neighbours, evaluation)
    return statistics | {"observables": observables}, found


def announce(journal: Journal, result: dict[str, Any], symbols: Sequence[str]) -> None:
    if result["energy"] is not None:
        journal.say(f"Energy: {result['energy']:.6f} +/- {result['energy_error']:.6f} Ha")
        reference = "" if result["hf_energy"] is None else f", Hartree-Fock {result['hf_energy']:.6f} Ha"
        journal.say(
            f"  variance {result['variance']:.3g} Ha^2, "
            f"autocorrelation time {result['autocorrelation_time']:.2g} steps{reference}"
        )
    for line in cell_lines(result):
        journal.say(line)
    if (combined := result.get("combined")) and combined["evaluations"] > 1:
        doubted = f" ({', '.join(combined['warning_kinds'])} in some)" if combined["warning_kinds"] else ""
        journal.say(
            f"All {combined['evaluations']} evaluations of this checkpoint together: "
            f"{combined['energy']:.6f} +/- {combined['energy_error']:.6f} Ha{doubted}"
        )
    for line in observable_lines(result.get("observables") or {}, symbols):
        journal.say(line)
    if states := result.get("states"):
        journal.say(aligned(Table("States:", [*HEADER], [*state_rows(states)])))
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
