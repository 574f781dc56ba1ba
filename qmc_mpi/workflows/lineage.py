"""Tells a run's own checkpoints from those of another run that were put among them."""

import math
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from qmc_mpi.config.identity import ADJUSTABLE, EXECUTION, differences, first_few
from qmc_mpi.errors import InputError
from qmc_mpi.stages.saving import parameters_sha256
from qmc_mpi.storage.checkpoint import Checkpoint
from qmc_mpi.storage.checkpoint_folder import TRAINING_STAGES
from qmc_mpi.storage.results import results_of
from qmc_mpi.storage.run_directory import LOGGED_ENERGY, RunDirectory
from qmc_mpi.storage.states import first_trained
from qmc_mpi.storage.tables import read_rows_so_far

# A spreadsheet may have saved the table with fewer digits.
_ROUNDING = 1e-6


def check_own(directory: RunDirectory, checkpoints: Iterable[Checkpoint]) -> None:
    """Runs with one seed can differ in what a run may change on its way, so the settings do not settle it."""
    if (stored := directory.stored_settings()) is None:
        return
    log: dict[str, np.ndarray] = {}
    with suppress(InputError):
        log = read_rows_so_far(directory.table("train"))
    for checkpoint in checkpoints:
        if found := differences(checkpoint.settings, stored, ADJUSTABLE | {"evaluate.checkpoint"}):
            raise InputError(
                f"{checkpoint.path} is another run's ({first_few(found)}), or config.yaml was edited. Keep "
                "it out of this run's checkpoints, or put the original back."
            )
        if checkpoint.stage != "train":
            continue
        changed = differences(checkpoint.settings, stored, EXECUTION)
        if changed and checkpoint.step > _reached(directory, log):
            cause = f"this run has not reached its step, and {changed[0]}"
        elif not _fits_log(directory, checkpoint, log):
            cause = f"its step {checkpoint.step} is not the one in train.csv and the results"
        else:
            continue
        raise InputError(
            f"{checkpoint.path} is another run's ({cause}). Keep it out of this run's checkpoints; "
            "run.start_from begins a new run from it."
        )


def _reached(directory: RunDirectory, log: dict[str, np.ndarray]) -> float:
    """The table on disk is never behind a checkpoint, but it may be lost."""
    if log:
        return log["step"].max()
    steps = [step * (stage == "train") for stage, step in directory.saved.paths(TRAINING_STAGES).values()]
    return max(steps, default=math.inf)


def _fits_log(directory: RunDirectory, checkpoint: Checkpoint, log: dict[str, np.ndarray]) -> bool:
    """True also where nothing is left to compare it with."""

    def agrees(value: float, column: str, step: int) -> bool | None:
        rows = log[column][log["step"] == step] if column in log else np.zeros(0)
        is_known = len(rows) and np.isfinite(rows[-1])
        return math.isclose(value, rows[-1], rel_tol=_ROUNDING) if is_known else None

    energy = checkpoint.notes.get(LOGGED_ENERGY)
    if energy is not None and (verdict := agrees(energy, "energy", checkpoint.step)) is not None:
        return verdict
    # The first release noted no energy. The width of the next step's moves sums up all acceptances so far.
    if (
        agrees(first_trained(checkpoint).arrays["move_width"].item(), "move_width", checkpoint.step + 1)
        is False
    ):
        return False
    measured = results_of(directory, checkpoint.step, None)
    return not measured or bool(results_of(directory, checkpoint.step, parameters_sha256(checkpoint)))
