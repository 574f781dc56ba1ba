"""Ends a job whose rank has failed or frozen, with one message.

Threads of their own exchange heartbeats between the leader and every other rank, so a rank that compiles
or runs Hartree-Fock still answers. A rank whose threads live while its step hangs is caught by a time
limit on the step.
"""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, NoReturn, Protocol

_TICK = 0.2  # seconds
_BEATS_A_LIMIT = 20
# Of the limit: the silence at which ranks 0 and 1 act, which leaves time to end the job within it.
# The other ranks act later, in case those two froze together.
_FIRST_SHARE, _LAST_SHARE = 0.75, 0.9
_SECONDS_FOR_THE_LEADER = 4.0
_CARRY_ON = "The same command carries on from the last checkpoint. If nothing was wrong, raise run.watchdog."


class Mailbox(Protocol):
    """Messages between two ranks, outside the order of collective calls."""

    aborts_all: bool  # whether the team's abort ends the other processes too

    def post(self, rank: int, message: Any) -> None:
        """Does not wait for the receiver."""

    def collect(self) -> list[tuple[int, Any]]:
        """(sender, message) of all that has arrived, each sender's in order."""

    def flush(self) -> None:
        """Waits until all that was posted is on its way."""


class Watchdog:
    def __init__(
        self, rank: int, size: int, limit: float | None, mailbox: Mailbox | None, abort: Callable[[int], None]
    ) -> None:
        """`limit` is in seconds; with None, failures are still passed on but no freeze is noticed."""
        self._rank, self._size, self._limit, self._mailbox, self._abort = rank, size, limit, mailbox, abort
        self._peers = (list(range(1, size)) if rank == 0 else [0]) if mailbox else []
        # Stands still while this process does, so that a job which is suspended as a whole lives on.
        self._clock = 0.0
        self._heard = dict.fromkeys(self._peers, 0.0)  # on that clock, of peers that have not left
        self._steps = {rank: 0}  # begun, by rank
        self._step_ends: tuple[float, float] | None = None  # on that clock, and the seconds allowed
        self._outbox: SimpleQueue[tuple[int, Any]] = SimpleQueue()
        self._leaving, self._left = threading.Event(), threading.Event()
        self._last_word = threading.Lock()
        self.record: Callable[[str], None] = lambda _: None  # also gets the message that ends the job
        self._postman = threading.Thread(target=self._exchange, daemon=True)
        self._postman.start()
        threading.Thread(target=self._judge, daemon=True).start()

    def begin_step(self, usual_seconds: float | None) -> None:
        """Allows the limit or twenty usual steps until the next call. None, as for compiling, allows any."""
        self._steps[self._rank] += 1
        self._step_ends = None
        if usual_seconds is not None and self._limit is not None:
            allowed = max(_FIRST_SHARE * self._limit, 20 * usual_seconds)
            self._step_ends = (self._clock + allowed, allowed)

    def end_steps(self) -> None:
        self._step_ends = None

    def fail(self, text: str, status: int) -> NoReturn:
        """Ends the job. The leader speaks, if it can, so that several failures give one message."""
        if self._rank != 0 and self._peers:
            self._outbox.put((0, ("failed", text, status)))
            time.sleep(_SECONDS_FOR_THE_LEADER)
        self._end(text, status)

    def leave(self) -> None:
        """Every process must call this. It waits for its peers, so that no message is left unread."""
        self._leaving.set()
        self._postman.join()
        self._left.set()

    def _exchange(self) -> None:
        if self._mailbox is None:
            return
        next_beat = 0.0
        # If the channel breaks, the peers' silence ends the job.
        with suppress(RuntimeError):
            while not self._leaving.wait(_TICK):
                if self._limit is not None and time.monotonic() >= next_beat:
                    next_beat = time.monotonic() + self._limit / _BEATS_A_LIMIT
                    for peer in self._peers:
                        self._mailbox.post(peer, ("beat", self._steps[self._rank]))
                while not self._outbox.empty():
                    self._mailbox.post(*self._outbox.get())
                self._read(self._mailbox)
            for peer in self._peers:
                self._mailbox.post(peer, ("left",))
            while self._heard:
                self._read(self._mailbox)
                time.sleep(_TICK / 20)
            self._mailbox.flush()

    def _read(self, mailbox: Mailbox) -> None:
        for sender, (kind, *content) in mailbox.collect():
            self._heard[sender] = self._clock
            if kind == "beat":
                self._steps[sender] = content[0]
            elif kind == "left":
                del self._heard[sender]
            elif kind == "stalled":
                self._end(self._stall(*content), 1)
            elif kind == "failed":
                self._end(*content)
            elif kind == "ended":
                os._exit(*content)

    def _judge(self) -> None:
        last = time.monotonic()
        while self._limit is not None and not self._left.wait(_TICK):
            now = time.monotonic()
            self._clock, last = self._clock + min(now - last, 5 * _TICK), now
            patience = self._limit * (_FIRST_SHARE if self._rank < 2 else _LAST_SHARE)
            for peer, heard in self._heard.copy().items():
                if self._clock - heard > patience:
                    self._end(self._silence(peer), 1)
            ends = self._step_ends
            if ends is not None and self._clock > ends[0]:
                self._act_on_stall(ends[1])

    def _act_on_stall(self, seconds: float) -> None:
        if self._rank == 0:
            self._end(self._stall(seconds), 1)
        # The leader has every rank's count. If it is the one that froze, its silence is noticed next.
        self._outbox.put((0, ("stalled", seconds)))
        self._step_ends = None

    def _silence(self, peer: int) -> str:
        return (
            f"\nqmc-mpi: error: rank {peer} of {self._size} has frozen or died: the watchdog has not heard "
            f"from it for {self._clock - self._heard[peer]:.0f} s, so the whole job ends. {_CARRY_ON}\n"
        )

    def _stall(self, seconds: float) -> str:
        heard, steps = self._heard.copy(), self._steps.copy()
        if heard and self._clock - min(heard.values()) > (self._limit or 0) / 2:
            return self._silence(min(heard, key=heard.__getitem__))
        slowest = min(steps, key=steps.__getitem__)
        cause = "a device, the disk or the network hangs"
        if steps[slowest] < max(steps.values()):
            cause = f"rank {slowest} of {self._size} has not begun it"
        return (
            f"\nqmc-mpi: error: a step has taken over {seconds:.0f} s, far longer than those before: "
            f"{cause}. The watchdog ends the whole job. {_CARRY_ON}\n"
        )

    def _end(self, text: str, status: int) -> NoReturn:
        self._last_word.acquire()  # never released: a second failure waits here for the exit
        with suppress(OSError):
            os.write(2, text.encode(errors="backslashreplace"))
        # Either can be what hangs.
        _attempt_briefly(lambda: self.record(text.strip()))
        _attempt_briefly(lambda: self._dismiss_peers(status))
        self._abort(status)
        os._exit(status)

    def _dismiss_peers(self, status: int) -> None:
        if self._rank == 0 and self._mailbox and not self._mailbox.aborts_all:
            for peer in self._peers:
                self._mailbox.post(peer, ("ended", status))
            time.sleep(4 * _TICK)


def _attempt_briefly(action: Callable[[], None]) -> None:
    def attempt() -> None:
        with suppress(Exception):
            action()

    thread = threading.Thread(target=attempt, daemon=True)
    thread.start()
    thread.join(1.0)
