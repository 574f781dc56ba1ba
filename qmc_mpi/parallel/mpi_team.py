"""The team of an MPI job."""

import time
from functools import cache
from typing import Any, TypeVar

from qmc_mpi.errors import InputError
from qmc_mpi.parallel.mpi_library import load_mpi
from qmc_mpi.parallel.team import Team
from qmc_mpi.parallel.watchdog import Mailbox

MPI = load_mpi()
T = TypeVar("T")


class MpiTeam(Team):
    def __init__(self, communicator: Any = None) -> None:
        """Of all ranks, or of a script's own communicator."""
        if not MPI.Is_initialized():
            # XLA makes its MPI calls from threads of its own.
            MPI.Init_thread(MPI.THREAD_MULTIPLE)
        given = MPI.COMM_WORLD if communicator is None else communicator
        self.world_size = MPI.COMM_WORLD.Get_size()
        self.is_part_of_launch = given.Get_size() < self.world_size
        # Separate communicators, so that a message can never match one from compiled code or another thread.
        self._host, self.compiled, self._mail = (given.Dup() for _ in range(3))
        self.rank, self.size = self._host.Get_rank(), self._host.Get_size()
        node = self._host.Split_type(MPI.COMM_TYPE_SHARED)
        self.local_rank, self.node = node.Get_rank(), node.bcast(self.rank, root=0)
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

    def mailbox(self) -> Mailbox | None:
        return _MpiMailbox(self._mail) if MPI.Query_thread() == MPI.THREAD_MULTIPLE else None

    def _wait_idly(self) -> None:
        # A blocking call spins, and would take a core from the leader's Hartree-Fock run.
        request = self._host.Ibarrier()
        while not request.Test():
            time.sleep(0.001)


def team_of(communicator: Any) -> MpiTeam:
    """The same team for every run on a communicator, since MPI has only so many of them."""
    if not isinstance(communicator, MPI.Intracomm) or not communicator:
        raise InputError(
            "communicator must be an mpi4py communicator that holds this rank. A rank that Split left out "
            "must not call run."
        )
    if communicator.Get_attr(_team_key()) is None:
        communicator.Set_attr(_team_key(), MpiTeam(communicator))
    return communicator.Get_attr(_team_key())


@cache
def _team_key() -> int:
    return MPI.Comm.Create_keyval()


class _MpiMailbox:
    aborts_all = True

    def __init__(self, communicator: Any) -> None:
        self._communicator = communicator
        self._sending: list[Any] = []

    def post(self, rank: int, message: Any) -> None:
        self._sending.append(self._communicator.isend(message, rank))

    def collect(self) -> list[tuple[int, Any]]:
        self._sending = [request for request in self._sending if not request.Test()]
        found, status = [], MPI.Status()
        # A probe that finds nothing may only have moved a message to where the next one finds it.
        while message := self._probe(status) or self._probe(status):
            found.append((status.Get_source(), message.recv()))
        return found

    def flush(self) -> None:
        MPI.Request.Waitall(self._sending)

    def _probe(self, status: Any) -> Any:
        return self._communicator.improbe(status=status)
