"""Overlaps of a run's states with other functions, on the host, from the walkers that a checkpoint has.

With a few hundred walkers for each state they are good to about 0.05, which tells one state from another.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from scipy.special import logsumexp

from qmc_mpi.ansatz.psi import Context
from qmc_mpi.ansatz.wavefunction import Wavefunction
from qmc_mpi.estimators.pooling import FIRST_TURNS, Values
from qmc_mpi.molecule.roots import Roots

MOST_WALKERS = 256
_AT_A_TIME = 32
Amplitudes = tuple[np.ndarray, np.ndarray]  # signs and log|ψ|, each (walker, state, function)


class Networks:
    """Evaluates them on the host, and compiles each only once. JAX must have float64 enabled."""

    def __init__(self) -> None:
        self._compiled: dict[Wavefunction, Callable[..., Any]] = {}

    def amplitudes(
        self, networks: Sequence[tuple[Wavefunction, Any]], context: Context, positions: np.ndarray
    ) -> Amplitudes:
        """Of each network with its parameters, at (walker, state, N, 3)."""
        flat, found = positions.reshape(-1, *positions.shape[2:]).astype(np.float64), []
        for network, given in networks:
            compiled = self._compiled.setdefault(network, jax.jit(partial(_in_batches, network.amplitude)))
            shapes = network.parameter_shapes
            parameters = {name: np.reshape(given[name], x).astype(np.float64) for name, x in shapes.items()}
            found.append(np.array(compiled(parameters, context, flat)))
        signs, logs = np.stack(found, -1).reshape(2, *positions.shape[:2], -1)
        return signs, logs


def overlaps_with_roots(
    networks: Sequence[tuple[Wavefunction, Any]], roots: Roots, context: Context, positions: np.ndarray
) -> np.ndarray:
    """(root, state), from the networks' own walkers (walker, state, N, 3)."""
    positions, n_up = positions[:MOST_WALKERS], networks[0][0].n_up
    return overlaps_with(
        Networks().amplitudes(networks, context, positions),
        root_amplitudes(roots, n_up, context.nuclei.positions, positions),
    )


def root_amplitudes(roots: Roots, n_up: int, nuclei: np.ndarray, positions: np.ndarray) -> Amplitudes:
    """Of the sums of determinants from which the states start."""
    flat = positions.reshape(-1, *positions.shape[2:]).astype(np.float64)
    orbitals = np.asarray(jax.jit(partial(_in_batches, roots.orbitals.values))(nuclei, flat))
    found = []
    for coefficients, picks in zip(roots.coefficients, roots.picks, strict=True):
        matrices = orbitals[..., picks].swapaxes(1, 2)  # (walker, determinant, electron, orbital)
        up, down = map(np.linalg.slogdet, (matrices[..., :n_up, :n_up], matrices[..., n_up:, n_up:]))
        found.append(logsumexp(up[1] + down[1], 1, coefficients * up[0] * down[0], return_sign=True))
    logs, signs = np.stack(found, -1).reshape(2, *positions.shape[:2], -1)
    return signs, logs


def overlaps_with(states: Amplitudes, others: Amplitudes) -> np.ndarray:
    """(other, state), normalised. The walkers of each state sample that state."""
    values = Values.of(*map(jax.numpy.asarray, states))
    log_norms = np.asarray(values.bridged(values.guessed_norms(), FIRST_TURNS))
    log_density = logsumexp(2 * np.asarray(values.logs) - log_norms, -1, keepdims=True)

    def unit_vectors(signs: np.ndarray, logs: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            logs = logs - log_density / 2
            logs = np.where(np.isfinite(logs), logs, -np.inf).reshape(-1, logs.shape[-1])
            return np.nan_to_num(signs.reshape(logs.shape) * np.exp(logs - logsumexp(2 * logs, 0) / 2))

    return unit_vectors(*others).T @ unit_vectors(*states)


def _in_batches(function: Callable[..., Any], *arguments: Any) -> Any:
    return jax.lax.map(partial(function, *arguments[:-1]), arguments[-1], batch_size=_AT_A_TIME)
