"""result.json's states, as text."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

# Of one hartree, and the wavelength of a photon that has one; CODATA 2018.
ELECTRONVOLTS, NANOMETRES = 27.211386245988, 45.563352529
HEADER = (
    "state",
    "energy (Ha)",
    "excitation (eV)",
    "wavelength (nm)",
    "oscillator strength",
    "S^2",
    "largest overlap",
)
# Error bars. A smaller gap is that of a degenerate ground level, which no light bridges.
_LEAST_GAP = 4

States = Sequence[Mapping[str, Any]]


def wavelength(state: Mapping[str, Any]) -> float | None:
    gap = state["excitation_energy"]
    return NANOMETRES / gap if gap > _LEAST_GAP * state["excitation_energy_error"] else None


def largest_overlap(states: States, rank: int) -> float:
    return max(abs(x) for other, x in enumerate(states[rank]["overlaps"]) if other != rank)


def state_rows(states: States) -> Iterator[list[str]]:
    for rank, each in enumerate(states):

        def told(key: str, decimals: int, unit: float = 1, each: Mapping[str, Any] = each) -> str:
            value, error = each[key], each[f"{key}_error"]
            return "" if value is None else f"{unit * value:z.{decimals}f} +/- {unit * error:.{decimals}f}"

        yield [
            str(rank),
            told("energy", 6),
            told("excitation_energy", 4, ELECTRONVOLTS) if rank else "",
            f"{length:.1f}" if (length := wavelength(each)) else "",
            told("oscillator_strength", 4) if rank else "",
            told("spin_squared", 3),
            f"{largest_overlap(states, rank):.3f}",
        ]
