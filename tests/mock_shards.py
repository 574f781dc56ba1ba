"""Many shards in one process, by vmap: for the arithmetic of code that real ranks test on fewer shards."""

from functools import partial

import jax
import numpy as np

from qmc_mpi.parallel.collectives import Collectives


def on_shards(function, shards):
    """`function(collectives, common, *by_walker)`, jitted. Masks pad with False. All shards must agree."""

    def on_one(*arguments):
        calls = (partial(call, axis_name="shard") for call in (jax.lax.psum, jax.lax.all_gather))
        return function(Collectives(shards, jax.lax.axis_index("shard"), *calls), *arguments)

    compiled = jax.jit(jax.vmap(lambda common, own: on_one(common, *own), (None, 0), axis_name="shard"))

    def dealt(array):
        padding = np.repeat(array[-1:], -len(array) % shards, 0) * (array.dtype != bool)
        return np.concatenate([array, padding]).reshape(shards, -1, *array.shape[1:])

    def agreed(by_shard):
        np.testing.assert_array_equal(by_shard, np.broadcast_to(by_shard[0], by_shard.shape))
        return by_shard[0]

    def call(common, *by_walker):
        return jax.tree.map(agreed, jax.device_get(compiled(common, [*map(dealt, by_walker)])))

    return call
