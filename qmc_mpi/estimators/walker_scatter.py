"""The error of a mean energy, from how far the walkers' own means lie apart.

Blocking sees only what changes in time, so a walker that stays in one pocket shifts the mean unseen.
"""

import numpy as np

from qmc_mpi.estimators.reblocking import reblock
from qmc_mpi.estimators.trust import FEWEST_STEPS, Columns, Doubt

# Times the blocking error. The two agree within a few tenths while every walker roams.
_NOTABLE = 3
_ROUNDING = 1e-6  # hartree


def empty_sums(n_walkers: int) -> np.ndarray:
    """(2, walker): each walker's sum of local energies, and their count."""
    return np.zeros((2, n_walkers))


def add_energies(sums: np.ndarray, energies: np.ndarray) -> None:
    """One step's, (walker,), and not finite for those that were masked."""
    counted = np.isfinite(energies)
    sums += np.where(counted, energies, 0), counted


def scatter_error(sums: np.ndarray | None) -> float:
    """Hartree. It is 0 where there are no two walkers to compare."""
    if sums is None or (walkers := np.count_nonzero(sums[1])) < 2:
        return 0.0
    totals, counts = sums
    excess = totals - counts * totals.sum() / counts.sum()
    return float(np.sqrt(excess @ excess * walkers / (walkers - 1)) / counts.sum())


def energy_error(energies: np.ndarray, sums: np.ndarray | None) -> float:
    """Of the mean of the steps' energies: the larger of the two estimates."""
    return max(reblock(energies).error, scatter_error(sums))


def trapped_walkers(evaluation: Columns) -> list[Doubt]:
    scatter, blocking = scatter_error(evaluation.get("walkers/sums")), reblock(evaluation["energy"]).error
    if len(evaluation["energy"]) < FEWEST_STEPS or scatter <= max(_NOTABLE * blocking, _ROUNDING):
        return []
    text = (
        f"Some walkers keep energies of their own, which widens the error bar from {1e3 * blocking:.2f} to "
        f"{1e3 * scatter:.2f} mHa. Run 'qmc-mpi evaluate DIR sampler.jumps=4 sampler.exchanges=4'."
    )
    return [Doubt("stuck_walkers", text)]
