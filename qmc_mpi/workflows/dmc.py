"""The whole DMC job: from a trained run's directory to the `dmc` part of its result."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from qmc_mpi.config.own_parts import NO_PARTS, OwnParts
from qmc_mpi.config.resolution import Calculation
from qmc_mpi.errors import Diverged, InputError, Parted
from qmc_mpi.estimators.dmc import extrapolated, fit_doubts, growth_doubts
from qmc_mpi.estimators.spectra import warnings_of_lowest
from qmc_mpi.estimators.trust import SAMPLING_DOUBTS, Doubt
from qmc_mpi.parallel.team import Team
from qmc_mpi.reporting.dmc import dmc_lines
from qmc_mpi.stages.dmc_walk import settled, walk
from qmc_mpi.stages.job import Job, Listener
from qmc_mpi.stages.saving import parameters_sha256
from qmc_mpi.stages.snapshot import Snapshot
from qmc_mpi.stages.vetting import vet_network
from qmc_mpi.storage.checkpoint import Checkpoint
from qmc_mpi.storage.results import best_result, dmc_fields, number_of_state, results_of, with_dmc
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.storage.states import one_state
from qmc_mpi.workflows.directory_access import planned_under_lock
from qmc_mpi.workflows.launching import check_memory, introduce, open_job
from qmc_mpi.workflows.planning import Plan, trained_checkpoint
from qmc_mpi.workflows.snapshots import check_same_script, restored

# Of the smallest time step, repeated beside the energy.
_HEADLINE = ("acceptance", "effective_time_step", "weight_spread", "max_age")


def run_dmc(
    team: Team,
    calculation: Calculation,
    directory: RunDirectory,
    *,
    began: float | None = None,
    own: OwnParts = NO_PARTS,
    on_step: Listener | None = None,
) -> dict[str, Any]:
    """Carries on with what the directory has of these walks. Returns the run's result, with its `dmc`."""
    counts = {"dmc.walkers": calculation.settings.dmc_walkers}
    with (
        planned_under_lock(team, directory, lambda: plan_dmc(calculation, directory)) as (plan, lock),
        open_job(
            team,
            plan.calculation,
            directory,
            trains=False,
            lock=lock,
            began=began,
            own=own,
            on_step=on_step,
            counts=counts,
        ) as job,
    ):
        assert plan.start is not None
        start = plan.start
        introduce(job, calculation.notes)
        asked = job.settings.dmc
        listed = ", ".join(f"{time_step:g}" for time_step in asked.time_step or ())
        job.journal.say(
            f"DMC on training step {start.step}: time step(s) {listed}, {asked.steps} steps of "
            f"{job.settings.dmc_walkers} walkers each, seed {job.settings.run.seed}"
        )
        sized = job.settings.evaluate.model_copy(update={"walkers": job.settings.dmc_walkers, "steps": 2})
        check_memory(replace(job, settings=job.settings.model_copy(update={"evaluate": sized})), trains=False)
        vet_network(job)
        team.everywhere(lambda: check_same_script(job, start))
        ground = team.on_leader(lambda: number_of_state(_trial_result(directory, start)[1], 0))
        if job.settings.states.are_several:
            job.journal.say("DMC takes the ground state alone, since for the others its energy is no bound.")
        trained = restored(job, one_state(start, ground), with_optimizer=False)

        def begin() -> None:
            job.journal.keep_in(directory.log)
            directory.begin_dmc(job.settings)

        job.write(begin)
        try:
            results, doubts = _walks(job, trained)
        except Parted:
            raise
        except Diverged:
            # Carrying on would only fail again.
            job.write(directory.abandon_dmc)
            raise
        return job.write(lambda: _conclude(job, start, results, doubts))


def plan_dmc(calculation: Calculation, directory: RunDirectory) -> Plan:
    asked = calculation.settings
    if symbols := [x.symbol for x in calculation.molecule.pseudopotentials if x.is_pseudo_hamiltonian]:
        raise InputError(
            f"DMC cannot take the pseudo-Hamiltonian of {', '.join(symbols)}, whose mass varies from place "
            "to place. Train a run with a semi-local pseudopotential, such as molecule.ecp=ccecp."
        )
    if calculation.molecule.is_complex:
        raise InputError(
            "DMC needs a real wavefunction, and so a twist whose parts are all 0 or 0.5. Train a run at one."
        )
    if asked.states.below:
        raise InputError(
            f"{directory.path} trained an excited state, whose DMC energy is no bound and may fall towards a "
            "lower state's. Give DMC the ground state's own run."
        )
    directory.check_free_for_dmc(asked)
    start = trained_checkpoint(directory, asked, asked.evaluate.checkpoint)
    # A script's function may be right as it stands.
    if not start.step and asked.ansatz.name != "function":
        raise InputError(
            f"{directory.path} is untrained: its checkpoint is of training step 0, and DMC keeps the trial "
            "function's nodes. Train it first, with 'qmc-mpi resume DIR train.steps=1000'."
        )
    _trial_result(directory, start)
    settings = settled(asked, calculation.molecule, directory, parameters_sha256(start))
    return Plan(replace(calculation, settings=settings), start)


def _trial_result(directory: RunDirectory, start: Checkpoint) -> tuple[Path, dict[str, Any]]:
    if not (found := best_result(directory, start.step, parameters_sha256(start))):
        raise InputError(
            f"{directory.path} has no result for training step {start.step}, which DMC's is set beside. "
            "Finish the run with 'qmc-mpi resume DIR', or measure that step with 'qmc-mpi evaluate DIR'."
        )
    return found


def _walks(job: Job, trained: Snapshot) -> tuple[list[dict[str, Any]], list[Doubt]]:
    results, doubts = [], list[Doubt]()
    for time_step in job.settings.dmc.time_step or ():
        with job.timing(f"{time_step:g}"):
            found, its_doubts = walk(job, trained, time_step)
        results.append(found)
        doubts += its_doubts
    return results, doubts


def _conclude(
    job: Job, start: Checkpoint, results: list[dict[str, Any]], doubts: list[Doubt]
) -> dict[str, Any]:
    _, vmc = _trial_result(job.directory, start)
    fit, finest = extrapolated(results), min(results, key=lambda found: found["time_step"])
    doubts = [*doubts, *fit_doubts(fit, len(results), vmc), *growth_doubts(fit, job.settings.dmc.scales)]
    doubts += [
        Doubt(
            kind, f"Of the trial function{' as VMC measured it' if kind in SAMPLING_DOUBTS else ''}: {text}"
        )
        for kind, text in warnings_of_lowest(vmc)
    ]
    dmc = fit | {key: finest[key] for key in _HEADLINE}
    dmc |= {
        "extrapolated": len(results) > 1,
        "time_steps": results,
        "scales": job.settings.dmc.scales,
        "warnings": [doubt.text for doubt in doubts],
        "warning_kinds": [doubt.kind for doubt in doubts],
        "t_moves": not job.system(1).hamiltonian.is_local,
        "walkers": job.settings.dmc_walkers,
        "seed": job.settings.run.seed,
        "precision": job.settings.run.precision,
        "backend": job.backend.name,
        "ranks": job.backend.team.size,
        "timings": job.timings,
    }
    for line in dmc_lines(vmc | {"dmc": dmc}):
        job.journal.say(line)
    result = _store(job, start, dmc)
    for text in dmc["warnings"]:
        job.journal.warn(text)
    return result


def _store(job: Job, start: Checkpoint, dmc: dict[str, Any]) -> dict[str, Any]:
    """Beside the DMC results that these parameters already have."""
    directory, (path, vmc) = job.directory, _trial_result(job.directory, start)
    result = with_dmc(vmc, dmc)
    RunDirectory(path.parent).write_result(result)
    if path != directory.result:
        if shorter := results_of(directory, start.step, parameters_sha256(start)).get(directory.result):
            directory.write_result(shorter | dmc_fields(result))
        job.journal.say(f"It is in {path}, beside the evaluation of training step {start.step}.")
    directory.dmc.write_result(dmc)
    if result["dmc"] is not dmc:
        job.journal.say(
            f"An earlier DMC is longer, extrapolated or free of warnings, and stays 'dmc' in {path.name}. "
            "This one is under 'other_dmc', and in the report."
        )
    return result
