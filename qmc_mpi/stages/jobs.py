"""The whole jobs: a run from a molecule to an energy, and a new evaluation of a trained run."""

from typing import Any

import numpy as np

from qmc_mpi.config.identity import EXECUTION, MEASUREMENT
from qmc_mpi.config.loading import Calculation
from qmc_mpi.errors import InputError
from qmc_mpi.molecule.hartree_fock import HartreeFock
from qmc_mpi.parallel.team import Team
from qmc_mpi.sampling.streams import Stream, host_generator
from qmc_mpi.sampling.walkers import initial_walkers
from qmc_mpi.stages.burn_in import burn_in
from qmc_mpi.stages.cost import DAY, forecast_seconds, long_run_warning
from qmc_mpi.stages.evaluate import evaluate
from qmc_mpi.stages.job import Job, Snapshot
from qmc_mpi.stages.launching import introduce, open_job
from qmc_mpi.stages.pretrain import hartree_fock_start, pretrain
from qmc_mpi.stages.result import announce, build_result
from qmc_mpi.stages.saving import restore
from qmc_mpi.stages.system import State
from qmc_mpi.stages.train import job_optimizer, train
from qmc_mpi.storage.checkpoint import Checkpoint
from qmc_mpi.storage.run_directory import RunDirectory


def run(team: Team, calculation: Calculation, directory: RunDirectory) -> None:
    """Pretrains, trains and evaluates, or carries on with whatever of that `directory` lacks."""
    settings = calculation.settings
    team.on_leader(lambda: directory.check_free_for(settings))
    checkpoint = team.on_leader(lambda: _checkpoint_to_carry_on(calculation, directory))
    with open_job(team, calculation, directory, trains=True) as job:
        is_trained = checkpoint is not None and checkpoint.step == settings.train.steps
        if is_trained and (result := team.on_leader(directory.read_result)):
            job.journal.say(
                f"{directory.path} holds this run, finished. 'qmc-mpi evaluate' measures it again."
            )
            announce(job.journal, result)
            return
        introduce(job, calculation.notes)
        _forecast(job, checkpoint.step if checkpoint else 0)
        if checkpoint is None:
            snapshot = _prepare(job)
        else:
            snapshot = team.everywhere(lambda: restore(checkpoint, _first_state(job, with_optimizer=True)))
            _open_directory(job)
            job.journal.say(f"Carrying on from training step {checkpoint.step}")
        if not is_trained:
            with job.timing("train"):
                snapshot = train(job, snapshot)
        _measure(job, snapshot)


def evaluate_again(team: Team, calculation: Calculation, directory: RunDirectory) -> None:
    """Measures the trained wavefunction with new random numbers, and keeps the earlier result."""
    checkpoint = team.on_leader(lambda: _checkpoint_to_measure(calculation, directory))
    with open_job(team, calculation, directory, trains=False) as job:
        snapshot = team.everywhere(lambda: restore(checkpoint, _first_state(job, with_optimizer=False)))
        _open_directory(job)
        introduce(job, calculation.notes)
        _forecast(job, checkpoint.step)
        _measure(job, snapshot)


def untrained(job: Job, hartree_fock: HartreeFock | None) -> Snapshot:
    settings = job.settings
    populations = hartree_fock.populations if hartree_fock else None
    walkers = initial_walkers(
        job.molecule, settings.sampler.walkers, settings.run.seed, settings.run.precision, populations
    )
    # Broadcast, since NumPy's random numbers can differ between its versions.
    return job.backend.team.broadcast(Snapshot(_first_state(job, with_optimizer=True), walkers, hartree_fock))


def _first_state(job: Job, *, with_optimizer: bool) -> State:
    generator = host_generator(job.settings.run.seed, Stream.PARAMETERS)
    parameters: Any = job.wavefunction.initial_parameters(generator, job.settings.run.precision)
    optimizer = job_optimizer(job).init(parameters) if with_optimizer else None
    return State(
        parameters, optimizer, np.float64(job.settings.sampler.initial_width), np.int32(0), np.int32(0)
    )


def _prepare(job: Job) -> Snapshot:
    """Everything before the first training step."""
    hartree_fock = None
    if job.settings.pretrain.steps:
        with job.timing("hartree_fock"):
            hartree_fock = hartree_fock_start(job)
    # Not before now: a refused basis must leave no directory that the corrected run would find taken.
    _open_directory(job)
    snapshot = untrained(job, hartree_fock)
    optimizer = snapshot.state.optimizer
    if hartree_fock:
        with job.timing("pretrain"):
            snapshot = pretrain(job, snapshot, hartree_fock)
    with job.timing("burn_in"):
        return burn_in(job, snapshot, Stream.BURN_IN).for_next_stage(optimizer)


def _measure(job: Job, trained: Snapshot) -> None:
    team = job.backend.team
    repeat = team.on_leader(job.directory.set_result_aside)
    if repeat:
        job.journal.say(f"Earlier results are kept in {job.directory.earlier_evaluations}")
    evaluation = None
    if job.settings.evaluate.steps:
        with job.timing("evaluate"):
            evaluation = evaluate(job, trained, repeat)
    if team.is_leader:
        result = build_result(job, trained, evaluation)
        job.directory.write_result(result)
        announce(job.journal, result)
    team.gather(None)  # no rank leaves before the result is on disk


def _open_directory(job: Job) -> None:
    def open_on_leader() -> None:
        job.directory.create(job.settings)
        job.journal.keep_in(job.directory.log)

    job.backend.team.on_leader(open_on_leader)


def _forecast(job: Job, steps_done: int) -> None:
    rates = job.backend.team.gather(job.backend.hardware.flop_rate)
    if all(rates):
        # Every step waits for the slowest rank.
        rate = len(rates) * min(filter(None, rates))
        if (seconds := forecast_seconds(job.wavefunction, job.settings, steps_done, rate)) > DAY:
            job.journal.warn(long_run_warning(seconds))


def _checkpoint_to_carry_on(calculation: Calculation, directory: RunDirectory) -> Checkpoint | None:
    checkpoint = directory.newest_checkpoint()
    if checkpoint:
        remedy = (
            "Its config.yaml was edited after the checkpoint was saved. Choose another directory with -o."
        )
        directory.check_same_run(checkpoint.settings, calculation.settings, EXECUTION, remedy)
    elif directory.read_result():
        raise InputError(
            f"{directory.path} has a result but no checkpoint, and training again would overwrite its logs. "
            "Restore its checkpoints folder, or choose another directory with -o."
        )
    return checkpoint


def _checkpoint_to_measure(calculation: Calculation, directory: RunDirectory) -> Checkpoint:
    checkpoint = directory.newest_checkpoint()
    if checkpoint is None or checkpoint.step < checkpoint.settings.train.steps:
        raise InputError(
            f"{directory.path} has no checkpoint from the end of training. "
            f"Finish it first: qmc-mpi run {directory.config} -o {directory.path}"
        )
    remedy = f"An evaluation can change only {', '.join(sorted(MEASUREMENT - EXECUTION))} and how it is run."
    directory.check_same_run(checkpoint.settings, calculation.settings, MEASUREMENT, remedy)
    if calculation.settings.evaluate.steps == 0:
        raise InputError("evaluate.steps is 0. Add evaluate.steps=500, or another count.")
    return checkpoint
