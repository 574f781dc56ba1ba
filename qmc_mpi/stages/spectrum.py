"""What a run of several states keeps besides their parameters and walkers. No step changes it."""

from typing import Any, NamedTuple, Self

import numpy as np

from qmc_mpi.molecule.gaussians import GaussianOrbitals
from qmc_mpi.molecule.roots import Roots
from qmc_mpi.storage.checkpoint import Checkpoint, array_group
from qmc_mpi.storage.states import LowerState, lower_states


class Spectrum(NamedTuple):
    """States are numbered from 0: the lower runs' first, and then those that are trained."""

    chosen: np.ndarray  # (state,): the root that each stands for
    roots: Roots | None  # along the network's axes; None if the network has no orbitals to start
    lower: tuple[LowerState, ...] = ()

    @property
    def n_states(self) -> int:
        return len(self.chosen)

    @property
    def trained_roots(self) -> np.ndarray:
        return self.chosen[len(self.lower) :]

    @property
    def excitations(self) -> np.ndarray:
        """(state,), hartree, as the start has them."""
        return self.roots.excitations[self.chosen] if self.roots else np.zeros(self.n_states)

    def arrays(self) -> dict[str, Any]:
        """For a checkpoint, with `notes`."""
        return {"chosen_roots": self.chosen, "roots": self.roots, "lower": [x.parameters for x in self.lower]}

    def notes(self) -> dict[str, Any]:
        return {"lower": [each.note() for each in self.lower]}

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> Self | None:
        if not checkpoint.settings.states.are_several:
            return None
        roots = None
        if own := array_group(checkpoint.arrays, "roots"):
            roots = Roots(
                GaussianOrbitals(**array_group(own, "orbitals")),
                own["coefficients"],
                own["picks"],
                own["excitations"],
                own["ionization"].item(),
                own["rivals"].item(),
            )
        return cls(checkpoint.arrays["chosen_roots"], roots, lower_states(checkpoint))
