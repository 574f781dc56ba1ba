"""The start of a network that several geometries share. On the leader."""

from typing import Any

import jax
import numpy as np

from qmc_mpi.ansatz.anchoring import anchored_parameters, parameters_with_doubles
from qmc_mpi.ansatz.orbitals import fitted_envelopes
from qmc_mpi.ansatz.shared import SharedWavefunction
from qmc_mpi.molecule.alignment import turned
from qmc_mpi.molecule.hartree_fock import HartreeFock
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.molecule.shapes import path_axes, path_nuclei
from qmc_mpi.sampling.streams import Stream, host_generator
from qmc_mpi.sampling.walkers import initial_walkers
from qmc_mpi.stages.job import Job
from qmc_mpi.stages.pretrain import starts_by_geometry
from qmc_mpi.stages.snapshot import Snapshot
from qmc_mpi.steps.system import State
from qmc_mpi.workflows.path_states import orbital_path


def shared_start(job: Job) -> Snapshot:
    settings, network, axes = job.settings, job.wavefunction, path_axes(job.geometries)
    assert isinstance(network, SharedWavefunction)
    geometries, run = [*map(turned, job.geometries, axes)], settings.run
    random = network.inner.initial_parameters(host_generator(run.seed, Stream.PARAMETERS), run.precision)
    starts, joined = [random] * len(geometries), None
    populations: list[Any] = [None] * len(geometries)
    if settings.starts_from_hartree_fock:
        job.journal.activity = "Hartree-Fock is running along the path"
        solutions = orbital_path(job.geometries, settings.pretrain).solutions
        joined, populations = _joined(solutions), [each.populations for each in solutions]
        starts = _started(job, geometries, random, joined)
    groups = [
        initial_walkers(molecule, settings.sampler.walkers, run.seed, run.precision, own)
        for molecule, own in zip(geometries, populations, strict=True)
    ]
    parameters = network.through(starts, path_nuclei(job.geometries, axes))
    widths = np.full(len(geometries), settings.sampler.initial_width)
    return Snapshot(
        State(parameters, None, widths, np.int32(0), np.int32(0)),
        jax.tree.map(lambda *each: np.stack(each, 1), *groups),
        joined,
        "pretrain_burn_in" if settings.pretrain.steps else "burn_in",
        axes=axes,
    )


def _joined(solutions: list[HartreeFock]) -> HartreeFock:
    """The first, with all geometries' coefficients, and with the worst of their other figures."""
    up, down = (np.stack([getattr(x.orbitals, spin) for x in solutions]) for spin in ("up", "down"))
    return solutions[0]._replace(
        orbitals=solutions[0].orbitals._replace(up=up, down=down),
        spin_squared=max(each.spin_squared for each in solutions),
        highest_orbital_energy=max(each.highest_orbital_energy for each in solutions),
        converged=all(each.converged for each in solutions),
        stable=all(each.stable for each in solutions),
    )


def _started(job: Job, geometries: list[Molecule], random: Any, solution: HartreeFock) -> list[Any]:
    """The inner network's first parameters at each geometry."""
    ansatz, asked = job.settings.ansatz, job.settings.pretrain
    if asked.steps:
        return [fitted_envelopes(random, -solution.highest_orbital_energy)] * len(geometries)
    job.journal.activity = "the geometries' starts are being fitted"
    # Compiled whole, the fit would be compiled anew for every geometry.
    with jax.disable_jit():
        if not ansatz.virtuals:
            return [
                anchored_parameters(random, molecule, start, is_diffuse=ansatz.diffuse)
                for molecule, start in zip(geometries, starts_by_geometry(job, solution), strict=True)
            ]
        # It imports PySCF, which only the leader has to have.
        from qmc_mpi.molecule.excitations import excitations_along

        found = excitations_along(geometries, asked.method, asked.basis, ansatz.virtuals)
        return [
            parameters_with_doubles(random, molecule, x.orbitals, x.amplitudes, is_diffuse=ansatz.diffuse)
            for molecule, x in zip(geometries, found, strict=True)
        ]
