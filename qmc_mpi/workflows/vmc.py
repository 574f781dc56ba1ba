"""The whole jobs: a run from a molecule to an energy, and a new evaluation of a trained run."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from qmc_mpi.config.own_parts import NO_PARTS, OwnParts
from qmc_mpi.config.resolution import Calculation
from qmc_mpi.config.settings import Settings
from qmc_mpi.config.soundness import check_sound, open_lengths
from qmc_mpi.errors import InputError
from qmc_mpi.molecule.spin_check import check_assumed_multiplicity
from qmc_mpi.parallel.team import Team
from qmc_mpi.reporting.dmc import dmc_lines
from qmc_mpi.sampling.streams import Stream
from qmc_mpi.sampling.walkers import resized
from qmc_mpi.stages.burn_in import burn_in, settle_added_walkers
from qmc_mpi.stages.evaluate import density_grid, evaluate
from qmc_mpi.stages.job import Carried, Job, Listener
from qmc_mpi.stages.pretrain import pretrain
from qmc_mpi.stages.saving import hash_parameters, save_snapshot
from qmc_mpi.stages.snapshot import Evaluation, Snapshot
from qmc_mpi.stages.stepping import stop_if_asked
from qmc_mpi.stages.train import train, training_start
from qmc_mpi.stages.vetting import vet_network
from qmc_mpi.steps.cost import DAY, forecast_seconds, long_run_warning
from qmc_mpi.storage.journal import show
from qmc_mpi.storage.marks import has_observables
from qmc_mpi.storage.results import best_result, file_evaluation
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.workflows.budget import within_budget
from qmc_mpi.workflows.directory_access import amend_finished, open_directory, planned_under_lock
from qmc_mpi.workflows.judging import earlier_reference, new_reference
from qmc_mpi.workflows.launching import check_memory, introduce, open_job
from qmc_mpi.workflows.planning import Plan, check_can_run, plan_evaluation, plan_run
from qmc_mpi.workflows.result import announce, build_result, ground_columns, write_density
from qmc_mpi.workflows.snapshots import check_same_script, first_snapshot, restored
from qmc_mpi.workflows.transfer import with_earlier_settings

_MOST_ELECTRONS_CHECKED_QUICKLY = 24


def run(
    team: Team,
    calculation: Calculation,
    directory: RunDirectory,
    *,
    resuming: bool = False,
    began: float | None = None,
    own: OwnParts = NO_PARTS,
    on_step: Listener | None = None,
    carried: Carried | None = None,
    budget_began: float | None = None,
) -> dict[str, Any]:
    """Pretrains, trains and evaluates, or carries on with what `directory` lacks. Returns the result.

    `resuming` refuses to start afresh. run.walltime counts from `began`, by time.monotonic(), and so does
    run.budget, unless the command has other runs and gives `budget_began`.
    """
    lengths = team.on_leader(
        lambda: () if directory.stored_settings() else open_lengths(calculation.settings)
    )
    calculation = team.on_leader(lambda: with_earlier_settings(calculation, directory.stored_settings()))
    # Before the lock too, which must not be put into someone else's directory.
    team.on_leader(lambda: check_can_run(calculation.settings, directory))
    series = carried.stored if carried else None
    team.on_leader(lambda: check_sound(calculation, directory.stored_settings() or series))
    if calculation.multiplicity_assumed:
        team.on_leader(lambda: _check_multiplicity(calculation, directory))
    with (
        planned_under_lock(team, directory, lambda: plan_run(calculation, directory, resuming=resuming)) as (
            plan,
            lock,
        ),
        open_job(
            team,
            plan.calculation,
            directory,
            trains=plan.trains,
            lock=lock,
            began=began,
            own=own,
            on_step=on_step,
            carried=carried,
        ) as job,
    ):
        if plan.finished:
            return _revisit(job, plan, calculation.settings)
        _restart_for_other_observables(job, plan)
        _begin(job, plan, is_budgeted=bool(lengths))
        if job.settings.run.budget and not (lengths or plan.start):
            job.journal.say("Both numbers of steps are given, so run.budget has nothing to choose.")
        vet_network(job)
        snapshot = restored(job, plan.unfinished or plan.start) if plan.start else first_snapshot(job, plan)
        job = job.above(snapshot.spectrum)
        if lengths:
            job = within_budget(job, snapshot, lengths, budget_began or began or job.started)
            calculation = replace(calculation, settings=job.settings)
        # Not before now: a refused basis must leave no directory that the corrected run would find taken.
        open_directory(job, plan, calculation.settings)
        if plan.start:
            job.journal.say(f"Carrying on from {snapshot.place}")
        else:
            save_snapshot(job, snapshot)
        if not plan.trains:
            assert plan.start is not None
            return _measure(job, snapshot, plan.start.path, is_extra=False)
        snapshot = _trained(job, snapshot)
        last = directory.saved.path_of("train", int(snapshot.state.step))
        return _measure(job, snapshot, last, is_extra=False)


def _check_multiplicity(calculation: Calculation, directory: RunDirectory) -> None:
    """A stored run has settled its own."""
    if directory.stored_settings() is None:
        if calculation.molecule.n_electrons > _MOST_ELECTRONS_CHECKED_QUICKLY:
            show("Hartree-Fock is checking the multiplicity. To save that time, set molecule.multiplicity.\n")
        check_assumed_multiplicity(calculation.molecule, calculation.settings.pretrain.basis)


def evaluate_again(
    team: Team,
    calculation: Calculation,
    directory: RunDirectory,
    *,
    began: float | None = None,
    own: OwnParts = NO_PARTS,
    on_step: Listener | None = None,
) -> dict[str, Any]:
    """Measures the trained wavefunction with new random numbers, and keeps every earlier result."""
    with (
        planned_under_lock(team, directory, lambda: plan_evaluation(calculation, directory)) as (plan, lock),
        open_job(
            team, plan.calculation, directory, trains=False, lock=lock, began=began, own=own, on_step=on_step
        ) as job,
    ):
        _restart_for_other_observables(job, plan)
        return _measure_again(job, plan)


def _measure_again(job: Job, plan: Plan) -> dict[str, Any]:
    assert plan.start is not None
    vet_network(job)
    snapshot = restored(job, plan.unfinished or plan.start, with_optimizer=False)
    job = job.above(snapshot.spectrum)
    _begin(job, plan)
    open_directory(job, plan, None)
    if plan.unfinished:
        job.journal.say(f"Carrying on from {snapshot.place}")
    return _measure(job, snapshot, plan.start.path, is_extra=True)


def _revisit(job: Job, plan: Plan, asked: Settings) -> dict[str, Any]:
    """A finished run is only reported, unless the script has an observable that its result lacks."""
    assert plan.finished is not None and plan.start is not None
    (path, result), trained = plan.finished, plan.start
    job.backend.team.everywhere(lambda: check_same_script(job, trained))
    measured = {name: found.get("marks") for name, found in result.get("observables", {}).items()}
    if job.settings.evaluate.steps and not has_observables(measured, job.probed.observable_marks):
        job.backend.team.everywhere(lambda: _check_none_under_way(job, plan))
        job.journal.say("The run is finished, but the script has a new or changed observable to measure.")
        result = _measure_again(job, plan)
    else:
        _report(job, path, result)
    if plan.amended:
        amend_finished(job, asked, plan.amended)
    return result


def _check_none_under_way(job: Job, plan: Plan) -> None:
    if plan.measures_another:
        raise InputError(
            f"the script has a new or changed observable to measure, but {job.directory.path} has an "
            "unfinished evaluation of another checkpoint. Finish that first, with the same evaluate command."
        )


def _restart_for_other_observables(job: Job, plan: Plan) -> None:
    """An evaluation goes on only with the script's observables that it began with."""

    def is_same() -> bool:
        if plan.unfinished is None:
            return True
        begun = plan.unfinished.notes.get("observable_marks", {})
        if begun and job.own.observables is None:
            raise InputError(
                f"the evaluation under way measures a script's {', '.join(begun)[:100]}. Give this command "
                "to that script. One that passes observables={} starts the evaluation again."
            )
        return has_observables(begun, job.probed.observable_marks, and_no_others=True)

    if not job.backend.team.everywhere(is_same):
        plan.unfinished, plan.restarted_for = None, ["the script's observables"]


def _trained(job: Job, snapshot: Snapshot) -> Snapshot:
    """Takes the stages from the snapshot's own to the end of training."""
    stop_if_asked(job, snapshot)
    count = job.settings.sampler.walkers
    # Before these stages, a whole burn-in is still to come.
    if count > len(snapshot.walkers.ages) and snapshot.stage in ("burn_in", "train"):
        snapshot = snapshot._replace(settling=0)
    snapshot = snapshot._replace(walkers=resized(snapshot.walkers, count))

    if snapshot.stage in ("pretrain_burn_in", "pretrain"):
        assert snapshot.hartree_fock is not None
        with job.timing("pretrain"):
            snapshot = pretrain(job, snapshot, snapshot.hartree_fock)
    if snapshot.stage != "train":
        with job.timing("burn_in"):
            snapshot = burn_in(job, snapshot, Stream.BURN_IN)
        snapshot = training_start(job, snapshot)
    with job.timing("train"):
        return train(job, snapshot if snapshot.settling is None else settle_added_walkers(job, snapshot))


def _measure(job: Job, snapshot: Snapshot, measured: Path | None, *, is_extra: bool) -> dict[str, Any]:
    """`snapshot` is what the checkpoint at `measured` holds, or lies in an evaluation of it.

    Returns the best result that these parameters now have.
    """
    if job.settings.evaluate.steps:
        stop_if_asked(job, snapshot, before_compiling=True)
    evaluation = snapshot.evaluation or job.backend.team.on_leader(
        lambda: _next_evaluation(job.directory, snapshot, Path(measured or ""), is_extra=is_extra)
    )
    snapshot, columns = snapshot._replace(evaluation=evaluation), None
    if job.settings.evaluate.steps or snapshot.columns:
        with job.timing("evaluate"):
            columns = evaluate(job, snapshot, evaluation.number - 1)

    def conclude() -> dict[str, Any]:
        result = build_result(job, snapshot, columns, earlier_reference(job))
        if columns and "density/counts" in columns:
            write_density(job, ground_columns(snapshot, columns))
        directory = job.directory
        directory.evaluating.write_result(result)
        # Only now, so that a job which is killed meanwhile keeps its energy.
        if columns and not result["reference"] and (reference := new_reference(job, snapshot.hartree_fock)):
            result = build_result(job, snapshot, columns, reference)
            directory.evaluating.write_result(result)
        path = file_evaluation(directory) or directory.result
        directory.saved.forget_evaluation()
        announce(job.journal, result, job.molecule.symbols)
        if path != directory.result:
            job.journal.say(f"This evaluation is in {path}. {directory.result} keeps a longer one.")
        best = best_result(directory, evaluation.train_steps, evaluation.parameters_sha256)
        return best[1] if best else result

    return job.write(conclude)


def _next_evaluation(directory: RunDirectory, trained: Snapshot, path: Path, *, is_extra: bool) -> Evaluation:
    step = int(trained.state.step)
    earlier = [
        found["evaluation"]
        for found in directory.results().values()
        if found["train_steps"] == step and found["energy"] is not None
    ]
    name = path.relative_to(directory.path) if path.is_relative_to(directory.path) else os.path.abspath(path)
    sha256 = hash_parameters(trained.state.parameters)
    return Evaluation(str(name), step, sha256, max(earlier, default=0) + 1, is_extra)


def _report(job: Job, path: Path, result: dict[str, Any]) -> None:
    job.journal.say(
        f"{job.directory.path} holds this run, finished at training step {result['train_steps']}. "
        "'qmc-mpi evaluate' measures it again, and a larger "
        f"{job.lengthened_by[1] if job.lengthened_by else 'train.steps'} extends it."
    )
    if path != job.directory.result:
        job.journal.say(f"Its result is {path}, since result.json is of another evaluation.")
    announce(job.journal, result, job.molecule.symbols)
    for line in dmc_lines(result) if "dmc" in result else ():
        job.journal.say(line)


def _begin(job: Job, plan: Plan, *, is_budgeted: bool = False) -> None:
    introduce(job, plan.calculation.notes)
    check_memory(job, trains=plan.trains)
    # Now, and not after days of training.
    job.backend.team.everywhere(lambda: density_grid(job))
    start = plan.start or plan.origin
    for path in plan.damaged:
        used = (plan.unfinished or start) if path.name.startswith("evaluate") else start
        job.journal.warn(f"{path} is damaged. Falling back to {used and used.path}.")
    if plan.restarted_for:
        job.journal.warn(
            f"The evaluation under way starts again, since {', '.join(plan.restarted_for)} changed."
        )
    for change in plan.changes:
        job.journal.say(change)
    job.history.extend([*plan.history, *plan.changes])
    done = plan.start.step if plan.start and plan.start.stage == "train" else 0
    if done > job.settings.train.steps and job.settings.evaluate.checkpoint is None:
        job.journal.warn(
            f"train.steps is {job.settings.train.steps}, but training is at step {done}, and ends there."
        )
    if not is_budgeted:
        _forecast(job, min(done, job.settings.train.steps) if plan.trains else job.settings.train.steps)


def _forecast(job: Job, steps_done: int) -> None:
    rates = job.backend.team.gather(job.backend.hardware.flop_rate)
    if all(rates):
        # Every step waits for the slowest rank.
        rate = len(rates) * min(filter(None, rates))
        seconds = forecast_seconds(job.wavefunction, job.settings, steps_done, rate)
        if (seconds := seconds * (len(job.geometries) or 1)) > DAY:
            job.journal.warn(long_run_warning(seconds))
