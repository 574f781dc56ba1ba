"""Chooses the backend and claims its devices."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import jax
import scipy.linalg  # noqa: F401 (loads the BLAS behind JAX's LAPACK calls, so that it can be limited)
from threadpoolctl import threadpool_limits

from qmc_mpi.config.run_settings import RunSettings
from qmc_mpi.errors import InputError
from qmc_mpi.parallel.backend import Backend
from qmc_mpi.parallel.distributed import connect_ranks
from qmc_mpi.parallel.hardware import Hardware, claim_devices
from qmc_mpi.parallel.jax_internals import devices_have_started
from qmc_mpi.parallel.launch import backend_name, missing_mpi, this_launch
from qmc_mpi.parallel.pinning import cards_given, pin
from qmc_mpi.parallel.placement import Seat
from qmc_mpi.parallel.pmap_backend import PmapBackend
from qmc_mpi.parallel.team import Team


def start_backend(team: Team, settings: RunSettings) -> Backend:
    """Every process must call this, or its three parts, before anything else uses JAX's devices."""
    return build_backend(team, settings, start_devices(team, settings, take_seat(team, settings)))


@cache
def _started_by_the_script() -> bool:
    """Asked before a process's first job and then cached, since that job starts JAX for those that follow."""
    return devices_have_started()


def check_script_left_jax_alone(team: Team, settings: RunSettings) -> None:
    """Once JAX has started, a process can no longer be given its own cores and card."""
    is_placed = (
        this_launch() is not None or team.size > 1 or settings.local_devices or settings.device == "cpu"
    )
    if _started_by_the_script() and is_placed:
        raise InputError(
            "the script started JAX before main could choose this process's devices. Make JAX arrays and "
            "random keys inside its functions, and use NumPy for constants at the top; or call "
            "qmc_mpi.start() first."
        )


def check_can_be_placed(team: Team, settings: RunSettings) -> None:
    """For a script that may have used JAX already. On a CPU or one card, that only costs it speed."""
    if not devices_have_started():
        return
    launch, devices = this_launch(), jax.local_devices()
    has_neighbours = team.size > 1 or (launch is not None and launch.size != 1)
    cards = cards_given(launch) if settings.device != "cpu" else 0
    faults = {
        f"on {cards} cards, before this rank was given its own": (
            _started_by_the_script() and has_neighbours and cards > 1
        ),
        f"with {len(devices)} device(s), fewer than run.local_devices": (settings.local_devices or 0)
        > len(devices),
        "on a GPU, and run.device is cpu": settings.device == "cpu" and devices[0].platform != "cpu",
        "before pmap could join the ranks": (
            settings.backend == "pmap" and team.size > 1 and not jax.distributed.is_initialized()
        ),
    }
    for fault in filter(faults.get, faults):
        raise InputError(
            f"JAX was started {fault}. Call qmc_mpi.start(settings) first, before any JAX array, random key "
            "or wavefunction is made."
        )


def take_seat(team: Team, settings: RunSettings) -> Seat:
    _started_by_the_script()
    name = team.everywhere(lambda: _backend_name(team, settings))
    return pin(
        team, settings, this_launch(), most_cards=1 if name in ("serial", "mpi") else settings.local_devices
    )


def start_devices(team: Team, settings: RunSettings, seat: Seat) -> Hardware:
    name = _backend_name(team, settings)
    if name == "pmap" and team.size > 1 and not jax.distributed.is_initialized():
        connect_ranks(team, settings)
    devices = team.everywhere(lambda: claim_devices(settings, seat))
    hardware = Hardware(devices[:1] if name in ("serial", "mpi") or settings.debug else devices, seat)
    kinds = team.gather(f"{len(hardware.devices)} x {hardware.maker}")
    team.everywhere(lambda: _check_alike(kinds))
    return hardware


def build_backend(team: Team, settings: RunSettings, hardware: Hardware) -> Backend:
    name = _backend_name(team, settings)
    if name == "mpi":
        return team.everywhere(lambda: _mpi_backend(team, settings, hardware))
    return (PmapBackend if name == "pmap" or len(hardware.devices) > 1 else Backend)(team, hardware)


@contextmanager
def numerics(settings: RunSettings) -> Iterator[None]:
    """JAX's modes for a whole job."""
    with ExitStack() as stack:
        # Every array states its dtype; this lets float64 statistics sit beside a float32 network.
        stack.enter_context(jax.enable_x64(True))
        # TF32, a GPU's default, has put energies 20 mHa too low.
        stack.enter_context(jax.default_matmul_precision(settings.matmul_precision))
        # LAPACK sees small matrices only; its threads would just fight XLA's.
        stack.enter_context(threadpool_limits(1, user_api="blas"))
        if settings.debug:
            stack.enter_context(jax.disable_jit())
            stack.enter_context(jax.debug_nans(True))
        yield


def _backend_name(team: Team, settings: RunSettings) -> str:
    if settings.backend == "serial" and team.size > 1:
        raise InputError("run.backend is serial on some ranks only. Give every rank the same settings.")
    return backend_name(settings, team.size)


def _check_alike(kinds: list[str]) -> None:
    for rank, kind in enumerate(kinds):
        if kind != kinds[0]:
            raise InputError(
                f"rank 0 has {kinds[0]} and rank {rank} has {kind}, but all ranks need the same devices. "
                "Ask for the same GPUs on every node; 'qmc-mpi doctor' shows what each rank sees."
            )


def _mpi_backend(team: Team, settings: RunSettings, hardware: Hardware) -> Backend:
    try:
        from qmc_mpi.parallel.mpi_backend import MpiBackend
    # mpi4jax raises RuntimeError if it was built against another MPI than the one that is loaded.
    except (ImportError, RuntimeError) as error:
        raise missing_mpi(error) from None
    return MpiBackend(team, hardware, settings.cuda_aware_mpi)
