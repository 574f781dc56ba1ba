"""states.below: reads the finished runs above which a new one trains."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from qmc_mpi.config.identity import differences, first_few
from qmc_mpi.config.own_parts import OWN_NETWORKS
from qmc_mpi.config.resolution import Calculation
from qmc_mpi.config.settings import Settings
from qmc_mpi.errors import InputError
from qmc_mpi.stages.saving import hash_parameters, parameters_sha256
from qmc_mpi.storage.checkpoint import Checkpoint, array_group
from qmc_mpi.storage.checkpoint_folder import TRAINING_STAGES
from qmc_mpi.storage.results import best_result
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.storage.states import LowerState, lower_states, one_state, state_count
from qmc_mpi.workflows.lineage import check_own

_HAMILTONIAN = (
    "molecule.atoms",
    "molecule.charge",
    "molecule.multiplicity",
    "molecule.ecp_tables",
    "potential.name",
)


class FoundState(NamedTuple):
    state: LowerState
    checkpoint: Checkpoint  # of this state alone


def read_lower_states(calculation: Calculation) -> list[FoundState]:
    """Lowest first, each once. A run brings the states that it was trained above."""
    found: dict[str, FoundState] = {}
    for path in calculation.settings.states.below:
        for each in _states_in(RunDirectory(Path(path)), calculation.settings):
            found.setdefault(hash_parameters(each.state.parameters), each)
    axes = [each.checkpoint.arrays.get("axes", np.eye(3)) for each in found.values()]
    if not all(np.allclose(own, axes[0]) for own in axes):
        raise InputError(
            "states.below: these runs hold the molecule in different orientations, since some began with "
            "run.start_from. Give only the lowest, and train the others above it."
        )
    return sorted(found.values(), key=lambda each: each.state.energy)


def _states_in(directory: RunDirectory, asked: Settings) -> list[FoundState]:
    checkpoint, stored = directory.saved.newest(TRAINING_STAGES, lambda _: None), directory.stored_settings()
    if checkpoint is None or stored is None:
        raise InputError(f"states.below: {directory.path} holds no run. Give a finished run's directory.")
    check_own(directory, [checkpoint])
    others = frozenset(asked.flat()) - {*_HAMILTONIAN}
    if found := differences(stored, asked, others):
        raise InputError(
            f"states.below: {directory.path} has another Hamiltonian or spin ({first_few(found)}). Give the "
            "same molecule. States of another multiplicity are orthogonal already, and need no mention."
        )
    is_trained = checkpoint.stage == "train" and checkpoint.step >= stored.train.steps
    best = best_result(directory, checkpoint.step, parameters_sha256(checkpoint)) if is_trained else None
    if best is None or (result := best[1])["energy"] is None:
        raise InputError(
            f"states.below: {directory.path} has no energy from the end of its training. Finish it with "
            "'qmc-mpi resume DIR', or measure it with 'qmc-mpi evaluate DIR'."
        )
    energies = {x["number"]: x["energy"] for x in result.get("states", ())} or {0: result["energy"]}
    origins, states = [each.directory for each in lower_states(checkpoint)], []
    for number in range(state_count(checkpoint)):
        own = one_state(checkpoint, number)
        if (name := own.settings.ansatz.name) in OWN_NETWORKS and name != asked.ansatz.name:
            raise InputError(
                f"states.below: {directory.path} has a script's network. Start the new run from that script, "
                "with the same network."
            )
        origin = origins[number] if number < len(origins) else str(directory.path)
        state = LowerState(
            origin, own.settings.ansatz, energies[number], array_group(own.arrays, "parameters")
        )
        states.append(FoundState(state, own))
    return states
