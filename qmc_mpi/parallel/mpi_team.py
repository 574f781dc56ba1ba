"""The team of an MPI job. Importing this module starts MPI."""

import time
from typing import Any, TypeVar

from mpi4py import MPI

from qmc_mpi.parallel.team import Team

T = TypeVar("T")


class MpiTeam(Team):
    def __init__(self) -> None:
        # Two communicators, so that a message from Python can never match one from compiled code.
        self._host = MPI.COMM_WORLD.Dup()
        self.compiled = MPI.COMM_WORLD.Dup()
        self.rank, self.size = self._host.Get_rank(), self._host.Get_size()
        node = self._host.Split_type(MPI.COMM_TYPE_SHARED)
        self.local_rank, self.local_size = node.Get_rank(), node.Get_size()
        node.Free()

    def broadcast(self, value: Any) -> Any:
        self._wait_idly()
        return self._host.bcast(value, root=0)

    def gather(self, value: T) -> list[T]:
        self._wait_idly()
        return self._host.allgather(value)

    def abort(self, status: int) -> None:
        # The launcher drops output that it has not yet passed on when the job is aborted.
        time.sleep(0.3)
        MPI.COMM_WORLD.Abort(status)

    def _wait_idly(self) -> None:
        # A blocking call spins, and would take a core from the leader's Hartree-Fock run.
        request = self._host.Ibarrier()
        while not request.Test():
            time.sleep(0.001)
