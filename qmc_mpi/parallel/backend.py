"""What every backend provides, and the serial one."""

import hashlib
import os
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import jax
import numpy as np

from qmc_mpi.chunks import Tree
from qmc_mpi.parallel.collectives import Collectives
from qmc_mpi.parallel.hardware import Hardware
from qmc_mpi.parallel.team import Team

# (collectives, state, walkers, inputs) -> (state, walkers, report). Walkers are this shard's own;
# the state and the report are the same on all shards.
Step = Callable[[Collectives, Any, Any, Any], tuple[Any, Any, Any]]
CompiledStep = Callable[[Any, Any, Any], tuple[Any, Any, Any]]


class Backend:
    """One shard a process. With the identity for collectives, that is the serial backend."""

    name = "serial"
    gpu_transport: str | None = None  # how sums travel between cards, where there is a choice

    def __init__(self, team: Team, hardware: Hardware) -> None:
        self.team = team
        self.hardware = hardware
        self.shards = team.size

    @property
    def identity(self) -> Hashable:
        """Backends that share it can run each other's compiled steps."""
        hardware = self.hardware
        return self.name, self.shards, self.team.rank, hardware.devices, hardware.chunk_bytes

    @property
    def compiler_options(self) -> dict[str, Any]:
        return self.hardware.compiler_options

    @property
    def compiler_flags(self) -> list[str]:
        """All that XLA is told, by its variable or with a program."""
        own = (f"--{name}={value}" for name, value in self.compiler_options.items())
        return sorted([*os.environ.get("XLA_FLAGS", "").split(), *own])

    def writes_programs(self) -> bool:
        """Whether this process is its host's first of those that compile the same. All must call it."""
        return self.team.local_rank == 0

    def collectives(self) -> Collectives:
        return Collectives()

    def compile(self, step: Step) -> CompiledStep:
        return jax.jit(partial(step, self.collectives()), compiler_options=self.compiler_options)

    def replicate(self, tree: Tree) -> Tree:
        """Host arrays -> the same arrays on every shard."""
        return jax.device_put(tree)

    def distribute(self, walkers: Tree) -> Tree:
        """All walkers, on the host -> each shard's own."""
        return jax.device_put(jax.tree.map(lambda array: self._deal(array)[self.team.rank], walkers))

    def collect(self, walkers: Tree, total: int) -> Tree:
        """The inverse of `distribute`. Every process must call it."""
        shards = self.team.gather(jax.device_get(walkers))
        return jax.tree.map(lambda *arrays: np.concatenate(arrays)[:total], *shards)

    def copies(self, tree: Tree) -> list[Tree]:
        """Replicated arrays -> host arrays, as each of this process's shards holds them."""
        return [jax.device_get(tree)]

    def fingerprints(self, tree: Tree) -> list[str]:
        """A hash of each shard's copy of replicated arrays. Every process must call it."""
        own = [fingerprint(jax.tree.leaves(copy)) for copy in self.copies(tree)]
        return [found for process in self.team.gather(own) for found in process]

    def _deal(self, array: np.ndarray) -> np.ndarray:
        """(walker, ...) -> (shard, walker, ...). Copies of the last walker pad the end; steps mask them."""
        padding = np.repeat(array[-1:], -len(array) % self.shards, axis=0)
        return np.concatenate([array, padding]).reshape(self.shards, -1, *array.shape[1:])


def fingerprint(arrays: list[Any]) -> str:
    return hashlib.sha256(b"".join(np.asarray(array).tobytes() for array in arrays)).hexdigest()
