"""Smooth functions φ_k of a molecule's shape, made for a set of its geometries, and how far they hold.

Nuclei are (M, 3), in bohr and along a network's axes. The φ_k mix Gaussians that sit on the geometries.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from qmc_mpi.molecule.alignment import aligning_axes, to_network
from qmc_mpi.molecule.molecule import Molecule

# A parabola serves a short path. Each such change of log(1 + distance) gets one more term.
_FEWEST_TERMS, _CHANGE_PER_TERM = 3, 0.5
# Of the largest singular value. A set's direction with less is only the bend of a path.
_NOTABLE_DIRECTION = 0.3
# Of the largest eigenvalue. Below it a mixture is rounding, as when a geometry is given twice.
_LEAST_EIGENVALUE = 1e-6
# From each term to the next. The optimizer's damping then holds back most what few geometries decide.
_SHRINKING = 0.5
# How far a geometry may lie off the path: so many bohr, and between two points this share of their distance.
_MARGIN, _SHARE_OF_STEP = 0.05, 0.25


class Placed(NamedTuple):
    """A geometry among those of a network."""

    nearest: int
    axes: np.ndarray | None
    nuclei: np.ndarray
    distance: float  # from the nearest, bohr


def path_axes(geometries: Sequence[Molecule]) -> np.ndarray:
    """(geometry, 3, 3): each is turned onto the one before it."""
    found = [np.eye(3)]
    for before, after in pairwise(geometries):
        axes = aligning_axes(after, before.centred_coordinates @ found[-1], found[-1])
        found.append(np.eye(3) if axes is None else axes)
    return np.array(found)


def path_nuclei(geometries: Sequence[Molecule], axes: np.ndarray) -> np.ndarray:
    return np.array([each.centred_coordinates for each in geometries]) @ axes


def usual_terms(geometries: Sequence[Molecule]) -> int:
    shapes = _pair_vectors(path_nuclei(geometries, path_axes(geometries)))
    extent = np.linalg.norm(np.ptp(shapes, axis=0), axis=-1).max()
    values = np.linalg.svd((shapes - shapes.mean(0)).reshape(len(shapes), -1), compute_uv=False)
    more = int(extent / _CHANGE_PER_TERM) + int((values[1:] > _NOTABLE_DIRECTION * values[0]).sum())
    return min(_FEWEST_TERMS + more, len(geometries))


def fitted_terms(trained: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The mixing and the width of the smoothest `count` functions that are orthogonal over these nuclei.

    The first is 1. Wider Gaussians would be closer to polynomials, but cancel beyond float32's digits.
    """
    shapes, size = _pair_vectors(trained), len(trained)
    squares = ((shapes[:, None] - shapes) ** 2).sum((-1, -2))
    width = max(np.sqrt(squares.max()) * min(1, _FEWEST_TERMS / count), _MARGIN / 10)
    gaussians, centring = np.exp(-squares / (2 * width**2)), np.eye(size) - 1 / size
    values, vectors = (x[..., :-count:-1] for x in np.linalg.eigh(centring @ gaussians @ centring))
    vectors *= np.sign(np.arange(size) ** 0.5 @ vectors)
    weights = np.sqrt(size) * centring @ vectors / np.where(values > _LEAST_EIGENVALUE, values, np.inf)
    weights *= _SHRINKING ** np.arange(1, count)
    mixing = np.block([[np.zeros((size, 1)), weights], [np.ones(1), -gaussians.mean(0) @ weights]])
    return mixing, np.array([width])


def terms_at(nuclei: Any, trained: Any, mixing: Any, width: Any, xp: Any = np) -> Any:
    """(term,)."""
    squares = ((_pair_vectors(nuclei, xp) - _pair_vectors(trained, xp)) ** 2).sum((-1, -2))
    return xp.exp(-squares / (2 * width**2)) @ mixing[:-1] + mixing[-1]


def placed(molecule: Molecule, trained: np.ndarray) -> Placed:
    """Turned onto whichever of the `trained` nuclei it then lies closest to."""

    def onto(number: int) -> Placed:
        axes = aligning_axes(molecule, trained[number])
        nuclei = to_network(molecule.centred_coordinates, axes)
        return Placed(number, axes, nuclei, _length(nuclei - trained[number]))

    return min(map(onto, range(len(trained))), key=lambda each: each.distance)


def is_between(place: Placed, trained: np.ndarray) -> bool:
    """Whether it lies by the line from its nearest geometry to the one before or after."""
    start = trained[place.nearest]
    for other in trained[max(place.nearest - 1, 0) : place.nearest + 2]:
        step, offset = other - start, place.nuclei - start
        share = np.clip(np.vdot(step, offset) / max(np.vdot(step, step), np.finfo(float).tiny), 0, 0.5)
        if _length(offset - share * step) <= _MARGIN + 2 * share * _SHARE_OF_STEP * _length(step):
            return True
    return False


def _length(shifts: np.ndarray) -> float:
    """The farthest that a nucleus has moved, as seen from another."""
    return float(np.linalg.norm(shifts[:, None] - shifts, axis=-1).max())


def _pair_vectors(nuclei: Any, xp: Any = np) -> Any:
    """(..., pair, 3), shrunk to the length log(1 + r), since orbitals change fastest at short range."""
    first, second = np.triu_indices(nuclei.shape[-2], 1)
    vectors = nuclei[..., first, :] - nuclei[..., second, :]
    lengths = xp.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors * xp.log1p(lengths) / lengths
