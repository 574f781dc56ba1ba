"""Two ways to the gradient (3N,) and the Laplacian of log|ψ|."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from qmc_mpi import jets

LogAbs = Callable[[jets.Value], jets.Value]


def forward_laplacian(log_abs: LogAbs, electrons: jax.Array) -> tuple[jax.Array, jax.Array]:
    """One pass that carries value, gradient and Laplacian through the network."""
    jet = log_abs(jets.track(electrons))
    if not isinstance(jet, jets.Jet):
        raise TypeError("The forward Laplacian needs a wavefunction built from qmc_mpi.jets.")
    return jet.gradient, jet.laplacian


def loop_laplacian(log_abs: LogAbs, electrons: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The reference: one forward-mode derivative of the reverse-mode gradient for each coordinate."""
    gradient, hessian_times = jax.linearize(
        jax.grad(lambda flat: log_abs(flat.reshape(electrons.shape))), electrons.ravel()
    )

    def add_diagonal(index: jax.Array, total: jax.Array) -> jax.Array:
        return total + hessian_times(jax.nn.one_hot(index, electrons.size, dtype=electrons.dtype))[index]

    return gradient, jax.lax.fori_loop(0, electrons.size, add_diagonal, jnp.zeros((), electrons.dtype))


LAPLACIANS = {"forward": forward_laplacian, "loop": loop_laplacian}
