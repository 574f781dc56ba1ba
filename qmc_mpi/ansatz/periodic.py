"""What a network sees of distances in a cell, and the Bloch phases that its orbitals get there."""

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi import jets
from qmc_mpi.jets import Value
from qmc_mpi.jets.functions import spread
from qmc_mpi.molecule.cell import Cell
from qmc_mpi.molecule.lattice import Lattice

# It holds no array, and is compiled into every step.
jax.tree_util.register_static(Cell)


def shortest(lattice: Lattice, vectors: Value) -> Value:
    """Each vector's shortest image. It jumps at the cell's face, where nothing may depend on it."""
    return vectors - lattice.nearest_points(jax.lax.stop_gradient(jets.value_of(vectors)), jnp)


def smooth_vectors(lattice: Lattice, vectors: Value) -> Value:
    """(..., 3) -> (..., 6), periodic and smooth. Near a lattice point they are the vector and three zeros."""
    rows, values = lattice.reduced, jax.lax.stop_gradient(jets.value_of(vectors))
    dtype, inverse = values.dtype, np.linalg.inv(rows)
    # Wrapped first, or float32 would lose the short distance between an electron and an image.
    vectors = vectors - jnp.round(values @ inverse.astype(dtype)) @ rows.astype(dtype)
    halves = jets.stored(spread(vectors, np.pi * inverse))
    sines, cosines = (jets.stored(jets.elementwise(x, halves)) for x in (jnp.sin, jnp.cos))
    blocks = np.kron(np.eye(2), rows / np.pi)
    return jets.stored(spread(sines * cosines, blocks[:3]) + spread(sines * sines, blocks[3:]))


def pair_vectors(electrons: Value, cell: Cell | None) -> Value:
    """(N, N, 3), or in a cell their `smooth_vectors`."""
    vectors = jets.electron_electron(electrons)
    return smooth_vectors(cell.simulation, vectors) if cell else vectors


def fading(cell: Cell, distances: Value) -> Value:
    """From 1 with no slope, to 0 at the atoms' reach with three smooth derivatives."""
    return jets.elementwise(lambda r: jnp.maximum(1 - (r / cell.atomic_reach) ** 2, 0) ** 4, distances)


def plane_waves(electrons: Value, wavevectors: np.ndarray) -> tuple[Value, Value]:
    """Cosines and sines, each (N, wave)."""
    angles = jets.stored(spread(electrons, wavevectors.T))
    return jets.stored(jets.elementwise(jnp.cos, angles)), jets.stored(jets.elementwise(jnp.sin, angles))


def ones_like_rows(x: Value) -> Value:
    """(N, ..., 1), and a jet if x is one."""
    return jets.per_feature(lambda array: jnp.zeros_like(array[..., :1]), x) + 1


WAVES = "bloch/waves"  # each orbital's, as `Cell.wavevectors` takes them. No optimizer changes them.


def with_phases(cell: Cell, waves: jax.Array, electrons: Value, parts: Value) -> Value:
    """Periodic parts (N, 2 × determinant, N), the real ones first -> orbitals (N, determinant, N)."""
    dtype, count = jets.value_of(parts).dtype, parts.shape[1] // 2
    reciprocal = np.array(cell.simulation.reciprocal.vectors, dtype)
    # Rounded, since ψ is periodic only if they are whole, and a mean over the steps may not keep them so.
    wavevectors = (jnp.round(jax.lax.stop_gradient(waves)) + np.array(cell.twist, dtype)) @ reciprocal
    angles = jets.per_feature(lambda array: (array @ wavevectors.T)[:, None], electrons)
    cosines, sines = (jets.stored(jets.elementwise(x, angles)) for x in (jnp.cos, jnp.sin))
    parts = jets.stored(parts)
    real = jets.per_feature(lambda array: array[:, :count], parts)
    imaginary = jets.per_feature(lambda array: array[:, count:], parts)
    found = real * cosines - imaginary * sines
    return found if cell.is_real else found + (real * sines + imaginary * cosines) * 1j
