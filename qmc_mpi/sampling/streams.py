"""Random numbers, from (seed, stream, step, global walker index) and never from the rank."""

from enum import IntEnum

import jax
import jax.numpy as jnp
import numpy as np


class Stream(IntEnum):
    """A stored run's trajectory depends on these numbers: add new ones, and change none."""

    PARAMETERS = 0
    PLACEMENT = 1
    PRETRAIN_BURN_IN = 2
    PRETRAIN = 3
    BURN_IN = 4
    TRAIN = 5
    EVALUATE_BURN_IN = 6
    EVALUATE = 7
    ADDED_WALKERS = 8
    DMC = 9
    SCRIPTS_SAMPLES = 10


class Side(IntEnum):
    """Further uses of a walker's key in one step. Change none of these either."""

    LEAPS = 2**32 - 1
    QUADRATURE = 2**32 - 2
    T_MOVES = 2**32 - 3
    BRANCHING = 2**32 - 4


def host_generator(seed: int, stream: Stream, index: int = 0) -> np.random.Generator:
    return np.random.default_rng([seed, stream, index])


def stream_key(seed: int, stream: Stream, repeat: int = 0) -> np.ndarray:
    """A Threefry key's two words. `repeat` tells a run's evaluations apart."""
    return np.random.SeedSequence([seed, stream, repeat]).generate_state(2, np.uint32)


def walker_keys(key: jax.Array, step: jax.Array, walker_ids: jax.Array) -> jax.Array:
    """One word counts steps and the other walkers.

    Threefry is a block cipher, so distinct keys give independent streams; hashing them first, as
    `fold_in` does, would only add to every step's compilation.
    """
    counters = jnp.stack(jnp.broadcast_arrays(step, walker_ids), -1).astype(jnp.uint32)
    return jax.random.wrap_key_data(key + counters, impl="threefry2x32")


def side_keys(keys: jax.Array, side: Side) -> jax.Array:
    return jax.vmap(lambda key: jax.random.fold_in(key, int(side)))(keys)


def group_key(key: jax.Array, group: jax.Array) -> jax.Array:
    """Each state's walkers count from a place of their own, which no step or walker of another reaches."""
    return key + group * np.array([0x9E3779B9, 0x7F4A7C15], np.uint32)
