"""The devices that this process computes on."""

import os
import resource
import socket
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax

from qmc_mpi.config.run_settings import RunSettings
from qmc_mpi.errors import InputError
from qmc_mpi.parallel.compiler_flags import missed_cpu_options, tune_for_cpu
from qmc_mpi.parallel.host_memory import host_bytes
from qmc_mpi.parallel.jax_internals import devices_have_started
from qmc_mpi.parallel.placement import Seat
from qmc_mpi.parallel.team import Team

# Measured on FermiNet: chunks whose largest array is about this big, for each core, run fastest.
CORE_CHUNK_BYTES = 2**19
# A chunk holds some tens of arrays as big as its largest.
SHARE_OF_MEMORY = 1 / 64
# For estimates, which have no card to ask: one of 40 GB, of which JAX takes three quarters.
USUAL_CARD_CHUNK_BYTES = int(30e9 * SHARE_OF_MEMORY)
CARD_CONTEXT_BYTES = 500e6  # the driver's and its libraries'
# What one recent core makes of the operation count in steps/cost.py, in float32.
_CORE_FLOP_RATE = 40e9

_GPU_REMEDY = "Check nvidia-smi and install the extra cuda12 or cuda13, or set run.device=cpu."


@dataclass(frozen=True)
class Hardware:
    devices: tuple[Any, ...]  # JAX's
    seat: Seat

    @property
    def platform(self) -> str:
        return self.devices[0].platform

    @property
    def maker(self) -> str:
        """CPU, CUDA, ROCm, TPU, ...: JAX calls both CUDA and ROCm devices 'gpu'."""
        if self.platform != "gpu":
            return self.platform.upper()
        return "ROCm" if "rocm" in self.devices[0].client.platform_version.lower() else "CUDA"

    @property
    def cores(self) -> float:
        return len(self.seat.cores) / self.seat.core_sharers

    @property
    def description(self) -> str:
        kind = "cpu" if self.platform == "cpu" else f"{self.maker} {self.devices[0].device_kind}"
        return kind if len(self.devices) == 1 else f"{len(self.devices)} x {kind}"

    @property
    def warnings(self) -> list[str]:
        if self.platform == "cpu" and self.seat.cards:
            return [f"GPUs are listed, but JAX cannot use them: this is running on the CPU. {_GPU_REMEDY}"]
        if self.maker not in ("CPU", "CUDA"):
            return [
                f"qmc_mpi has never been tested on {self.maker} devices. Check it against run.device=cpu."
            ]
        return []

    @property
    def chunk_bytes(self) -> int:
        """How large the largest array of a chunk of walkers should be, on one device."""
        if self.platform == "cpu":
            return CORE_CHUNK_BYTES * max(1, int(self.cores) // len(self.devices))
        return int((self.devices[0].memory_stats() or {}).get("bytes_limit", 2**33) * SHARE_OF_MEMORY)

    def memory_bytes(self, ranks_on_host: int) -> float | None:
        """The most that one device could have. Other jobs may take some of a host's."""
        if self.platform != "cpu":
            return (self.devices[0].memory_stats() or {}).get("bytes_limit")
        return (total := host_bytes(ranks_on_host)) and total / len(self.devices)

    @property
    def flop_rate(self) -> float | None:
        """A rough rate for forecasts, or None where none has been measured."""
        return _CORE_FLOP_RATE * self.cores if self.platform == "cpu" else None

    @property
    def compiler_options(self) -> dict[str, Any]:
        return missed_cpu_options() if self.platform == "cpu" else {}

    @property
    def matmul_side(self) -> int:
        """Of a square matmul that is large enough to show the device's full rate."""
        return 1024 if self.platform == "cpu" else 4096

    def peak_bytes(self) -> tuple[int, int]:
        """So far: this process's resident memory, and the most in use on one device, or 0 on a CPU."""
        host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        # On Linux that figure starts from the size of the process that started this one.
        with suppress(OSError, IndexError):
            host = 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
        return host, max((device.memory_stats() or {}).get("peak_bytes_in_use", 0) for device in self.devices)


def claim_devices(settings: RunSettings, seat: Seat) -> tuple[Any, ...]:
    """Starts JAX's devices, and returns this process's."""
    if settings.local_devices and not devices_have_started():
        jax.config.update("jax_num_cpu_devices", settings.local_devices)
    if not seat.cards:
        tune_for_cpu()
    if settings.device == "cpu":
        jax.config.update("jax_platforms", "cpu")
    try:
        devices = jax.local_devices(backend="gpu" if settings.device == "gpu" else None)
    # JAX asserts that JAX_PLATFORMS leaves it some platform.
    except (RuntimeError, AssertionError) as error:
        if settings.device != "auto":
            reason = str(error).partition("\n")[0] or "no platform is available"
            raise InputError(f"JAX cannot start the device ({reason}). {_GPU_REMEDY}") from None
        # A CUDA plugin that fails to start takes the default platform down with it.
        return claim_devices(settings.model_copy(update={"device": "cpu"}), seat)
    if devices[0].platform == "gpu" and 0 < len(seat.cards) < len(devices):
        raise InputError(
            f"this process was pinned to {len(seat.cards)} GPU(s), but JAX sees {len(devices)}: CUDA had "
            "already been started, perhaps by MPI. Have the launcher or a wrapper script set "
            "CUDA_VISIBLE_DEVICES for each rank."
        )
    if (settings.local_devices or 0) > len(devices):
        raise InputError(
            f"run.local_devices is {settings.local_devices}, but JAX sees {len(devices)}. Lower it."
        )
    return tuple(devices[: settings.local_devices])


def rank_map(team: Team, hardware: Hardware | None, seat: Seat | None) -> list[dict[str, Any]]:
    """Where each rank runs, as far as that has been settled. Every process must call this."""
    return team.gather(
        {
            "rank": team.rank,
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "local_rank": team.local_rank,
            "cuda_visible_devices": os.environ.get("CUDA_VISIBLE_DEVICES", ""),
            "device": hardware.description if hardware else "none",
            "cores": len(seat.cores) if seat else 0,
            "core_ids": list(seat.cores) if seat else [],
            "ranks_on_card": seat.card_sharers if seat and seat.cards else 0,
        }
    )


def describe_rank(rank: dict[str, Any]) -> str:
    parts = [rank["device"], "1 core" if rank["cores"] == 1 else f"{rank['cores']} cores"]
    if rank["cuda_visible_devices"]:
        parts.append(f"CUDA_VISIBLE_DEVICES={rank['cuda_visible_devices']}")
    if rank["ranks_on_card"] > 1:
        parts.append(f"shared by {rank['ranks_on_card']} ranks")
    if "pid" in rank:
        parts.append(f"process {rank['pid']}")
    return f"rank {rank['rank']} on {rank['host']} (local rank {rank['local_rank']}): {', '.join(parts)}"
