"""How far KFAC goes along the natural gradient. Lengths are in the Fisher metric."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from qmc_mpi.ansatz.layers import DenseShape
from qmc_mpi.config.method_settings import OptimizerSettings
from qmc_mpi.fusion import materialised
from qmc_mpi.optimizers.preconditioner import Blocks

_LONG_BLOCK = 50_000


def shortened(
    layers: Sequence[DenseShape],
    natural: Blocks,
    gradient: Blocks,
    rate: jax.Array,
    settings: OptimizerSettings,
) -> tuple[Blocks, jax.Array]:
    """The direction, with each block at its pace and within its own constraint, and the rate for all."""
    shares: dict[str, jax.Array | float] = {layer.name: layer.pace for layer in layers if layer.pace != 1}
    if settings.layer_constraint:
        # The noisiest layer then holds back only itself.
        for name, block in natural.items():
            most = jnp.sqrt(settings.layer_constraint / jnp.abs(jnp.vdot(block, gradient[name]))) / rate
            shares[name] = materialised(jnp.minimum(shares.get(name, 1.0), most).astype(block.dtype))
    natural, gradient = (
        x | {name: x[name] * share for name, share in shares.items()} for x in (natural, gradient)
    )
    square_length = _inner_product(natural, gradient)
    return natural, jnp.minimum(rate, jnp.sqrt(settings.norm_constraint / jnp.abs(square_length)))


def _inner_product(left: Blocks, right: Blocks) -> jax.Array:
    """Float64. Short blocks are joined, to be compiled once; long ones are not worth the copy."""
    short = [name for name in sorted(left) if left[name].size < _LONG_BLOCK]
    rows = (
        materialised(jnp.concatenate([jnp.zeros(0), *(x[name].ravel() for name in short)]))
        for x in (left, right)
    )
    long = (jnp.vdot(left[name], right[name]).astype(jnp.float64) for name in sorted(left.keys() - short))
    return sum(long, jnp.vdot(*rows))
