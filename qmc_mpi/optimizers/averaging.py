"""The running mean of the parameters, which is what training hands on.

A step rests on few walkers, so the parameters jitter about their best values. One step that a rare walker
sends far can also raise ψ where no walker is, and the last steps of a training have no time to mend that.
"""

import jax
import jax.numpy as jnp

from qmc_mpi.chunks import Tree
from qmc_mpi.config.method_settings import OptimizerSettings

# The mean's memory is at most this share of the steps so far, so that it keeps up with the early descent.
_SHARE = 0.1


def averaged(mean: Tree, newest: Tree, steps_done: jax.Array, longest_memory: int) -> Tree:
    novelty = 1 / jnp.clip(_SHARE * steps_done.astype(jnp.float64), 1, longest_memory)
    return jax.tree.map(lambda old, new: new + (old - new) * (1 - novelty).astype(new.dtype), mean, newest)


def annealed(steps_done: jax.Array, settings: OptimizerSettings) -> jax.Array:
    """The share of a step that is taken. The jitter falls with it."""
    assert settings.anneal_steps
    return 1 / (
        1 + jnp.maximum(steps_done, settings.anneal_start).astype(jnp.float64) / settings.anneal_steps
    )
