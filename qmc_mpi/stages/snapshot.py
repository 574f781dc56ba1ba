"""A run between two steps, on the host, whatever the shard count. Stages hand it to one another."""

from typing import Any, NamedTuple

import numpy as np

from qmc_mpi.ansatz.moves import Rooms
from qmc_mpi.estimators.pooling import Pool
from qmc_mpi.estimators.runaway import EnergyWatch
from qmc_mpi.molecule.hartree_fock import HartreeFock
from qmc_mpi.sampling.walkers import Walkers
from qmc_mpi.stages.spectrum import Spectrum
from qmc_mpi.steps.system import State

STAGE_NAMES = {
    "pretrain_burn_in": "pretraining's burn-in",
    "pretrain": "pretraining",
    "burn_in": "burn-in",
    "train": "training",
    "evaluate_burn_in": "evaluation's burn-in",
    "evaluate": "evaluation",
    "dmc": "DMC",
}


class Evaluation(NamedTuple):
    """Which evaluation is under way."""

    checkpoint: str  # the one that it measures, from the run directory
    train_steps: int
    parameters_sha256: str
    number: int  # among those of this training step, from 1; each has random numbers of its own
    is_extra: bool  # started by the evaluate command, with settings that config.yaml does not hold


class Snapshot(NamedTuple):
    state: State
    walkers: Walkers  # all of them
    hartree_fock: HartreeFock | None
    stage: str = "train"
    watch: EnergyWatch = EnergyWatch()
    # If walkers were added, the steps done of the burn-in that parts them from their originals.
    settling: int | None = None
    evaluation: Evaluation | None = None
    columns: dict[str, np.ndarray] | None = None  # the stage's series; rows past the state's step are blank
    density: np.ndarray | None = None  # counts on its grid, so far
    walker_sums: np.ndarray | None = None  # of the evaluation so far: see `walker_scatter`
    axes: np.ndarray | None = None  # of the walkers and the network, if not the input's: see `alignment`
    rooms: Rooms | None = None  # of the neighbour lists so far. Their sizes decide a step's rounding.
    # With several states. The walkers then have a second axis for them, and the density and sums a first.
    # With several geometries the walkers have one too, and `axes` and Hartree-Fock's coefficients a first.
    spectrum: Spectrum | None = None

    @property
    def first_trained(self) -> int:
        """The number of that state."""
        return len(self.spectrum.lower) if self.spectrum else 0

    @property
    def place(self) -> str:
        place = f"{STAGE_NAMES[self.stage]} step {int(self.state.step)}"
        return place + f", step {self.settling} of the added walkers' burn-in" if self.settling else place

    def for_next_stage(self, optimizer: Any = None, stage: str | None = None) -> "Snapshot":
        state = self.state.without_training()._replace(optimizer=optimizer, step=np.int32(0))
        if self.spectrum and stage in ("train", "evaluate"):
            state = state._replace(pool=Pool.blank(self.spectrum.n_states))
        # Walkers crowd most as they are first placed, which need not slow the training.
        rooms = None if self.stage == "burn_in" else self.rooms
        return self._replace(state=state, stage=stage or self.stage, rooms=rooms)

    def entering(self, stage: str, optimizer: Any = None) -> "Snapshot":
        """The start of `stage`, unless it is already under way."""
        return self if self.stage == stage else self.for_next_stage(optimizer, stage)
