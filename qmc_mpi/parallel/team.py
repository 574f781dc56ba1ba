"""The processes of one job, and how they agree on results and failures outside compiled code."""

import socket
import sys
import traceback
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from qmc_mpi.errors import InputError, QmcError
from qmc_mpi.parallel.launchers import Launch
from qmc_mpi.parallel.watchdog import Mailbox, Watchdog

T = TypeVar("T")


class Team:
    """A process on its own. A team of several overrides the first four methods."""

    rank = 0
    size = 1
    local_rank = 0  # among the processes on this node
    node: Hashable = socket.gethostname()  # equal for the processes of one node
    task: int | None = None  # an independent task's number, for which {task} stands
    is_part_of_launch = False  # other processes, which it cannot ask, may share its nodes
    watchdog: Watchdog | None = None  # inside `watched`

    def broadcast(self, value: Any) -> Any:
        """The leader's value."""
        return value

    def gather(self, value: T) -> list[T]:
        """Every process's value, in rank order, on every process."""
        return [value]

    def abort(self, status: int) -> None:
        """Ends the other processes."""

    def mailbox(self) -> Mailbox | None:
        """None if other threads cannot reach the other processes. The same answer on every process."""
        return None

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def on_leader(self, action: Callable[[], T]) -> T:
        """Runs `action` on the leader alone. Every process gets its result, or raises its InputError."""
        result, problem = self.broadcast(_attempt(action) if self.is_leader else None)
        _raise_everywhere(problem)
        return result

    def everywhere(self, action: Callable[[], T]) -> T:
        """Runs `action`, which makes no collective call, on every process. All raise the first InputError."""
        result, problem = _attempt(action)
        _raise_everywhere(next(filter(None, self.gather(problem)), None))
        return result

    @contextmanager
    def watched(self, limit: float | None) -> Iterator[None]:
        """Ends the job within `limit` seconds of a freeze. Every process must enter and leave this."""
        self.watchdog = Watchdog(self.rank, self.size, limit, self.mailbox(), self.abort)
        try:
            yield
        finally:
            self.watchdog.leave()
            self.watchdog = None

    @contextmanager
    def ending_together(self) -> Iterator[None]:
        """Aborts the job on a failure that the others do not share, since they would wait for ever."""
        try:
            yield
        except BaseException as error:
            if self.size == 1 or (isinstance(error, QmcError) and error.on_every_rank):
                raise
            status = error.exit_status if isinstance(error, QmcError) else 1
            try:
                if self.watchdog:
                    self.watchdog.fail(self._report(error), status)
                print(self._report(error), end="", file=sys.stderr, flush=True)
            finally:
                self.abort(status)
            raise

    def _report(self, error: BaseException) -> str:
        if isinstance(error, KeyboardInterrupt):
            return f"\nqmc-mpi: interrupted on rank {self.rank}.\n"
        if isinstance(error, QmcError):
            return f"\nqmc-mpi: error on rank {self.rank}: {error}\n"
        text = f"\nqmc-mpi: rank {self.rank} of {self.size} failed, so the whole job ends.\n"
        return text + "".join(traceback.format_exception(error))


class IndependentTask(Team):
    """One of several processes that a launcher started, each with a job of its own."""

    def __init__(self, launch: Launch) -> None:
        self.launch, self.task = launch, launch.rank
        self.local_rank = launch.local_rank or 0


def _attempt(action: Callable[[], Any]) -> tuple[Any, InputError | None]:
    try:
        return action(), None
    except InputError as error:
        return None, error


def _raise_everywhere(problem: InputError | None) -> None:
    if problem is not None:
        problem.on_every_rank = True
        raise problem
