"""The devices that this process computes on."""

from dataclasses import dataclass
from typing import Any

# Measured on FermiNet: chunks whose largest array is about this big, for each core, run fastest.
_CACHE_BYTES = 2**20
# A chunk holds some tens of arrays as big as its largest.
_SHARE_OF_MEMORY = 1 / 64
# What one recent core makes of the operation count in stages/cost.py, in float32.
_CORE_FLOP_RATE = 40e9


@dataclass(frozen=True)
class Hardware:
    devices: tuple[Any, ...]  # JAX's
    cores: float  # a fraction where processes share one
    warnings: tuple[str, ...] = ()

    @property
    def platform(self) -> str:
        return self.devices[0].platform

    @property
    def description(self) -> str:
        if self.platform == "cpu":
            return f"CPU, {self.cores:.2g} core{'s' * (self.cores != 1)}"
        return f"{len(self.devices)} x {self.devices[0].device_kind}"

    @property
    def chunk_bytes(self) -> int:
        """How large the largest array of a chunk of walkers should be, on one device."""
        if self.platform == "cpu":
            return _CACHE_BYTES * max(1, int(self.cores) // len(self.devices))
        return int((self.devices[0].memory_stats() or {}).get("bytes_limit", 2**33) * _SHARE_OF_MEMORY)

    @property
    def flop_rate(self) -> float | None:
        """A rough rate for forecasts, or None where none has been measured."""
        return _CORE_FLOP_RATE * self.cores if self.platform == "cpu" else None
