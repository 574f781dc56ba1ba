"""The energy's ingredients: two ways to the gradient (3N,) and Laplacian of log|ψ|, and Coulomb's terms."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi import jets
from qmc_mpi.molecule import Nuclei

LogAbs = Callable[[jets.Value], jets.Value]
Terms = dict[str, jax.Array]  # potential energies in hartree, by name


def forward_laplacian(log_abs: LogAbs, electrons: jax.Array) -> tuple[jax.Array, jax.Array]:
    """One pass that carries value, gradient and Laplacian through the network."""
    jet = log_abs(jets.track(electrons))
    if not isinstance(jet, jets.Jet):
        raise TypeError("The forward Laplacian needs a wavefunction built from qmc_mpi.jets.")
    return jet.gradient, jet.laplacian


def loop_laplacian(
    log_abs: LogAbs,
    electrons: jax.Array,
    directions: jax.Array | None = None,
    drifts: jax.Array | None = None,
) -> tuple[jax.Array, jax.Array]:
    """The reference: one forward-mode derivative of the reverse-mode gradient for each coordinate.

    The last two arguments are those of `jets.track`.
    """
    if directions is not None and drifts is not None:
        # The Laplacian of y² is 6, so a path that bends by the drift adds the slope along it.
        def along(y: Any) -> jets.Value:
            return log_abs(
                electrons
                + jnp.einsum("cia,ic->ia", directions, y)
                + drifts * (y**2).sum(1, keepdims=True) / 6
            )

        return loop_laplacian(along, jnp.zeros_like(electrons))
    gradient, hessian_times = jax.linearize(
        jax.grad(lambda flat: log_abs(flat.reshape(electrons.shape))), electrons.ravel()
    )

    def add_diagonal(index: jax.Array, total: jax.Array) -> jax.Array:
        return total + hessian_times(jax.nn.one_hot(index, electrons.size, dtype=electrons.dtype))[index]

    return gradient, jax.lax.fori_loop(0, electrons.size, add_diagonal, jnp.zeros((), electrons.dtype))


LAPLACIANS = {"forward": forward_laplacian, "loop": loop_laplacian}


def coulomb(electrons: jax.Array, nuclei: Nuclei) -> Terms:
    """One walker's Coulomb energies, at positions (N, 3)."""
    distances = jnp.linalg.norm(jets.value_of(jets.electron_nucleus(electrons, nuclei.positions)), axis=-1)
    return {
        "electron_nucleus": -(nuclei.charges / distances).sum(),
        "electron_electron": _repulsion(electrons, jnp.ones(len(electrons), electrons.dtype)),
        "nucleus_nucleus": _repulsion(nuclei.positions, nuclei.charges),
    }


def _repulsion(positions: jax.Array, charges: jax.Array) -> jax.Array:
    # Pairs i < j alone: a particle's distance to itself has no derivative.
    i, j = np.triu_indices(len(positions), k=1)
    vectors = jets.value_of(jets.electron_electron(positions))[i, j]
    return (charges[i] * charges[j] / jnp.linalg.norm(vectors, axis=-1)).sum()
