"""The way to a minimum under noisy forces. Geometries and forces are flat, (3M,), in atomic units.

A cheap Hessian H turns each force into a guess at the minimum, R + H⁺F, and is never updated from the forces,
whose noise would pass for curvature. Far away, the next geometry is that guess. Once the force is no more
than noise, it is the mean of the guesses since then (Robbins and Monro, 1951).
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.stats import chi2

from qmc_mpi.molecule.internals import deformations, measured

# Hartree-Fock's frequencies are about a tenth too high.
_SOFTENING = 0.85
SOFTEST = 0.02  # Ha/bohr²; a softer motion is taken to be this stiff
_UNSTABLE = -0.005  # Ha/bohr²
_LONGEST_MOVE = 0.15  # bohr, of any atom
# Bohr. Within it the surface is a parabola, and one Hessian serves.
NEAR = 0.03
FEWEST_GUESSES = 4


class Visit(NamedTuple):
    geometry: np.ndarray
    forces: np.ndarray
    covariance: np.ndarray  # of the forces, from sampling alone
    hessian: np.ndarray


class _Guess(NamedTuple):
    geometry: np.ndarray
    step: np.ndarray  # that led to it
    covariance: np.ndarray


@dataclass
class Descent:
    tolerance: float  # bohr; a step of this length counts as none
    target: np.ndarray  # the geometry to visit next, which is also the best guess
    guesses: list[_Guess] = field(default_factory=list)  # of the last visits
    softest: float = np.inf  # the last Hessian's lowest eigenvalue
    is_near: bool = False  # the next visit's guess will enter the mean
    _covariance: np.ndarray = field(init=False)  # of the last guess
    _has_left_a_saddle: bool = False
    _stiffening: float = 1.0
    _last: tuple[np.ndarray, np.ndarray] | None = None  # the last step, and the forces that caused it

    def add(self, visit: Visit) -> None:
        basis = deformations(visit.geometry)
        values, vectors = np.linalg.eigh(basis.T @ visit.hessian @ basis)
        modes, self.softest = basis @ vectors, float(values[0])
        if self._last and not self.is_near:
            self._stiffen(visit, *self._last)
        inverse = modes / (self._stiffening * np.maximum(_SOFTENING * abs(values), SOFTEST)) @ modes.T
        step, covariance = inverse @ visit.forces, inverse @ visit.covariance @ inverse
        variances = _along(modes, covariance) + self.tolerance**2
        # Even at the minimum, a step undoes the noise that put the geometry here.
        inherited = _along(modes, self._covariance) / max(len(self.guesses), 1) if self._last else 0
        self._covariance = covariance
        if self.is_near and (_is_noise(step @ modes, variances, 0.95) or farthest(step) < NEAR):
            self.guesses.append(_Guess(visit.geometry + step, step, covariance))
            self.target = np.mean([guess.geometry for guess in self.guesses], 0)
            if len(self.guesses) >= FEWEST_GUESSES and self._is_creeping(modes):
                self.guesses, self.target = [], visit.geometry + step
            return
        # Each training leaves noise of its own in the forces. It shows in short steps that turn back.
        has_stalled = self._last is not None and farthest(step) < NEAR and step @ self._last[0] < 0
        # This visit was chosen for its small force, so the mean begins with the next.
        self.guesses, self.is_near = [], has_stalled or _is_noise(step @ modes, variances + inherited, 0.95)
        if self.is_near and self.is_on_saddle and not self._has_left_a_saddle:
            # Symmetry keeps the force along that mode at zero.
            step, self.is_near, self._has_left_a_saddle = modes[:, 0], False, True
        step = step / max(farthest(step) / _LONGEST_MOVE, 1)
        self.target, self._last = visit.geometry + step, (step, visit.forces)

    @property
    def is_on_saddle(self) -> bool:
        return self.softest < _UNSTABLE

    def errors(self, internals: list[tuple[int, ...]]) -> np.ndarray:
        """Of the target's bonds and angles: from sampling, or from the guesses' scatter if that is more."""
        slopes, count = self._slopes(internals), len(self.guesses)
        scatter = (np.array([guess.geometry for guess in self.guesses]) - self.target) @ slopes
        # One more degree of freedom is given up, since so few guesses often lie closer than they should.
        return np.sqrt(np.maximum(self._sampled(slopes), (scatter**2).sum(0) / max(count - 2, 1)) / count)

    def last_errors(self, internals: list[tuple[int, ...]]) -> np.ndarray:
        """Likewise of the last guess alone, from sampling."""
        return np.sqrt(_along(self._slopes(internals), self._covariance))

    def _slopes(self, internals: list[tuple[int, ...]]) -> np.ndarray:
        """(3M, internal). They are one-sided, since a straight angle falls either way."""
        nudges = 1e-6 * np.eye(len(self.target))
        return (
            np.array(
                [measured(internals, self.target + x) - measured(internals, self.target) for x in nudges]
            )
            / 1e-6
        )

    def _sampled(self, directions: np.ndarray) -> np.ndarray:
        return _along(directions, np.mean([guess.covariance for guess in self.guesses], 0))

    def _is_creeping(self, modes: np.ndarray) -> bool:
        """Whether the forces keep pushing one way, as they do where the Hessian is far too stiff."""
        steps = np.array([guess.step for guess in self.guesses]) @ modes
        # A step also holds the noise of the mean from which it starts.
        variances = 2 * np.maximum(self._sampled(modes), steps.var(0, ddof=1)) / len(steps)
        return not _is_noise(steps.mean(0), variances + (self.tolerance / 8) ** 2, 0.99)

    def _stiffen(self, visit: Visit, step: np.ndarray, forces: np.ndarray) -> None:
        """After a step that went nearly as far past the minimum as it began before it."""
        before, after, noise = forces @ step, visit.forces @ step, np.sqrt(step @ visit.covariance @ step)
        if farthest(step) > NEAR and -after > 0.7 * before > 3 * noise:
            self._stiffening *= 2


def _along(directions: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """The variance along each column."""
    return (directions * (covariance @ directions)).sum(0)


def _is_noise(values: np.ndarray, variances: np.ndarray, confidence: float) -> bool:
    """Mode by mode, since a few dozen blocks cannot give a large covariance's inverse."""
    return bool((values**2 / variances).sum() < chi2.ppf(confidence, len(values)))


def farthest(step: np.ndarray) -> float:
    return float(np.linalg.norm(step.reshape(-1, 3), axis=1).max())
