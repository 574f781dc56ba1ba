"""Minimises the energy."""

import math
from collections import deque
from functools import partial

import numpy as np

from qmc_mpi.ansatz.bloch import ModulusOrPhase
from qmc_mpi.ansatz.shared import SharedWavefunction, WithOwnNuclei
from qmc_mpi.estimators.spin_hold import SpinHold
from qmc_mpi.estimators.state_columns import of_all_states, picked, plain_name
from qmc_mpi.optimizers import build_optimizer
from qmc_mpi.optimizers.interface import Optimizer
from qmc_mpi.optimizers.stacked import Stacked, stacked
from qmc_mpi.sampling.streams import Stream
from qmc_mpi.stages import divergence
from qmc_mpi.stages.chain import Chain, Dealer
from qmc_mpi.stages.job import Job
from qmc_mpi.stages.programs import Program
from qmc_mpi.stages.progress import Progress, running_energy
from qmc_mpi.stages.saving import save
from qmc_mpi.stages.snapshot import Snapshot
from qmc_mpi.stages.stepping import take_steps
from qmc_mpi.steps import measurement
from qmc_mpi.steps.cost import DAY, long_run_warning
from qmc_mpi.steps.holding import collect_step, deal_step
from qmc_mpi.steps.objective import ABSENT
from qmc_mpi.steps.system import State, System
from qmc_mpi.steps.train import train_step

COLUMNS = (*measurement.COLUMNS, "clipped_energy", "learning_rate", "skipped")
_LOGGED = (*COLUMNS, "seconds", "replaced", "damping_raises", "spin_squared", "spin_penalty")
_RUNNING_STEPS = 50
_STEPS_BEFORE_FORECAST = 5


def job_optimizer(job: Job) -> Optimizer:
    settings, chunks = job.settings.optimizer, job.system(job.settings.sampler.walkers).chunks
    network, groups = job.wavefunction, len(job.geometries) or 1
    if job.geometries and isinstance(network, SharedWavefunction):
        network = WithOwnNuclei(network.inner, job.settings.ansatz, len(job.molecule.symbols))
    if job.molecule.is_complex:
        network, groups = ModulusOrPhase(network), 2
    return build_optimizer(
        settings, network, chunks.gradient, job.own.optimizer, tile=chunks.kernel, groups=groups
    )


def _between_steps(job: Job) -> Optimizer | Stacked:
    return Stacked(job_optimizer(job)) if job.settings.states.are_several else job_optimizer(job)


def training_start(job: Job, start: Snapshot) -> Snapshot:
    return start.entering("train", _between_steps(job).init(start.state.parameters))


def training_chain(job: Job, start: Snapshot) -> Chain:
    optimizer, walkers = job_optimizer(job), job.settings.sampler.walkers
    system, whole = job.system(walkers), _between_steps(job)
    start = start._replace(state=_in_motion(system, whole, start))
    program = Program(partial(train_step, system, optimizer), (train_step, walkers))
    dealer = Dealer(*(Program(partial(step, whole), step) for step in (deal_step, collect_step)))
    return Chain(
        job,
        program,
        start,
        Stream.TRAIN,
        moves=job.moves(walkers),
        dealer=dealer if optimizer.holds else None,
        at_rest=partial(_at_rest, whole),
    )


def _in_motion(system: System, optimizer: Optimizer | Stacked, start: Snapshot) -> State:
    state = start.state
    return state._replace(
        optimizer=optimizer.from_checkpoint(state.optimizer),
        parameters=state.last_parameters or state.parameters,
        mean_parameters=state.parameters if system.settings.train.average_steps > 1 else None,
        last_parameters=None,
        spin_hold=(state.spin_hold or _first_hold(system, start)) if system.holds_spin else None,
    )


def _first_hold(system: System, start: Snapshot) -> SpinHold:
    """An excited state has states of higher spin below it, so its penalty is on from the start."""
    if start.spectrum is None:
        return stacked([SpinHold()] * system.n_geometries) if system.n_geometries > 1 else SpinHold()
    admits_triplets = not system.settings.ansatz.mirrored
    numbers = range(start.first_trained, start.spectrum.n_states)
    return stacked(SpinHold.turned_on() if number and admits_triplets else SpinHold() for number in numbers)


def _at_rest(optimizer: Optimizer | Stacked, state: State) -> State:
    state = state._replace(optimizer=optimizer.for_checkpoint(state.optimizer))
    if state.mean_parameters is None:
        return state
    return state._replace(
        parameters=state.mean_parameters, mean_parameters=None, last_parameters=state.parameters
    )


def train(job: Job, start: Snapshot) -> Snapshot:
    """Goes on from `start`'s step, saves as it goes, and returns what the last checkpoint holds."""
    done, steps = int(start.state.step), job.settings.train.steps
    chain = training_chain(job, start)
    recent: deque[float] = deque(maxlen=_RUNNING_STEPS)
    with (
        job.table("train", done) as table,
        Progress(job.journal, "train", steps, done=done, lines=100) as progress,
    ):
        for number, report in take_steps(job, chain, steps, save, table):
            spins = (name for name in report if plain_name(name) == "spin_squared")
            report |= {name: math.nan for name in spins if report[name] == ABSENT}
            table.append({"step": number} | picked(report, (*_LOGGED, "largest_overlap")))
            progress.count_faults(number, report)
            chain.note(watch=divergence.checked(job, chain.start.watch, number, report))
            energy, variance = (
                np.mean(of_all_states(report, name)) if job.geometries else report[name]
                for name in ("energy", "variance")
            )
            if math.isfinite(energy):
                recent.append(energy)
            status = f"{running_energy(np.array(recent))}  variance {variance:.3g}"
            if start.spectrum:
                status += f"  largest overlap {report['largest_overlap']:.3f}"
            progress.update(number, status)
            seconds_left = report["seconds"] * (steps - number)
            if number == done + _STEPS_BEFORE_FORECAST and seconds_left > DAY:
                job.journal.warn(long_run_warning(seconds_left))
    return save(job, chain)
