"""The modulus and the phase of a sum of complex determinants, for arrays and jets."""

from typing import Any

import jax
import jax.numpy as jnp

from qmc_mpi.jets.determinants import log_determinant_derivatives, log_determinant_sum
from qmc_mpi.jets.elimination import complex_logarithms
from qmc_mpi.jets.functions import exp
from qmc_mpi.jets.jet import Jet, Sparsity, Value, value_of


def signed_determinant_sum(orbitals: Value) -> tuple[Any, Value]:
    """Of real orbitals or complex ones."""
    return (_complex_sum if jnp.iscomplexobj(value_of(orbitals)) else log_determinant_sum)(orbitals)


def _complex_sum(orbitals: Value) -> tuple[Any, Value]:
    """(electron, determinant, orbital) -> exp(iφ) and log|Σ_k det|. Of a jet, both are jets."""
    matrices = value_of(orbitals).swapaxes(0, 1)
    logs, *inverses = complex_logarithms(matrices, True) if isinstance(orbitals, Jet) else [_logs(matrices)]
    shift = jax.lax.stop_gradient(logs.real.max())
    terms = jnp.exp(logs - shift)
    value = shift + jnp.log(terms.sum())
    if not isinstance(orbitals, Jet):
        return jnp.exp(1j * value.imag), value.real
    gradients, laplacians = log_determinant_derivatives(orbitals.dense(), *inverses)
    weights = terms / terms.sum()
    gradient = weights @ gradients
    laplacian = weights @ (laplacians + (gradients**2).sum(1)) - gradient @ gradient
    whole = Jet(value, gradient, laplacian, Sparsity.DENSE, orbitals.n_electrons)
    return exp(whole.linear(jnp.imag) * 1j), whole.linear(jnp.real)


@jax.custom_jvp
def _logs(matrices: jax.Array) -> jax.Array:
    return complex_logarithms(matrices, False)[0]


@_logs.defjvp
def _logs_jvp(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> Any:
    logs, inverses = complex_logarithms(*primals, True)
    return logs, (inverses.mT * tangents[0]).sum((-2, -1))
