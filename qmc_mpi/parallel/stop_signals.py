"""SIGUSR1, SIGTERM and Ctrl-C, which ask a job to save and stop. Imports nothing slow."""

import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from qmc_mpi.parallel.launch import this_launch

_NAMES = {signal.SIGUSR1: "SIGUSR1", signal.SIGTERM: "SIGTERM", signal.SIGINT: "Ctrl-C"}
# One keystroke can arrive twice: from the terminal, and through a launcher.
_SAME_KEYSTROKE_SECONDS = 1.0

_received: list[str] = []
_listening = threading.Event()


def received() -> str | None:
    """The name of the first such signal that this process got."""
    return _received[0] if _received else None


@contextmanager
def listening(*, for_good: bool = False) -> Iterator[None]:
    """`for_good` ignores the signals afterwards, so that a late one cannot spoil the exit status."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = {number: signal.getsignal(number) for number in _NAMES}
    # Python's handlers wait for a compilation or an MPI call to end, but this wakes a thread at once.
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    earlier_wakeup = signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
    thread = threading.Thread(target=_acknowledge, args=(reader,), daemon=True)
    thread.start()
    _listening.set()
    reclaim()
    try:
        yield
    finally:
        _listening.clear()
        for number, handler in earlier.items():
            signal.signal(number, signal.SIG_IGN if for_good else handler or signal.SIG_DFL)
        signal.set_wakeup_fd(earlier_wakeup)
        writer.close()
        thread.join()
        _received.clear()


def reclaim() -> None:
    """Some MPI libraries install handlers of their own as they start."""
    if _listening.is_set():
        for number in _NAMES:
            signal.signal(number, lambda caught, _: _received.append(_NAMES[signal.Signals(caught)]))
            # Libraries that do not expect an interrupted system call then never see one.
            signal.siginterrupt(number, False)


def _acknowledge(reader: socket.socket) -> None:
    first_keystroke, has_spoken = None, False
    with reader:
        while byte := reader.recv(1):
            if byte[0] not in _NAMES:
                continue
            name = _NAMES[signal.Signals(byte[0])]
            _received.append(name)
            if byte[0] == signal.SIGINT:
                first_keystroke = first_keystroke or time.monotonic()
                if time.monotonic() - first_keystroke > _SAME_KEYSTROKE_SECONDS:
                    _tell("ended at once. The same command carries on from the last checkpoint.")
                    os._exit(1)
            if not has_spoken:
                impatience = " Another Ctrl-C ends the job at once." if byte[0] == signal.SIGINT else ""
                _tell(f"got {name}; the job will save and stop at its next step.{impatience}")
                has_spoken = True


def _tell(text: str) -> None:
    launch = this_launch()
    if launch is None or launch.rank == 0:
        with suppress(OSError):
            os.write(2, f"\nqmc-mpi: {text}\n".encode())
