"""The start of a run of several states: their roots, parameters and walkers."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from scipy.optimize import linear_sum_assignment

from qmc_mpi.ansatz.anchoring import anchored_parameters
from qmc_mpi.ansatz.orbitals import fitted_envelopes
from qmc_mpi.ansatz.psi import Context
from qmc_mpi.errors import InputError
from qmc_mpi.estimators.spectra import close_roots
from qmc_mpi.molecule.alignment import to_network, turned
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.molecule.roots import Roots
from qmc_mpi.optimizers.stacked import stacked
from qmc_mpi.reporting.states import ELECTRONVOLTS
from qmc_mpi.sampling.streams import Stream, host_generator
from qmc_mpi.sampling.walkers import Walkers, resized
from qmc_mpi.stages.comparing import overlaps_with_roots
from qmc_mpi.stages.job import Job
from qmc_mpi.stages.probing import check_same_potential
from qmc_mpi.stages.snapshot import Snapshot
from qmc_mpi.stages.spectrum import Spectrum
from qmc_mpi.stages.vetting import check_same_network
from qmc_mpi.workflows.lower_runs import FoundState

# Of a root's squared overlap. A lower state that resembles no root then takes the last.
_LAST_ROOTS_EDGE = 0.05


def with_all_states(
    job: Job, single: Snapshot, below: Sequence[FoundState], *, from_roots: bool = True
) -> Snapshot:
    """From the untrained start of one state. On the leader."""
    settings, count = job.settings, job.settings.states.count
    for each in below:
        check_same_network(job, each.checkpoint)
        check_same_potential(job.probed.potential_marks, each.checkpoint)
    stored = [each.checkpoint.arrays for each in below]
    axes = stored[0].get("axes") if below else None
    fresh = single.walkers._replace(positions=to_network(single.walkers.positions, axes))
    groups = [resized(Walkers(x["walkers/positions"], x["walkers/ages"]), len(fresh.ages)) for x in stored]
    walkers = jax.tree.map(lambda *each: np.stack(each, 1), *groups, *[fresh] * count)
    walkers = walkers._replace(positions=walkers.positions.astype(settings.run.precision))
    widths = np.array([x["move_width"].item() for x in stored] + [single.state.move_width] * count)

    total, lower = len(widths), tuple(each.state for each in below)
    spectrum = Spectrum(np.arange(total), lowest_roots(job, total, axes) if from_roots else None, lower)
    if lower and spectrum.roots:
        taken = _roots_of_lower(job.above(spectrum), spectrum.roots, walkers.positions[:, : len(lower)], axes)
        left = np.setdiff1d(np.arange(len(spectrum.roots.excitations)), taken)
        spectrum = spectrum._replace(chosen=np.append(taken, left[:count]))
    generator, molecule = host_generator(settings.run.seed, Stream.PARAMETERS), turned(job.molecule, axes)
    job.journal.activity = "the states' starts are being fitted"
    parameters = stacked(
        _started(
            job,
            molecule,
            job.wavefunction.initial_parameters(generator, settings.run.precision),
            spectrum.roots,
            root,
        )
        for root in spectrum.trained_roots
    )
    state = single.state._replace(parameters=parameters, move_width=widths)
    return single._replace(state=state, walkers=walkers, axes=axes, spectrum=spectrum)


def lowest_roots(job: Job, count: int, axes: np.ndarray | None) -> Roots | None:
    """On the leader, once: separate calculations would turn a degenerate level differently."""
    if not job.settings.starts_from_hartree_fock:
        return None
    # It imports PySCF, which only the leader has to have.
    from qmc_mpi.molecule.lowest_states import solve_lowest_states

    job.journal.activity, asked = "the states' starts are being computed", job.settings.pretrain
    roots, method = solve_lowest_states(
        turned(job.molecule, axes),
        asked.basis,
        count,
        job.wavefunction.determinants,
        relaxes=asked.method == "casscf",
        size=asked.active_space,
    )
    gaps = ", ".join(f"{ELECTRONVOLTS * gap:.2f}" for gap in roots.excitations[1:])
    job.journal.say(
        f"{method}: excitations of {gaps} eV, ionization at {ELECTRONVOLTS * roots.ionization:.1f} eV"
    )
    if asked.basis != "auto":
        job.journal.say(
            "pretrain.basis is not widened. Unless it is diffuse, the start has no Rydberg states."
        )
    trained = len(roots.excitations) - count + job.settings.states.count
    for doubt in close_roots(roots, trained):
        job.journal.warn(doubt.text)
    if (more := len(roots.excitations) - count) > 0:
        job.journal.say(
            f"The last level has {more} more state(s), which its total oscillator strength needs. "
            f"states.count={trained} would take it whole."
        )
    return roots


def inherited_spectrum(job: Job, origin: Spectrum, axes: np.ndarray | None) -> Spectrum:
    """For states that start from another run's. The roots only check them, so the run can do without."""
    try:
        roots = lowest_roots(job, origin.n_states, axes)
    except InputError as error:
        job.journal.warn(f"The states will not be checked against a start of their own: {error}")
        roots = None
    return Spectrum(np.arange(origin.n_states), roots)


def _roots_of_lower(job: Job, roots: Roots, positions: np.ndarray, axes: np.ndarray | None) -> np.ndarray:
    """The root that each lower state resembles most, which need not be the one of its rank."""
    networks = [(stack.wavefunction, each.parameters) for stack in job.frozen for each in stack.states]
    overlaps = overlaps_with_roots(networks, roots, Context.of(job.molecule, np.float64, axes), positions)
    edges = np.linspace(0, _LAST_ROOTS_EDGE, len(overlaps))
    return linear_sum_assignment(overlaps.T**2 + edges, maximize=True)[1]


def _started(job: Job, molecule: Molecule, random: Any, roots: Roots | None, root: int) -> Any:
    if roots is None:
        return random
    if job.settings.pretrain.steps:
        return fitted_envelopes(random, roots.ionization - roots.excitations[root])
    ansatz = job.settings.ansatz
    start = roots.start(root, molecule.n_up, halved=ansatz.mirrored)
    return anchored_parameters(
        random, molecule, start, is_ranged=bool(ansatz.range), is_diffuse=ansatz.diffuse
    )
