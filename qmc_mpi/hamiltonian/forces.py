"""One walker's share of the energy's derivative by the nuclei, with a space warp (Umrigar, 1989).

Electrons are carried along with the nuclei near them. D is the derivative of that joint motion, and

    dE/dR = ⟨D E_L + 2 (E_L - E) D log(|ψ| √J)⟩        J: the warp's Jacobian
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from qmc_mpi import jets
from qmc_mpi.ansatz.psi import Psi
from qmc_mpi.molecule import Nuclei

# The fading begins where |∇ log|ψ|| is this many times its usual size.
_NODE_FACTOR = 10


class Slopes(NamedTuple):
    energy: jax.Array  # (M, 3): D E_L
    log_weight: jax.Array  # (M, 3): D log(|ψ| √J)
    fading: jax.Array  # 1, except close to a node


def warped_slope(
    function: Callable[[Psi, jax.Array], jax.Array], psi: Psi, electrons: jax.Array
) -> jax.Array:
    """D of a scalar function, (M, 3)."""
    by_nuclei, by_electrons = _gradients(function, psi, electrons)
    return by_nuclei + _warp(psi.context.nuclei, electrons)[0].T @ by_electrons


def local_slopes(energy: Callable[[Psi, jax.Array], jax.Array], psi: Psi, electrons: jax.Array) -> Slopes:
    nuclei = psi.context.nuclei
    by_nuclei, gradient = _gradients(Psi.log_abs, psi, electrons)
    shares, divergence = _warp(nuclei, electrons)
    return Slopes(
        warped_slope(energy, psi, electrons),
        by_nuclei + shares.T @ gradient + divergence / 2,
        _fading(nuclei, gradient),
    )


def _gradients(
    function: Callable[[Psi, jax.Array], jax.Array], psi: Psi, electrons: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """By the nuclei's positions, and by the electrons'."""
    gradients = jax.grad(lambda nuclei, moved: function(psi.at(nuclei), moved), (0, 1))
    by_nuclei, by_electrons = gradients(psi.context.nuclei, electrons)
    return by_nuclei.positions, by_electrons


def _warp(nuclei: Nuclei, electrons: jax.Array) -> tuple[jax.Array, jax.Array]:
    """How much each electron follows each nucleus, ω ∝ r⁻⁴ as (N, M); and Σ_i ∇_i ω_iI, as (M, 3)."""
    vectors = jets.value_of(jets.electron_nucleus(electrons, nuclei.positions))
    squares = (vectors**2).sum(-1)
    shares = jax.nn.softmax(-2 * jnp.log(squares))
    pulls = -4 * (shares / squares)[..., None] * vectors
    return shares, (pulls - shares[..., None] * pulls.sum(1, keepdims=True)).sum(0)


def _fading(nuclei: Nuclei, gradient: jax.Array) -> jax.Array:
    """Pathak and Wagner's (2020). At d from a node both terms grow as 1/d², with infinite variance.

    This factor vanishes as d² there, and averages to 1, so that the bias is of third order in its reach.
    """
    # Two core electrons an atom, with a slope of Z each, and about 1 for every other.
    usual = 2 * (nuclei.charges**2).sum() + len(gradient)
    y2 = jnp.minimum(_NODE_FACTOR**2 * usual / (gradient**2).sum(), 1)
    return y2 * (9 + y2 * (7 * y2 - 15))
