"""Fits the network's orbitals to Hartree-Fock's, on walkers that sample the Hartree-Fock determinant."""

import math
from functools import partial
from typing import Any

import numpy as np

from qmc_mpi.ansatz.layers import Parameters
from qmc_mpi.chunks import Tree
from qmc_mpi.errors import Diverged, InputError
from qmc_mpi.estimators.state_columns import of_all_states, picked
from qmc_mpi.estimators.trust import UNCONVERGED_START
from qmc_mpi.molecule.gaussians import GaussianOrbitals
from qmc_mpi.molecule.hartree_fock import HartreeFock, solve_hartree_fock
from qmc_mpi.molecule.spin_projection import StartingState, determinants_to_project
from qmc_mpi.optimizers.first_order import DIRECTIONS, initial_state
from qmc_mpi.optimizers.stacked import stacked, unstacked
from qmc_mpi.sampling.streams import Stream
from qmc_mpi.stages.burn_in import burn_in
from qmc_mpi.stages.chain import Chain
from qmc_mpi.stages.job import Job
from qmc_mpi.stages.programs import Program
from qmc_mpi.stages.progress import Progress
from qmc_mpi.stages.saving import save
from qmc_mpi.stages.snapshot import Snapshot
from qmc_mpi.stages.stepping import stop_if_asked, take_steps
from qmc_mpi.steps.moving import move_step
from qmc_mpi.steps.pretrain import (
    constants_by_group,
    determinant_constants,
    determinant_psi,
    layout_of,
    pretrain_step,
)

COLUMNS = ("loss", "acceptance", "replaced")


def hartree_fock_start(job: Job) -> HartreeFock:
    """One SCF run, on the leader: separate runs can differ in signs and among degenerate orbitals."""
    settings = job.settings.pretrain
    job.journal.activity = "Hartree-Fock is running"
    # A Jastrow factor does the work of a slightly broken spin, which one determinant could not project out.
    has_one = job.wavefunction.reach is not None and job.wavefunction.determinants == 1
    may_restrict = has_one and settings.method == "puhf"
    solution, basis = job.backend.team.on_leader(
        lambda: solve_hartree_fock(
            job.molecule, settings.method, settings.basis, prefers_restricted=may_restrict
        )
    )
    if job.molecule.cell:
        job.journal.say(
            f"Hartree-Fock in {basis}: energy {solution.energy:.6f} Ha, S^2 = {solution.spin_squared:.4f}"
        )
    else:
        _describe(job, solution, basis, may_restrict)
    if not (solution.converged and solution.stable):
        job.journal.warn(UNCONVERGED_START.text)
    return solution


def _describe(job: Job, solution: HartreeFock, basis: str, may_restrict: bool) -> None:
    settings = job.settings.pretrain
    spin, (up, down) = (job.molecule.multiplicity - 1) / 2, (solution.orbitals.up, solution.orbitals.down)
    # The energy and S² are the determinant's, before any projection.
    method = "UHF" if settings.method in ("puhf", "casscf") else settings.method.upper()
    if may_restrict and np.array_equal(up[:, : down.shape[1]], down):
        method = "ROHF" if spin else "RHF"
    job.journal.say(
        f"{method}/{basis}: energy {solution.energy:.6f} Ha, "
        f"S^2 = {solution.spin_squared:.4f} (a pure spin state has {spin * (spin + 1):g})"
    )


def hartree_fock_reference(job: Job) -> HartreeFock | None:
    """For a run that starts from another's parameters, and only checks its energy against this one."""
    if not job.settings.starts_from_hartree_fock or not job.settings.potential.is_coulombs:
        return None
    try:
        with job.timing("hartree_fock"):
            return hartree_fock_start(job)
    except InputError as error:
        job.journal.warn(f"The energy will not be checked against Hartree-Fock's: {error}")
        return None


def starting_state(job: Job, solution: HartreeFock) -> StartingState:
    if (settings := job.settings.pretrain).method == "casscf":
        # It imports PySCF, which only the leader has to have.
        from qmc_mpi.molecule.active_space import solve_active_space

        job.journal.activity = "CASSCF is running"
        found = solve_active_space(
            job.molecule, settings.basis, settings.active_space, job.wavefunction.determinants
        )
        job.journal.say(found.description)
        return found.state
    # Block determinants cannot hold a projection, and it would mix orbitals of different wavevectors.
    projects = settings.method == "puhf" and not (job.settings.ansatz.blocks or job.molecule.cell)
    if projects and (needed := determinants_to_project(solution)) > job.wavefunction.determinants:
        # A size without a name would choose FermiNet.
        remedy = f"ansatz.name={job.settings.ansatz.name} ansatz.determinants={needed}"
        job.journal.say(f"The start keeps a little of higher spins. With {remedy} it would be pure.")
    return StartingState.of(solution, job.wavefunction.determinants, projects=projects)


def starts_by_geometry(job: Job, solution: HartreeFock) -> list[StartingState]:
    """All are projected as the most broken one needs, or the start would jump where the spins part."""
    orbitals = solution.orbitals
    each = [orbitals._replace(up=up, down=down) for up, down in zip(orbitals.up, orbitals.down, strict=True)]
    common = starting_state(job, solution._replace(orbitals=each[0]))
    return [common._replace(orbitals=own) for own in each]


def pretraining_optimizer(job: Job, parameters: Parameters) -> Any:
    """Its state before the first step."""
    return initial_state(DIRECTIONS[job.settings.pretrain.optimizer](), parameters)


def _targets(job: Job, start: Snapshot, solution: HartreeFock) -> tuple[GaussianOrbitals, dict[str, Tree]]:
    """The orbitals' layout, and the constants of the steps."""
    sizes = job.wavefunction.determinants, job.settings.run.precision
    if job.geometries:
        starts = starts_by_geometry(job, solution)
        return starts[0].orbitals, constants_by_group(starts, *sizes)
    if (spectrum := start.spectrum) is None:
        return solution.orbitals, determinant_constants(starting_state(job, solution), *sizes)
    assert spectrum.roots is not None
    starts = [spectrum.roots.start(root, job.molecule.n_up) for root in spectrum.trained_roots]
    return spectrum.roots.orbitals, constants_by_group(starts, *sizes)


def pretrain(job: Job, start: Snapshot, solution: HartreeFock) -> Snapshot:
    """Goes on from `start`, which lies in pretraining or its burn-in."""
    settings, system = job.settings.pretrain, job.system(job.settings.sampler.walkers)
    orbitals, constants = _targets(job, start, solution)
    shape, sampled = (
        (system.n_walkers, layout_of(orbitals)),
        partial(determinant_psi, orbitals, job.molecule.n_up),
    )
    moves = Program(partial(move_step, system, sampled), (determinant_psi, shape))
    if start.stage == "pretrain_burn_in":
        start = burn_in(job, start, Stream.PRETRAIN_BURN_IN, moves=moves, constants=constants)
    first = partial(pretraining_optimizer, job)
    parameters = start.state.parameters
    start = start.entering(
        "pretrain", stacked(map(first, unstacked(parameters))) if start.spectrum else first(parameters)
    )
    done = int(start.state.step)
    if done >= settings.steps:
        return start
    step = partial(pretrain_step, system, orbitals, DIRECTIONS[settings.optimizer]())
    program = Program(step, (pretrain_step, shape, settings.optimizer, settings.learning_rate))
    chain = Chain(job, program, start, Stream.PRETRAIN, moves=moves, constants=constants)
    with (
        job.table("pretrain", done) as table,
        Progress(job.journal, "pretrain", settings.steps, done=done) as progress,
    ):
        for number, report in take_steps(job, chain, settings.steps, save, table):
            table.append({"step": number} | picked(report, COLUMNS))
            if not math.isfinite(sum(of_all_states(report, "loss"))):
                raise Diverged(
                    f"the pretraining loss is not finite at step {number}. "
                    "Start a new run with a lower pretrain.learning_rate."
                )
            progress.count_faults(number, report)
            progress.update(number, f"loss {report['loss']:.3g}")
    end = save(job, chain)
    stop_if_asked(job, end, before_compiling=True)
    return end
