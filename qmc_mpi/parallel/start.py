"""Chooses the backend and claims its devices."""

import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import jax
import scipy.linalg  # noqa: F401 (loads the BLAS behind JAX's LAPACK calls, so that it can be limited)
from threadpoolctl import threadpool_limits

from qmc_mpi.config.settings import RunSettings
from qmc_mpi.errors import InputError
from qmc_mpi.parallel import placement
from qmc_mpi.parallel.backend import Backend
from qmc_mpi.parallel.hardware import Hardware
from qmc_mpi.parallel.launch import missing_mpi
from qmc_mpi.parallel.pmap_backend import PmapBackend
from qmc_mpi.parallel.team import Team


def start_backend(team: Team, settings: RunSettings) -> Backend:
    """Every process must call this, before anything else uses JAX's devices."""
    place, sharing = _share_cores(team)
    return team.everywhere(lambda: _start(team, settings, place, sharing))


@contextmanager
def numerics(settings: RunSettings) -> Iterator[None]:
    """JAX's modes for a whole job."""
    with ExitStack() as stack:
        # Every array states its dtype; this lets float64 statistics sit beside a float32 network.
        stack.enter_context(jax.enable_x64(True))
        # TF32, a GPU's default, has put energies 20 mHa too low.
        stack.enter_context(jax.default_matmul_precision("highest"))
        # LAPACK sees small matrices only; its threads would just fight XLA's.
        stack.enter_context(threadpool_limits(1, user_api="blas"))
        if settings.debug:
            stack.enter_context(jax.disable_jit())
            stack.enter_context(jax.debug_nans(True))
        yield


def _share_cores(team: Team) -> tuple[int, int]:
    """This process's place among those that may use the same cores, and their number."""
    own = (socket.gethostname(), placement.allowed_cores())
    ranks = [rank for rank, other in enumerate(team.gather(own)) if other == own]
    return ranks.index(team.rank), len(ranks)


def _start(team: Team, settings: RunSettings, place: int, sharing: int) -> Backend:
    name = _backend_name(team, settings)
    cores = placement.allowed_cores()
    placement.keep_to_cores(placement.share_of_cores(cores, place, sharing))
    cards = placement.visible_cards() if settings.device != "cpu" else []
    if name == "mpi" and cards:
        given = "CUDA_VISIBLE_DEVICES" in os.environ
        card = placement.choose_card(cards, team.local_rank, team.local_size, given=given)
        os.environ["CUDA_VISIBLE_DEVICES"] = card

    devices = _devices(settings)
    warnings = []
    if cards and devices[0].platform == "cpu":
        warnings.append(
            "This machine lists GPUs, but JAX cannot use them, so the run is on the CPU. "
            "Install the extra cuda12 or cuda13, or set run.device=cpu."
        )
    if name == "auto":
        name = "pmap" if len(devices) > 1 and not settings.debug else "serial"
    hardware = Hardware(
        tuple(devices if name == "pmap" else devices[:1]), len(cores) / sharing, tuple(warnings)
    )
    if name != "mpi":
        return (PmapBackend if name == "pmap" else Backend)(team, hardware)
    # Stages through the host unless the user vouches for CUDA-aware MPI; any other MPI would crash.
    os.environ.setdefault("MPI4JAX_USE_CUDA_MPI", "0")
    try:
        from qmc_mpi.parallel.mpi_backend import MpiBackend
    except (ImportError, RuntimeError) as error:
        raise missing_mpi(error) from None
    return MpiBackend(team, hardware)


def _backend_name(team: Team, settings: RunSettings) -> str:
    """`auto` stays undecided for a lone process until its devices are known."""
    name = "mpi" if settings.backend == "auto" and team.size > 1 else settings.backend
    if name != "mpi" and team.size > 1:
        raise InputError(
            f"run.backend={name} runs in one process, but {team.size} were started. "
            "Start it without the launcher, or set run.backend=mpi."
        )
    if name in ("serial", "mpi") and (settings.local_devices or 1) > 1:
        raise InputError(f"run.local_devices applies to pmap, not to the {name} backend. Leave it out.")
    return name


def _devices(settings: RunSettings) -> list[jax.Device]:
    if settings.device == "cpu":
        jax.config.update("jax_platforms", "cpu")
    if settings.local_devices:
        jax.config.update("jax_num_cpu_devices", settings.local_devices)
    try:
        devices = jax.local_devices(backend="gpu" if settings.device == "gpu" else None)
    except RuntimeError as error:
        raise InputError(
            f"JAX cannot start the device ({str(error).splitlines()[0]}). For a GPU, install the extra "
            "cuda12 or cuda13 and check nvidia-smi; otherwise set run.device=cpu."
        ) from None
    if (settings.local_devices or 0) > len(devices):
        raise InputError(
            f"run.local_devices is {settings.local_devices}, but JAX sees {len(devices)}. Lower it."
        )
    return devices[: settings.local_devices]
