"""result.json's DMC, as text."""

from collections.abc import Mapping
from typing import Any

HEADER = ["time step", "energy (Ha)", "acceptance", "effective time step", "weight spread", "oldest walker"]


def time_step_rows(dmc: Mapping[str, Any]) -> list[list[str]]:
    rows = [
        [
            f"{found['time_step']:g}",
            _energy(found),
            f"{found['acceptance']:.4f}",
            f"{found['effective_time_step']:.4g}",
            f"{found['weight_spread']:.2f}",
            str(found["max_age"]),
        ]
        for found in dmc["time_steps"]
    ]
    if dmc["extrapolated"]:
        rows.append(["0, extrapolated", _energy(dmc), "", "", "", ""])
    return rows


def dmc_lines(result: Mapping[str, Any]) -> list[str]:
    dmc = result["dmc"]
    lines = [
        f"Time step {row[0]}: {row[1]} Ha, " + ", ".join(map(" ".join, zip(HEADER[2:], row[2:], strict=True)))
        for row in time_step_rows(dmc)[: len(dmc["time_steps"])]
    ]
    how = "extrapolated to zero time step" if dmc["extrapolated"] else "with its time step's error"
    vmc = "" if result["energy"] is None else f"; VMC gave {_energy(result)} Ha"
    return [*lines, f"DMC energy: {_energy(dmc)} Ha, {how}{vmc}"]


def own_warnings(dmc: Mapping[str, Any]) -> tuple[str, ...]:
    """Without those that carry over from the trial function."""
    pairs = zip(dmc.get("warning_kinds", ()), dmc.get("warnings", ()), strict=False)
    return tuple(str(text) for kind, text in pairs if str(kind).startswith("dmc_"))


def _energy(found: Mapping[str, Any]) -> str:
    return f"{found['energy']:.6f} +/- {found['energy_error']:.6f}"
