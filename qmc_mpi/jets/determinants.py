"""The logarithm of a sum of determinants, for arrays and jets."""

from functools import reduce
from operator import add

import jax
import jax.numpy as jnp

from qmc_mpi.fusion import materialised, short_dot
from qmc_mpi.jets.elimination import slogdet, slogdet_and_inverse
from qmc_mpi.jets.jet import Jet, Sparsity, Value, value_of
from qmc_mpi.jets.neighbours import rows_of


def log_determinant_sum(orbitals: Value) -> tuple[jax.Array, Value]:
    """(electron, determinant, orbital) -> sign and log|Σ_k det|."""
    if orbitals.shape[-1] == 1:
        return _log_sum(orbitals)
    matrices = materialised(value_of(orbitals)).swapaxes(0, 1)
    signs, logs, *inverses = (slogdet_and_inverse if isinstance(orbitals, Jet) else slogdet)(matrices)
    # The result does not depend on this shift, which only prevents overflow.
    shift = jax.lax.stop_gradient(logs.max())
    terms = signs * jnp.exp(logs - shift)
    total = terms.sum()
    value = shift + jnp.log(jnp.abs(total))
    if not isinstance(orbitals, Jet):
        return jnp.sign(total), value

    if orbitals.sparsity is Sparsity.NEIGHBOURS:
        gradients, laplacians = _listed_derivatives(orbitals, *inverses)
    else:
        gradients, laplacians = log_determinant_derivatives(orbitals.dense(), *inverses)
    weights = terms / total
    gradient = weights @ gradients
    laplacian = weights @ (laplacians + (gradients**2).sum(1)) - gradient @ gradient
    return jnp.sign(total), Jet(value, gradient, laplacian, Sparsity.DENSE, orbitals.n_electrons)


def log_determinant_derivatives(orbitals: Jet, inverses: jax.Array) -> tuple[jax.Array, jax.Array]:
    """∇ log|det A| = tr(A⁻¹∇A), as (determinant, slot), and its Laplacian, as (determinant,)."""
    # k: determinant; c: slot; i, l: electrons; j: orbital. With the slots last, the traces vectorise.
    slopes = materialised(materialised(orbitals.gradient).transpose(2, 3, 1, 0))
    products = jnp.einsum("kjl,kjic->klic", inverses, slopes)
    gradients = reduce(add, (products[:, i, i] for i in range(len(inverses[0]))))
    first_order = (inverses * materialised(orbitals.laplacian).transpose(1, 2, 0)).sum((1, 2))
    second_order = materialised(short_dot(products, products.swapaxes(1, 2), -3))
    return materialised(gradients), first_order - second_order.sum((1, 2))


def _listed_derivatives(orbitals: Jet, inverses: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Likewise, if an electron moves only its own row and its partners'. Only their columns of A⁻¹ count."""
    assert orbitals.neighbours is not None
    # n: the moved electron; a, b: the members of its list.
    columns = materialised(inverses.transpose(2, 0, 1))
    slopes = materialised(orbitals.neighbours.by_moved_electron(orbitals.gradient))
    chosen = materialised(rows_of(columns, orbitals.neighbours.members))
    products = materialised(jnp.einsum("ncakj,nbkj->kncab", slopes, chosen))
    gradients = reduce(add, (products[..., a, a] for a in range(products.shape[-1])))
    first_order = (columns * materialised(orbitals.laplacian)).sum((0, 2))
    second_order = materialised(short_dot(products, materialised(products.mT), -2)).sum((1, 2, 3))
    return materialised(gradients.reshape(len(inverses), -1)), first_order - second_order


def _log_sum(orbitals: Value) -> tuple[jax.Array, Value]:
    """One electron: adding the orbitals directly stays finite where one of them is zero."""
    total = value_of(orbitals).sum()
    value = jnp.log(jnp.abs(total))
    if not isinstance(orbitals, Jet):
        return jnp.sign(total), value
    # Scaled first, since the square of a far electron's orbital underflows.
    relative = orbitals.dense().linear(lambda array: array.sum() / total)
    return jnp.sign(total), relative.chain(value, jnp.ones_like(value), -jnp.ones_like(value))
