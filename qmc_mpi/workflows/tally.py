"""What a shard's usual step sends and multiplies, counted from its trace. Nothing is compiled or run."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxprs_in_params

from qmc_mpi.parallel.backend import Step
from qmc_mpi.parallel.collectives import Collectives
from qmc_mpi.sampling.walkers import Walkers
from qmc_mpi.steps.system import Inputs, State

# Begins the name of what stands for a collective call in the trace.
_MARK = "collective_"


class Message(NamedTuple):
    kind: str  # 'sum' or 'gather'
    size: int  # of one shard's buffer
    dtype: np.dtype

    @property
    def bytes(self) -> int:
        return self.size * self.dtype.itemsize


class Tally(NamedTuple):
    messages: list[Message]  # in order; none for a lone shard
    flops: int  # of the matrix products


def tally(step: Step, state: State, walkers: Walkers, inputs: Inputs, shards: int) -> Tally:
    """`walkers` are those of all shards. The shard count need not be this job's."""

    def send(kind: str, buffer: jax.Array) -> jax.Array:
        def call(own: jax.Array) -> jax.Array:
            return own if kind == "sum" else jnp.broadcast_to(own, (shards, own.size))

        call.__name__ = _MARK + kind
        return jax.jit(call)(buffer)

    collectives = Collectives(shards, 0, partial(send, "sum"), partial(send, "gather"))
    own = jax.tree.map(lambda array: array[: -(-len(array) // shards)], walkers)
    traced = jax.make_jaxpr(partial(step, collectives if shards > 1 else Collectives()))(state, own, inputs)
    messages = [
        Message(name.removeprefix(_MARK), equation.invars[0].aval.size, equation.invars[0].aval.dtype)
        for equation, turns in _equations(traced.jaxpr)
        if (name := str(equation.params.get("name"))).startswith(_MARK)
        for _ in range(turns)
    ]
    return Tally(messages, product_flops(traced.jaxpr))


def product_flops(jaxpr: Any) -> int:
    """Of the matmuls, written out or not. Solves and elementwise work are not counted."""
    total = 0
    for equation, turns in _equations(jaxpr):
        name, shapes = equation.primitive.name, [getattr(x.aval, "shape", ()) for x in equation.invars]
        if name == "dot_general":
            (summed, _), _ = equation.params["dimension_numbers"]
            total += 2 * turns * equation.outvars[0].aval.size * math.prod(shapes[0][axis] for axis in summed)
        elif name == "contracted" and len(shapes) > 1:
            total += 2 * turns * math.prod(np.broadcast_shapes(*shapes))
    return total


def _equations(jaxpr: Any, turns: int = 1) -> Iterator[tuple[Any, int]]:
    """With how often each runs. A loop of unknown length counts once.

    A choice counts as its first branch: the CPU's way, or the one that leaves out occasional work.
    """
    for equation in jaxpr.eqns:
        yield equation, turns
        name, inner = equation.primitive.name, [*jaxprs_in_params(equation.params)]
        for each in inner[:1] if name == "cond" else inner:
            yield from _equations(each, turns * equation.params["length"] if name == "scan" else turns)
