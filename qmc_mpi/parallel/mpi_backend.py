"""One shard a rank, with mpi4jax's collectives inside jit. Importing this module starts MPI."""

from functools import partial

import mpi4jax
from mpi4py import MPI

from qmc_mpi.errors import InputError
from qmc_mpi.parallel.backend import Backend
from qmc_mpi.parallel.collectives import Collectives
from qmc_mpi.parallel.hardware import Hardware
from qmc_mpi.parallel.mpi_team import MpiTeam
from qmc_mpi.parallel.team import Team


class MpiBackend(Backend):
    name = "mpi"

    def __init__(self, team: Team, hardware: Hardware) -> None:
        if hardware.platform == "gpu" and not mpi4jax.has_cuda_support():
            raise InputError(
                "mpi4jax was built without CUDA. Load a CUDA toolkit, delete .venv and run ci/setup again, "
                "or set run.device=cpu."
            )
        super().__init__(team, hardware)
        # A lone process has started no MPI of its own yet.
        self._communicator = (team if isinstance(team, MpiTeam) else MpiTeam()).compiled

    def collectives(self) -> Collectives:
        return Collectives(
            count=self.shards,
            index=self.team.rank,
            sum_buffer=partial(mpi4jax.allreduce, op=MPI.SUM, comm=self._communicator),
            gather_buffer=partial(mpi4jax.allgather, comm=self._communicator),
        )
