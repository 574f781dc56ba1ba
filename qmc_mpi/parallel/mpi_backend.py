"""One shard a rank, with mpi4jax's collectives inside jit."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import mpi4jax
import numpy as np

from qmc_mpi.errors import InputError
from qmc_mpi.parallel.backend import Backend, CompiledStep, Step
from qmc_mpi.parallel.collectives import Collectives
from qmc_mpi.parallel.hardware import Hardware
from qmc_mpi.parallel.mpi_library import choose_gpu_transport
from qmc_mpi.parallel.mpi_team import MPI, MpiTeam
from qmc_mpi.parallel.team import Team


class MpiBackend(Backend):
    name = "mpi"

    def __init__(self, team: Team, hardware: Hardware, cuda_aware: bool | None) -> None:
        if hardware.maker not in ("CPU", "CUDA"):
            raise InputError(f"mpi4jax does not support {hardware.maker} devices. Try run.backend=pmap.")
        if hardware.maker == "CUDA" and not mpi4jax.has_cuda_support():
            raise InputError(
                "mpi4jax was built without CUDA. Load a CUDA toolkit and run ci/setup again, "
                "or set run.backend=pmap."
            )
        super().__init__(team, hardware)
        # A lone process has no communicator yet.
        self._communicator = (team if isinstance(team, MpiTeam) else MpiTeam()).compiled
        if hardware.maker == "CUDA":
            is_direct = choose_gpu_transport(cuda_aware, cards_are_walled_off=hardware.seat.is_walled_off)
            _route_messages(is_direct=is_direct)
            self.gpu_transport = "CUDA-aware MPI" if is_direct else "MPI through the host"

    @property
    def identity(self) -> Hashable:
        # A compiled step keeps its own communicator, which serves any team of the same processes.
        members = self._communicator.group.Translate_ranks(group=MPI.COMM_WORLD.group)
        return super().identity, tuple(members), self.gpu_transport

    def writes_programs(self) -> bool:
        # The communicator's handle is compiled in, and MPICH gives a node's first rank another than the rest.
        # Open MPI's is an address, which no later job will have.
        is_address = MPI.get_vendor()[0] == "Open MPI"
        kind = self.team.node, None if is_address else self._communicator.handle
        return self.team.gather(kind).index(kind) == self.team.rank

    def collectives(self) -> Collectives:
        return Collectives(
            count=self.shards,
            index=self.team.rank,
            sum_buffer=partial(mpi4jax.allreduce, op=MPI.SUM, comm=self._communicator),
            gather_buffer=partial(mpi4jax.allgather, comm=self._communicator),
        )

    def compile(self, step: Step) -> CompiledStep:
        """The rank is an argument. As a constant it would give each rank a program of its own, and XLA may
        round two programs differently, which would part the replicas."""
        collectives, rank = self.collectives(), jax.device_put(np.int32(self.team.rank))
        jitted = jax.jit(
            lambda index, *arguments: step(replace(collectives, index=index), *arguments),
            compiler_options=self.compiler_options,
        )
        compiled: Any = partial(jitted, rank)
        compiled.trace = partial(jitted.trace, rank)
        return compiled


def _route_messages(*, is_direct: bool) -> None:
    """mpi4jax's public switch is a variable that it reads once, which would bind a process's later jobs."""
    from mpi4jax._src import decorators
    from mpi4jax._src.xla_bridge import mpi_xla_bridge_cuda

    decorators._cuda_mpi_setup_done = True
    mpi_xla_bridge_cuda.set_copy_to_host(not is_direct)
