"""The reasons not to trust an evaluated energy."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from qmc_mpi.estimators.reblocking import Estimate, reblock, trend

Columns = Mapping[str, np.ndarray]

FEWEST_STEPS = 100
FEWEST_BLOCKS = 8
SIGNIFICANT = 4  # error bars
# Hartree. Any long training falls by many error bars over its second half; only this much matters.
NOTABLE_FALL = 1e-3
# Error bars. With one electron Hartree-Fock is all but exact, and half of all sound runs lie above it.
_SURELY_ABOVE = 3
_LARGEST_GAIN = 0.01  # as a share of the energy

# The kinds that concern one evaluation's samples, not the wavefunction.
SAMPLING_DOUBTS = frozenset({"too_short", "drift", "masked_samples", "stuck_walkers"})


class Doubt(NamedTuple):
    kind: str
    text: str


UNCONVERGED_START = Doubt(
    "hartree_fock_unconverged",
    "Hartree-Fock did not converge to a stable solution, so pretraining may start from a poor state. "
    "Check the geometry and the multiplicity, or try another pretrain.method or pretrain.basis.",
)


def doubts(
    evaluation: Columns, training: Columns | None, hf_energy: float | None, moves: int = 10
) -> list[Doubt]:
    """`evaluation` and `training` are the columns of the two CSV logs; None if the second is lost."""
    estimate = reblock(evaluation["energy"])
    found = [*_about_sampling(evaluation, estimate, moves), *_about_training(training, estimate)]
    if hf_energy is not None and estimate.mean - hf_energy > _SURELY_ABOVE * estimate.error:
        gap = _millihartree(estimate.mean - hf_energy, estimate.error)
        text = f"The energy is {gap} above Hartree-Fock, which a trained network beats."
        found.append(Doubt("above_hartree_fock", text))
    return found


def drift(series: np.ndarray) -> tuple[float, float] | None:
    """Its rise and that rise's error, if it is beyond a noise that enough blocks have measured."""
    rise, error = trend(series)
    noise = reblock(series - rise * np.arange(len(series)) / len(series))
    is_noise_known = noise.settled and noise.blocks >= FEWEST_BLOCKS and len(series) >= 2 * FEWEST_BLOCKS
    return (rise, error) if is_noise_known and abs(rise) > SIGNIFICANT * error else None


def stuck_walkers(evaluation: Columns, max_age: int | None) -> list[Doubt]:
    """An evaluation replaces no walker, since that would bias it."""
    if max_age is None or (oldest := int(evaluation["max_age"].max())) <= max_age:
        return []
    text = (
        f"A walker was stuck for {oldest} moves, so the error bar may be too small. "
        "Run 'qmc-mpi evaluate DIR' again, and compare."
    )
    return [Doubt("stuck_walkers", text)]


def _about_sampling(evaluation: Columns, estimate: Estimate, moves: int) -> Iterator[Doubt]:
    steps = len(evaluation["energy"])
    if steps < FEWEST_STEPS or not estimate.settled or estimate.blocks < FEWEST_BLOCKS:
        yield Doubt(
            "too_short",
            f"The evaluation is too short ({steps} steps) for a reliable error bar. "
            f"Run 'qmc-mpi evaluate DIR evaluate.steps={max(4 * steps, 5 * FEWEST_STEPS)}'.",
        )
    if found := drift(evaluation["energy"]):
        yield Doubt(
            "drift",
            f"The energy drifts by {_millihartree(*found)} during the evaluation, so the walkers are "
            f"not in equilibrium. Run 'qmc-mpi evaluate DIR sampler.moves={4 * moves}'.",
        )
    if masked := int(evaluation["masked"].sum()):
        yield Doubt(
            "masked_samples",
            f"{masked} of {masked + int(evaluation['samples'].sum())} samples were not finite and were "
            "masked, which can bias the energy. Run 'qmc-mpi evaluate DIR run.precision=float64'.",
        )


def _about_training(training: Columns | None, estimate: Estimate) -> Iterator[Doubt]:
    if training is None:
        yield Doubt(
            "training_unchecked", "train.csv is missing or incomplete, so convergence was not checked."
        )
        return
    finite = np.isfinite(training["energy"])
    energies, clipped = training["energy"][finite], training["clipped_energy"][finite]
    if len(energies) < FEWEST_STEPS:
        yield Doubt(
            "still_falling",
            f"Training was too short ({len(energies)} steps) to converge: the energy is probably still "
            "falling.",
        )
    else:
        # Clipping biases the level but not the trend, and takes out most of the noise.
        half = clipped[len(clipped) // 2 :]
        rise, error = trend(half)
        for fall, noise in ((-rise, error), _uneven_fall(half)):
            if fall > max(SIGNIFICANT * noise, NOTABLE_FALL):
                yield Doubt(
                    "still_falling",
                    f"The training energy was still falling, by {_millihartree(fall, noise)} over the second "
                    "half of training.",
                )
                break
    if len(energies) >= 2 * FEWEST_BLOCKS:
        end = reblock(energies[-min(max(len(energies) // 10, 50), len(energies) // 2) :])
        gap, error = estimate.mean - end.mean, math.hypot(estimate.error, end.error)
        # The mean of the parameters lacks their jitter, so a somewhat lower energy is as it should be.
        if gap > SIGNIFICANT * error or -gap > max(SIGNIFICANT * error, _LARGEST_GAIN * abs(end.mean)):
            yield Doubt(
                "disagrees_with_training",
                f"The energy disagrees with the end of training by {_millihartree(gap, error)}: training had "
                "not settled, or the walkers lag behind it.",
            )


def _uneven_fall(series: np.ndarray) -> tuple[float, float]:
    """How far the last tenth lies below the highest third before it, and that fall's error. Needs n ≥ 50.

    A straight line takes plateaus, drops and spikes for noise, and hides the fall in its own error bar.
    Medians pass over them: the noise is that within a typical tenth.
    """
    points = np.array([block.mean() for block in np.array_split(series, 50)])
    highest = max(np.median(third) for third in points[:45].reshape(3, -1))
    scatter = np.median(points.reshape(10, -1).std(1, ddof=1))
    # The median of n points has a variance of π/2n.
    return float(highest - np.median(points[45:])), float(scatter * math.sqrt(math.pi / 2 * (1 / 15 + 1 / 5)))


def _millihartree(value: float, error: float) -> str:
    return f"{1e3 * value:.2f} +/- {1e3 * error:.2f} mHa"
