"""The first and last stages that networks share: features of each electron, and full orbital matrices."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi import jets
from qmc_mpi.ansatz.layers import Layers, Parameters, ones
from qmc_mpi.fusion import short_sum
from qmc_mpi.jets import Value

# 1/bohr; about the decay of H-, for an electron that Hartree-Fock binds weakly or not at all.
_SLOWEST_DECAY = 0.3
# Of the outermost electron's decay: the slowest that an envelope starts with. It binds for cations alone.
_SLACK = 0.7


def enveloped_orbitals(
    layers: Layers,
    features: Value,
    distances: Value,
    spins: dict[str, range],
    determinants: int,
    *,
    blocks: bool = False,
    vectors: Value | None = None,
) -> Value:
    """Features (N, width) and distances to the nuclei (N, M, 1) -> (N, determinant, N).

    With `blocks` each spin has only its own orbitals. With `vectors` (N, M, 3), envelopes are anisotropic.
    """
    n_electrons, n_nuclei, _ = distances.shape
    by_spin = []
    for spin, rows in spins.items():
        columns = determinants * (len(rows) if blocks else n_electrons)
        linear = layers.dense(f"orbitals_{spin}", [jets.of_electrons(features, rows)], columns, bias=False)
        amplitude = layers.parameter(f"envelope_{spin}/amplitude", (n_nuclei, columns), ones)
        if vectors is None:
            exponent = layers.parameter(f"envelope_{spin}/exponent", (n_nuclei, columns), ones)
            # The absolute value keeps the wavefunction normalisable wherever training takes the exponent.
            decays = jets.of_electrons(distances, rows) * -jnp.abs(exponent)
        else:
            stretch = layers.parameter(f"envelope_{spin}/exponent", (n_nuclei, columns, 3, 3), _identities)
            decays = -_stretched_lengths(stretch, jets.of_electrons(vectors, rows))
        terms = jets.exp(decays) * amplitude
        orbitals = linear * jets.stored(jets.per_feature(lambda array: short_sum(array, 1), terms))
        by_spin.append(
            jets.per_feature(partial(_in_block, rows, n_electrons), orbitals) if blocks else orbitals
        )
    matrices = jets.concatenate(by_spin, axis=0)
    return jets.per_feature(lambda array: array.reshape(n_electrons, determinants, n_electrons), matrices)


def _identities(_: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return np.broadcast_to(np.eye(3), shape)


def _stretched_lengths(stretch: jax.Array, vectors: Value) -> Value:
    """(M, column, 3, 3) and (n, M, 3) -> (n, M, column)."""
    stretched = jets.per_feature(lambda array: short_sum(stretch * array[:, :, None, None], -1), vectors)
    return jets.per_feature(lambda array: array[..., 0], jets.norm(stretched))


def _in_block(rows: range, n_electrons: int, orbitals: jax.Array) -> jax.Array:
    """(n, determinant × n) -> (n, determinant, N), with zeros for the other spin's orbitals."""
    by_determinant = orbitals.reshape(len(rows), -1, len(rows))
    return jnp.pad(by_determinant, [(0, 0), (0, 0), (rows.start, n_electrons - rows.stop)])


def fitted_envelopes(parameters: Parameters, ionisation_energy: float) -> Parameters:
    """Brings the exponents to √(2I), or a little below: the decay of the most loosely bound electron.

    A network can narrow an envelope, but its bounded features cannot lengthen a tail, and the few walkers
    that would teach the exponent to are the ones that clipping hides. An ion's orbitals are smaller and
    taller than pretraining can make a neutral atom's, so its envelopes shrink and keep their norm.
    """
    decay = max(math.sqrt(2 * max(ionisation_energy, 0)), _SLOWEST_DECAY)
    shrinking = max(_SLACK * decay, 1)

    def fitted(name: str, value: Any) -> Any:
        if name.startswith("envelope_") and name.endswith("/exponent"):
            return (value * shrinking).clip(max=decay)
        return (
            value * shrinking**1.5 if name.startswith("envelope_") and name.endswith("/amplitude") else value
        )

    return {name: fitted(name, value) for name, value in parameters.items()}


def electron_features(vectors: Value, distances: Value, spins: dict[str, range]) -> Value:
    """(N, 4M + 1): distances and vectors to the nuclei, shrunk to the length log(1 + r), then the spin ±1."""
    lengths = jets.elementwise(jnp.log1p, distances)
    by_nucleus = jets.concatenate([lengths, vectors * (lengths / distances)])
    flat = jets.per_feature(lambda array: array.reshape(len(array), -1), by_nucleus)
    return jets.append_constant(flat, spin_signs(spins)[:, None])


def spin_signs(spins: dict[str, range]) -> np.ndarray:
    return np.concatenate([np.full(len(rows), 1 if spin == "up" else -1) for spin, rows in spins.items()])
