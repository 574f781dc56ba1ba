"""jax.distributed, which joins the devices of several processes for pmap."""

import itertools
import json
import os
import socket
import sys
import threading
from typing import Any, TypeVar

import jax
from jax.extend.backend import register_backend_factory

from qmc_mpi.config.fields import duration_seconds
from qmc_mpi.config.run_settings import RunSettings
from qmc_mpi.errors import InputError
from qmc_mpi.parallel.addresses import Endpoint, free, own_host_towards, resolved
from qmc_mpi.parallel.jax_internals import coordinator_client, cpu_client_with_gloo
from qmc_mpi.parallel.plain_data import decode, encode
from qmc_mpi.parallel.team import Team
from qmc_mpi.parallel.watchdog import Mailbox

T = TypeVar("T")

_HEARTBEAT_SECONDS = 60
# Milliseconds. A wait may last as long as a Hartree-Fock run; the heartbeat is what notices a dead peer.
_LONGEST_WAIT = 7 * 86400 * 1000
# gRPC refuses larger messages.
_PIECE_BYTES = 2**21


def connect_ranks(team: Team, settings: RunSettings) -> None:
    """Rank 0 coordinates, and tells the others where. Every process must call this."""
    nodes = team.gather(team.node)
    # A node may know its own name as a loopback address, so a rank on another one looks it up.
    outsider = next((rank for rank, node in enumerate(nodes) if node != nodes[0]), 0)
    default = Endpoint(socket.gethostname() if outsider else "127.0.0.1", 0)
    named = team.broadcast(Endpoint.parse(settings.coordinator) if settings.coordinator else default)
    found = team.gather(team.everywhere(lambda: resolved(named) if team.rank == outsider else named))
    _connect(team.on_leader(lambda: free(found[outsider])), team.size, team.rank, settings)


class CoordinatedTeam(Team):
    """Processes started by hand, which talk through the coordinator's key-value store and need no MPI."""

    def __init__(self, settings: RunSettings) -> None:
        if settings.coordinator is None or settings.processes is None or settings.process_id is None:
            raise InputError(
                "with no launcher, run.coordinator needs run.processes and run.process_id. Add them."
            )
        self.rank, self.size = settings.process_id, settings.processes
        coordinator = Endpoint.parse(settings.coordinator)
        _connect(
            free(resolved(coordinator)) if self.is_leader else coordinator, self.size, self.rank, settings
        )
        # JAX has no public way to exchange data before its devices start, and pinning needs one.
        self._store = coordinator_client()
        self._exchanges = 0
        self.local_rank = self.gather(self.node)[: self.rank].count(self.node)

    def broadcast(self, value: Any) -> Any:
        return self.gather(value if self.is_leader else None)[0]

    def gather(self, value: T) -> list[T]:
        self._exchanges += 1
        folder = f"qmc_mpi/{self._exchanges}"
        data = encode(value)
        starts = range(0, len(data), _PIECE_BYTES)
        for index, start in enumerate(starts):
            self._store.key_value_set_bytes(
                f"{folder}/{self.rank}/{index}", data[start : start + _PIECE_BYTES]
            )
        self._store.key_value_set(f"{folder}/{self.rank}/pieces", str(len(starts)))
        values = [self._read(f"{folder}/{rank}") for rank in range(self.size)]
        self._store.wait_at_barrier(folder, _LONGEST_WAIT)
        self._store.key_value_delete(f"{folder}/{self.rank}")
        return values

    def abort(self, status: int) -> None:
        # An orderly exit would wait for the others. The watchdog tells them, or they miss the heartbeat.
        os._exit(status)

    def mailbox(self) -> Mailbox:
        return _StoreMailbox(self._store, self.rank)

    def _read(self, folder: str) -> Any:
        count = int(self._store.blocking_key_value_get(f"{folder}/pieces", _LONGEST_WAIT))
        pieces = [
            self._store.blocking_key_value_get_bytes(f"{folder}/{i}", _LONGEST_WAIT) for i in range(count)
        ]
        return decode(b"".join(pieces))


class _StoreMailbox:
    aborts_all = False

    def __init__(self, store: Any, rank: int) -> None:
        self._store, self._rank = store, rank
        self._numbers = itertools.count()

    def post(self, rank: int, message: Any) -> None:
        key = f"qmc_mpi/mail/{rank}/{self._rank}-{next(self._numbers):012d}"
        self._store.key_value_set(key, json.dumps([self._rank, message]))

    def collect(self) -> list[tuple[int, Any]]:
        found = sorted(self._store.key_value_dir_get(f"qmc_mpi/mail/{self._rank}"))
        for key, _ in found:
            self._store.key_value_delete(key)
        return [tuple(json.loads(text)) for _, text in found]

    def flush(self) -> None:
        """Posting has already waited for the store."""


def _connect(coordinator: Endpoint, processes: int, process_id: int, settings: RunSettings) -> None:
    """Process 0 is given a numeric host."""
    address = str(coordinator)
    # gRPC would send its traffic to the proxy, and stall.
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]
    # That service would take SIGTERM for itself.
    jax.config.update("jax_enable_preemption_service", False)

    seconds = duration_seconds(settings.connect_timeout)
    # JAX's own time limit ends in a crash that names no cause, so this one comes first.
    timer = threading.Timer(seconds, _give_up, (address, processes, process_id, settings.connect_timeout))
    timer.daemon = True
    timer.start()
    jax.distributed.initialize(
        address,
        processes,
        process_id,
        cluster_detection_method="deactivate",
        initialization_timeout=int(seconds) + 60,
        # Likewise, the watchdog comes before JAX's heartbeat.
        heartbeat_timeout_seconds=_HEARTBEAT_SECONDS + int(duration_seconds(settings.watchdog or "1s")),
        coordinator_bind_address=address,
    )
    timer.cancel()
    # Not earlier: a cloud may give the coordinator's node its name only once that has started.
    _bind_cpu_collectives(own_host_towards(resolved(coordinator)) if process_id else coordinator.host)


def _bind_cpu_collectives(host: str) -> None:
    """Gloo would listen at the address of the node's name, on whichever network that is.

    JAX has no setting for this. It starts Gloo beside GPUs too.
    """
    if jax.config.values["jax_cpu_collectives_implementation"] == "gloo":
        register_backend_factory("cpu", lambda: cpu_client_with_gloo(host), fail_quietly=False)


def _give_up(address: str, processes: int, process_id: int, limit: str) -> None:
    sys.stderr.write(
        f"qmc-mpi: error: process {process_id} timed out after {limit}: not all {processes} processes "
        f"reached the coordinator at {address}. Check that each was started, with its own run.process_id, "
        "and can reach that address, which is the only one that listens; or raise run.connect_timeout.\n"
    )
    sys.stderr.flush()
    os._exit(InputError.exit_status)
