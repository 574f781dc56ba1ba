"""The states of one optimizer for several networks, as one tree whose arrays have a leading axis for them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from qmc_mpi.ansatz.layers import Parameters
from qmc_mpi.chunks import Tree
from qmc_mpi.optimizers.interface import Optimizer
from qmc_mpi.parallel.collectives import Collectives


def stacked(trees: Iterable[Tree]) -> Tree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def unstacked(tree: Tree) -> list[Tree]:
    return [jax.tree.map(itemgetter(index), tree) for index in range(len(jax.tree.leaves(tree)[0]))]


@dataclass(frozen=True)
class Stacked:
    """What happens between steps. Within one, each network is updated by `each`."""

    each: Optimizer

    def init(self, parameters: Parameters) -> Any:
        return _for_each(self.each.init, parameters)

    def from_checkpoint(self, state: Any) -> Any:
        return _for_each(self.each.from_checkpoint, state)

    def for_checkpoint(self, state: Any) -> Any:
        return _for_each(self.each.for_checkpoint, state)

    def deal(self, collectives: Collectives, state: Any) -> Any:
        return jax.lax.map(partial(self.each.deal, collectives), state)

    def collect(self, collectives: Collectives, state: Any) -> Any:
        return jax.lax.map(partial(self.each.collect, collectives), state)


def _for_each(function: Callable[[Tree], Tree], tree: Tree) -> Tree:
    # A script's optimizer may have no state at all.
    return stacked(map(function, unstacked(tree))) if jax.tree.leaves(tree) else tree
