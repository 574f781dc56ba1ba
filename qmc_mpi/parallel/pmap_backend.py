"""One shard a local device, in one process."""

from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from qmc_mpi.chunks import Tree
from qmc_mpi.parallel.backend import Backend, CompiledStep, Step, fingerprint
from qmc_mpi.parallel.collectives import Collectives
from qmc_mpi.parallel.hardware import Hardware
from qmc_mpi.parallel.team import Team

_AXIS = "shard"


class PmapBackend(Backend):
    name = "pmap"

    def __init__(self, team: Team, hardware: Hardware) -> None:
        super().__init__(team, hardware)
        self.shards = len(hardware.devices)
        self._mesh = Mesh(np.array(hardware.devices), (_AXIS,))

    def collectives(self) -> Collectives:
        return Collectives(
            count=self.shards,
            index=jax.lax.axis_index(_AXIS),
            sum_buffer=partial(jax.lax.psum, axis_name=_AXIS),
            gather_buffer=partial(jax.lax.all_gather, axis_name=_AXIS),
        )

    def compile(self, step: Step) -> CompiledStep:
        def on_shard(state: Any, walkers: Any, inputs: Any) -> tuple[Any, Any, Any]:
            return step(self.collectives(), state, walkers, inputs)

        axes = (None, 0, None)
        return jax.pmap(on_shard, _AXIS, in_axes=axes, out_axes=axes, devices=self.hardware.devices)

    def replicate(self, tree: Tree) -> Tree:
        return jax.device_put(tree, NamedSharding(self._mesh, PartitionSpec()))

    def distribute(self, walkers: Tree) -> Tree:
        return jax.device_put(
            jax.tree.map(self._deal, walkers), NamedSharding(self._mesh, PartitionSpec(_AXIS))
        )

    def collect(self, walkers: Tree, total: int) -> Tree:
        return jax.tree.map(lambda array: np.concatenate(np.asarray(array))[:total], walkers)

    def fingerprints(self, tree: Tree) -> list[str]:
        leaves = jax.tree.leaves(tree)
        return [fingerprint([leaf.addressable_shards[i].data for leaf in leaves]) for i in range(self.shards)]
