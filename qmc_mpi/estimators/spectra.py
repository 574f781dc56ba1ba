"""From an evaluation of several states to their energies, overlaps and oscillator strengths."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from qmc_mpi.estimators.reblocking import reblock
from qmc_mpi.estimators.trust import SIGNIFICANT, Columns, Doubt
from qmc_mpi.estimators.verdict import CHEMICAL_ACCURACY
from qmc_mpi.molecule.roots import Roots, levels

LARGE_OVERLAP = 0.05
# Of a state's weight, within the states below it.
_COLLAPSED = 0.25
# Of a root's weight within the states, over the first root's, which shows what correlation alone takes.
_LEAST_HELD = 0.3
# The warnings that concern no state by itself.
_OF_A_SPECTRUM = (
    "collapse",
    "large_overlap",
    "above_ionization",
    "missing_state",
    "close_state",
    "unlike_networks",
)

Entry = Mapping[str, Any]  # of result.json's `states`


def with_transitions(states: Sequence[Entry], pool: Columns) -> list[dict[str, Any]]:
    """`states` are sorted, and have their `number`, `energy` and `energy_error`."""
    order = [each["number"] for each in states]
    # Each step's norms are a little off, so the means are normalised once more.
    sizes = np.sqrt(np.diag(pool["pool/overlaps"].mean(0)))
    overlaps = (pool["pool/overlaps"] / np.outer(sizes, sizes))[:, order][:, :, order]
    moments = (pool["pool/positions"] / np.outer(sizes, sizes)[..., None])[:, order][:, :, order]
    centres, ground, found = np.einsum("siix->ix", moments) / len(moments), states[0], []
    for rank, each in enumerate(states):
        gap = each["energy"] - ground["energy"]
        gap_error = float(np.hypot(each["energy_error"], ground["energy_error"])) if rank else 0.0
        # Measured from the two states' centre, so that a leftover overlap brings no dependence on the origin.
        dipoles = overlaps[:, 0, rank, None] * (centres[0] + centres[rank]) / 2 - moments[:, 0, rank]
        dipoles *= bool(rank)
        square, error = _squared_mean(dipoles)
        found.append(
            {
                **each,
                "excitation_energy": gap,
                "excitation_energy_error": gap_error,
                "oscillator_strength": 2 / 3 * gap * square,
                "oscillator_strength_error": 2 / 3 * float(np.hypot(gap * error, gap_error * square)),
                "transition_dipole": dipoles.mean(0).tolist(),
                "overlaps": overlaps[:, rank].mean(0).tolist(),
                "overlap_errors": [reblock(x).error * (k != rank) for k, x in enumerate(overlaps[:, rank].T)],
            }
        )
    return found


def _squared_mean(vectors: np.ndarray) -> tuple[float, float]:
    """Of (step, 3), with its error. The noise's own square is taken off, or a dark state would shine."""
    mean, variances = vectors.mean(0), np.array([reblock(x).error ** 2 for x in vectors.T])
    error = np.sqrt(reblock(2 * vectors @ mean).error ** 2 + 2 * variances @ variances)
    return max(float(mean @ mean - variances.sum()), 0.0), float(error)


def overlap_doubts(states: Sequence[Entry], penalty: float | None) -> Iterator[Doubt]:
    remedy = "Train for longer, or with more sampler.walkers."
    remedy = "Raise states.penalty above the excitation energy, or leave it out." if penalty else remedy
    for rank, each in enumerate(states[1:], 1):
        sizes, errors = np.abs(each["overlaps"][:rank]), np.array(each["overlap_errors"][:rank])
        nearest = int(sizes.argmax())
        # What the lower states take from this one's energy.
        shift = sum(x**2 * (each["energy"] - y["energy"]) for x, y in zip(sizes, states, strict=False))
        told = f"{sizes[nearest]:.3f} +/- {errors[nearest]:.3f}"
        if sizes @ sizes > _COLLAPSED:
            text = f"State {rank} has collapsed onto state {nearest}: their overlap is {told}, and the two"
            yield Doubt("collapse", f"{text} are not distinct states. {remedy}")
        elif (sizes[nearest] > LARGE_OVERLAP or shift > CHEMICAL_ACCURACY) and (
            sizes > SIGNIFICANT * errors
        ).any():
            text = (
                f"States {nearest} and {rank} overlap by {told}, which lowers the upper one's energy by about"
            )
            yield Doubt(
                "large_overlap", f"{text} {1e3 * shift:.1f} mHa and mixes their intensities. {remedy}"
            )


def ionization_doubts(states: Sequence[Entry], ionization: float) -> Iterator[Doubt]:
    if above := [rank for rank, each in enumerate(states) if rank and each["excitation_energy"] > ionization]:
        yield Doubt(
            "above_ionization",
            f"From state {above[0]} on, the excitation energy exceeds the estimated ionization energy, "
            f"{ionization:.3f} Ha. Such a state is an ion and a free electron, or a resonance, and training "
            "only moves that electron outwards. Lower states.count.",
        )


def missing_roots(roots: Roots, overlaps: np.ndarray) -> Iterator[Doubt]:
    """`overlaps` are (root, state). Any mixture of a level's roots stands for one of them."""
    numbers, count = levels(roots.excitations), overlaps.shape[1]
    least = _LEAST_HELD * min((overlaps[0] ** 2).sum(), 1)
    for level in np.unique(numbers[:count]):
        held = (np.linalg.svd(overlaps[numbers == level], compute_uv=False) ** 2 > least).sum()
        if (lacking := (numbers[:count] == level).sum() - held) > 0:
            yield Doubt(
                "missing_state",
                f"The start has {lacking} state(s) at {roots.excitations[numbers == level][0]:.3f} Ha above "
                "its lowest that the result lacks, so these may not be the lowest states. Compare with a "
                "fresh run that has a larger states.count.",
            )


def close_roots(roots: Roots, count: int) -> Iterator[Doubt]:
    """For a run that trains `count` states."""
    if roots.rivals:
        yield Doubt(
            "close_state",
            f"The start has {roots.rivals} further state(s) so close above the last one that they may lie "
            f"below it, or be of its level. states.count={count + roots.rivals} would include them.",
        )


def warnings_of_lowest(result: Mapping[str, Any]) -> list[Doubt]:
    """Those of a result that hold for the energy at its top level."""
    lowest, *others = [set(each["warning_kinds"]) for each in result.get("states", ())] or [set()]
    unrelated = set(_OF_A_SPECTRUM).union(*others) - lowest
    pairs = zip(result.get("warning_kinds", ()), result.get("warnings", ()), strict=False)
    return [Doubt(kind, text) for kind, text in pairs if kind not in unrelated]
