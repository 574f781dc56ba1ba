"""The snapshot that a job begins with: a fresh one, another run's, or its own checkpoint's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from qmc_mpi.ansatz.anchoring import anchored_parameters, parameters_with_doubles
from qmc_mpi.ansatz.orbitals import fitted_envelopes
from qmc_mpi.ansatz.periodic import WAVES
from qmc_mpi.ansatz.periodic_anchoring import periodic_parameters
from qmc_mpi.molecule.hartree_fock import HartreeFock
from qmc_mpi.sampling.streams import Stream, host_generator
from qmc_mpi.sampling.walkers import initial_walkers
from qmc_mpi.stages.job import Job
from qmc_mpi.stages.pretrain import (
    hartree_fock_reference,
    hartree_fock_start,
    pretraining_optimizer,
    starting_state,
)
from qmc_mpi.stages.probing import check_same_potential
from qmc_mpi.stages.saving import restore
from qmc_mpi.stages.snapshot import Snapshot
from qmc_mpi.stages.train import job_optimizer
from qmc_mpi.stages.vetting import check_same_network
from qmc_mpi.steps.system import State
from qmc_mpi.storage.checkpoint import Checkpoint
from qmc_mpi.workflows.first_shared import shared_start
from qmc_mpi.workflows.first_states import inherited_spectrum, with_all_states
from qmc_mpi.workflows.lower_runs import FoundState
from qmc_mpi.workflows.planning import Plan
from qmc_mpi.workflows.transfer import transferred


def check_same_script(job: Job, checkpoint: Checkpoint) -> None:
    check_same_network(job, checkpoint)
    check_same_potential(job.probed.potential_marks, checkpoint)


def untrained(job: Job, hartree_fock: HartreeFock | None) -> Snapshot:
    settings = job.settings
    populations = hartree_fock.populations if hartree_fock else None
    walkers = initial_walkers(
        job.molecule, settings.sampler.walkers, settings.run.seed, settings.run.precision, populations
    )
    # Broadcast, since NumPy's random numbers can differ between its versions.
    first = job.backend.team.broadcast(
        Snapshot(_first_state(job, with_optimizer=False), walkers, hartree_fock)
    )
    return first._replace(
        state=first.state._replace(optimizer=job_optimizer(job).init(first.state.parameters))
    )


def _first_state(job: Job, *, with_optimizer: bool) -> State:
    generator = host_generator(job.settings.run.seed, Stream.PARAMETERS)
    parameters: Any = job.wavefunction.initial_parameters(generator, job.settings.run.precision)
    optimizer = job_optimizer(job).init(parameters) if with_optimizer else None
    return State(
        parameters, optimizer, np.float64(job.settings.sampler.initial_width), np.int32(0), np.int32(0)
    )


def first_snapshot(job: Job, plan: Plan) -> Snapshot:
    if plan.origin:
        origin, blank = plan.origin, _first_state(job, with_optimizer=False)
        job.backend.team.everywhere(lambda: check_same_network(job, origin))
        start = job.backend.team.everywhere(lambda: transferred(origin, blank, plan.calculation))
        # Ranks' libraries may round the alignment differently.
        start = job.backend.team.broadcast(start)
        if earlier := start.spectrum:
            own = job.backend.team.on_leader(lambda: inherited_spectrum(job, earlier, start.axes))
            start = start._replace(spectrum=own)
        return start if start.hartree_fock else start._replace(hartree_fock=hartree_fock_reference(job))
    if job.geometries:
        with job.timing("hartree_fock"):
            job.pacer.has_progressed = True
            return job.backend.team.on_leader(lambda: shared_start(job))
    hartree_fock = None
    if job.settings.starts_from_hartree_fock:
        with job.timing("hartree_fock"):
            hartree_fock = hartree_fock_start(job)
        job.pacer.has_progressed = True
    start = untrained(job, hartree_fock).for_next_stage(
        stage="pretrain_burn_in" if hartree_fock and job.settings.pretrain.steps else "burn_in"
    )
    return job.backend.team.on_leader(lambda: _started(job, start, plan.below))


def _started(job: Job, start: Snapshot, below: Sequence[FoundState]) -> Snapshot:
    if job.settings.states.are_several:
        return with_all_states(job, start, below)
    if (hartree_fock := start.hartree_fock) is None:
        return start
    if job.molecule.cell:
        parameters: Any = _in_a_cell(job, start.state.parameters, hartree_fock)
    elif job.settings.pretrain.steps:
        parameters = fitted_envelopes(start.state.parameters, -hartree_fock.highest_orbital_energy)
    else:
        parameters = _anchored(job, start.state.parameters, hartree_fock)
    return start._replace(state=start.state._replace(parameters=parameters))


def _in_a_cell(job: Job, parameters: Any, hartree_fock: HartreeFock) -> dict[str, np.ndarray]:
    if WAVES in parameters:
        parameters = parameters | {WAVES: hartree_fock.orbitals.waves.astype(parameters[WAVES].dtype)}
    if job.settings.pretrain.steps:
        return parameters
    return periodic_parameters(parameters, job.molecule, starting_state(job, hartree_fock))


def _anchored(job: Job, random: Any, hartree_fock: HartreeFock) -> dict[str, np.ndarray]:
    is_diffuse = job.settings.ansatz.diffuse
    if not (virtuals := job.settings.ansatz.virtuals):
        start, is_ranged = starting_state(job, hartree_fock), job.settings.ansatz.range is not None
        return anchored_parameters(random, job.molecule, start, is_ranged=is_ranged, is_diffuse=is_diffuse)
    # It imports PySCF, which only the leader has to have.
    from qmc_mpi.molecule.excitations import solve_excitations

    job.journal.activity, settings = "CISD is running", job.settings.pretrain
    found = solve_excitations(job.molecule, settings.method, settings.basis, virtuals)
    job.journal.say(
        f"CISD with {found.coefficients.shape[1] - job.molecule.n_up} empty orbitals: energy "
        f"{found.energy:.6f} Ha. The start takes its double excitations."
    )
    return parameters_with_doubles(
        random, job.molecule, found.orbitals, found.amplitudes, is_diffuse=is_diffuse
    )


def restored(job: Job, checkpoint: Checkpoint, *, with_optimizer: bool = True) -> Snapshot:
    job.backend.team.everywhere(lambda: check_same_script(job, checkpoint))
    blank = _first_state(job, with_optimizer=with_optimizer and checkpoint.stage == "train")
    if checkpoint.stage == "pretrain":
        blank = blank._replace(optimizer=pretraining_optimizer(job, blank.parameters))
    return job.backend.team.everywhere(lambda: restore(checkpoint, blank))
