"""The several states in one checkpoint: first the copies of lower runs' states, then its own.

Or its several geometries, which share one network.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from qmc_mpi.config.method_settings import AnsatzSettings
from qmc_mpi.config.settings import StatesSettings
from qmc_mpi.storage.checkpoint import Checkpoint, array_group


class LowerState(NamedTuple):
    """A finished run's state, which a new one has to stay orthogonal to."""

    directory: str
    ansatz: AnsatzSettings
    energy: float  # hartree
    parameters: dict[str, np.ndarray]

    def note(self) -> dict[str, Any]:
        return {"directory": self.directory, "ansatz": self.ansatz.model_dump(), "energy": self.energy}


def lower_states(checkpoint: Checkpoint) -> tuple[LowerState, ...]:
    arrays = array_group(checkpoint.arrays, "lower")
    return tuple(
        LowerState(
            x["directory"], AnsatzSettings(**x["ansatz"]), x["energy"], array_group(arrays, str(number))
        )
        for number, x in enumerate(checkpoint.notes.get("lower", ()))
    )


def state_count(checkpoint: Checkpoint) -> int:
    return checkpoint.arrays["move_width"].size


def one_state(checkpoint: Checkpoint, number: int) -> Checkpoint:
    """The wavefunction and the walkers of one state, as a run of it alone would hold them."""
    # DMC's checkpoints hold one state under the settings of all.
    if "chosen_roots" not in checkpoint.arrays:
        return checkpoint
    arrays, lower = checkpoint.arrays, lower_states(checkpoint)
    if number < len(lower):
        ansatz, parameters = lower[number].ansatz, lower[number].parameters
    else:
        ansatz = checkpoint.settings.ansatz
        parameters = {name: x[number - len(lower)] for name, x in array_group(arrays, "parameters").items()}
    own = {name: x for name, x in arrays.items() if name.startswith(("nuclei/", "axes", "step", "skipped_"))}
    own |= {f"parameters/{name}": array for name, array in parameters.items()}
    own |= {name: arrays[name][:, number] for name in ("walkers/positions", "walkers/ages")}
    own["move_width"] = arrays["move_width"][number : number + 1]
    # The marks of a script's network are those of the first trained state.
    dropped = ("lower", "evaluation", *["network_marks"] * (number != len(lower)))
    notes = {name: note for name, note in checkpoint.notes.items() if name not in dropped}
    settings = checkpoint.settings.model_copy(update={"ansatz": ansatz, "states": StatesSettings()})
    return replace(checkpoint, settings=settings, arrays=own, notes=notes)


def geometry_count(checkpoint: Checkpoint) -> int:
    nuclei = checkpoint.arrays.get("nuclei/positions", np.zeros(0))
    return len(nuclei) if nuclei.ndim == 3 else 1


def one_geometry(checkpoint: Checkpoint, number: int) -> Checkpoint:
    """The shared network, with the nuclei and the walkers of one of its geometries."""
    arrays = checkpoint.arrays
    own = {name: x for name, x in arrays.items() if name.startswith(("parameters/", "step", "skipped_"))}
    own |= {name: arrays[name][number] for name in ("nuclei/positions", "nuclei/charges", "axes")}
    own |= {name: arrays[name][:, number] for name in ("walkers/positions", "walkers/ages")}
    return replace(checkpoint, arrays=own | {"move_width": arrays["move_width"][number : number + 1]})


def first_trained(checkpoint: Checkpoint) -> Checkpoint:
    if geometry_count(checkpoint) > 1:
        return one_geometry(checkpoint, 0)
    return one_state(checkpoint, len(checkpoint.notes.get("lower", ())))
