"""The logarithm of a sum of determinants, for arrays and jets."""

from functools import partial

import jax
import jax.numpy as jnp

from qmc_mpi.jets.jet import Jet, Sparsity, Value, short_sum, value_of


def log_determinant_sum(orbitals: Value) -> tuple[jax.Array, Value]:
    """(electron, determinant, orbital) -> sign and log|Σ_k det|."""
    matrices = value_of(orbitals).swapaxes(0, 1)
    if matrices.shape[-1] == 1:
        return _log_sum(orbitals)
    signs, logs = jnp.linalg.slogdet(matrices)
    # The result does not depend on this shift, which only prevents overflow.
    shift = jax.lax.stop_gradient(logs.max())
    terms = signs * jnp.exp(logs - shift)
    total = terms.sum()
    value = shift + jnp.log(jnp.abs(total))
    if not isinstance(orbitals, Jet):
        return jnp.sign(total), value

    gradients, laplacians = _log_determinant_derivatives(orbitals.dense(), _inverse(matrices))
    weights = terms / total
    gradient = weights @ gradients
    laplacian = weights @ (laplacians + (gradients**2).sum(1)) - gradient @ gradient
    return jnp.sign(total), Jet(value, gradient, laplacian, Sparsity.DENSE, orbitals.n_electrons)


def _log_determinant_derivatives(orbitals: Jet, inverses: jax.Array) -> tuple[jax.Array, jax.Array]:
    """∇ log|det A| = tr(A⁻¹∇A), as (determinant, slot), and its Laplacian, as (determinant,)."""
    # k: determinant; c: slot; i, l: electrons; j: orbital.
    products = jnp.einsum("cikj,kjl->kcil", orbitals.gradient, inverses)
    gradients = short_sum(jnp.diagonal(products, axis1=2, axis2=3), 2)
    first_order = (inverses * orbitals.laplacian.transpose(1, 2, 0)).sum((1, 2))
    return gradients, first_order - jnp.einsum("kcil,kcli->k", products, products)


def _inverse(matrices: jax.Array) -> jax.Array:
    """As `jnp.linalg.inv`, which spends most of its time in a loop over the pivots when N is small."""
    factors, pivots, _ = jax.lax.linalg.lu(matrices)
    rows = jnp.arange(matrices.shape[-1], dtype=pivots.dtype)
    destinations = rows
    for row, pivot in enumerate(jnp.unstack(pivots[..., None], axis=-2)):
        destinations = jnp.where(
            destinations == row, pivot, jnp.where(destinations == pivot, row, destinations)
        )
    permutation = (rows[:, None] == destinations[..., None, :]).astype(matrices.dtype)
    solve = partial(jax.lax.linalg.triangular_solve, factors, left_side=True)
    return solve(solve(permutation, lower=True, unit_diagonal=True), lower=False)


def _log_sum(orbitals: Value) -> tuple[jax.Array, Value]:
    """One electron: adding the orbitals directly stays finite where one of them is zero."""
    total = value_of(orbitals).sum()
    value = jnp.log(jnp.abs(total))
    if not isinstance(orbitals, Jet):
        return jnp.sign(total), value
    # Scaled first, since the square of a far electron's orbital underflows.
    relative = orbitals.dense().linear(lambda array: array.sum() / total)
    return jnp.sign(total), relative.chain(value, jnp.ones_like(value), -jnp.ones_like(value))
