"""The training behind a measured wavefunction, by which its result is judged. On the leader."""

from dataclasses import replace

import numpy as np

from qmc_mpi.ansatz.shared import NUCLEI
from qmc_mpi.errors import InputError
from qmc_mpi.estimators.state_columns import by_state
from qmc_mpi.estimators.trust import Columns
from qmc_mpi.molecule.shapes import placed
from qmc_mpi.stages.job import Job
from qmc_mpi.stages.saving import hash_parameters
from qmc_mpi.stages.snapshot import Snapshot
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.storage.tables import read_rows_so_far
from qmc_mpi.workflows.advice import Adviser
from qmc_mpi.workflows.transfer import shared_origin

_SAME_GEOMETRY = 1e-4  # bohr


def training_columns(directory: RunDirectory, steps: int) -> Columns | None:
    if steps == 0:
        return dict.fromkeys(("energy", "clipped_energy"), np.zeros(0))
    try:
        columns = read_rows_so_far(directory.table("train"))
        if steps not in columns["step"] or not {"energy", "clipped_energy", "variance"} <= columns.keys():
            return None
        return {name: values[columns["step"] <= steps] for name, values in columns.items()}
    except (InputError, KeyError):
        return None


def shared_training(job: Job, trained: Snapshot, energy: float) -> Adviser:
    """For a run that has taken no step with a shared network: that network's, at the nearest geometry."""
    parameters = trained.state.parameters
    if (origin := shared_origin(job.settings, hash_parameters(parameters))) is None:
        return Adviser(job, 0, None)
    (directory, steps), place = origin, placed(job.molecule, parameters[NUCLEI].astype(np.float64))
    own = by_state(training_columns(directory, steps) or {}).get(place.nearest, {})
    if steps and "energy" in own and place.distance > _SAME_GEOMETRY:
        # Another geometry's energies tell how training went, but not where it ended.
        own["energy"] = own["energy"] + energy - np.nanmean(own["energy"][-max(steps // 10, 1) :])
    job = replace(job, lengthened_by=(directory.path.parent, "train.steps"))
    return Adviser(job, steps, own if "energy" in own else None)
