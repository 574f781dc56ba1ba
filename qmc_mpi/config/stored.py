"""How a stored run keeps its settings when a default changes or a setting is added."""

from copy import deepcopy
from pathlib import Path
from typing import Any

from qmc_mpi.config.choices import chosen_name, idle_keys

RUN_HEADER = "# The resolved settings of the qmc-mpi run in this directory.\n"
SCAN_HEADER = "# The resolved settings of the qmc-mpi scan in this directory.\n"
RELAX_HEADER = "# The resolved settings of the qmc-mpi relaxation in this directory.\n"
PLAN_HEADER = "# The settings that a qmc-mpi campaign gives to the run in this directory.\n"
DMC_HEADER = "# The settings of the newest qmc-mpi dmc on this run.\n"

# Settings that runs of an earlier release lack, with the value that gives what those runs did.
ADDED: dict[str, Any] = {
    "sampler.jumps": 0,
    "optimizer.clip_floor": None,
    "optimizer.anneal_start": 0,
    "optimizer.input_period": 1,
    "train.average_steps": 1,
    "scan.reach": None,
    "dmc.scales": "fixed",
}
# What the defaults were before they changed.
FORMER_DEFAULTS: dict[str, Any] = {
    "ansatz.cusp": False,
    "ansatz.virtuals": 0,
    "ansatz.range": None,
    "sampler.exchanges": 0,
    "pretrain.method": "uhf",
    "train.spin_penalty": None,
    "dmc.time_step": [0.01],
    "dmc.steps": 10_000,
}


def is_stored(path: Path, text: str) -> bool:
    """Whether a job wrote this settings file. An editor may have dropped a run's first line."""
    is_a_runs = path.name == "config.yaml" and path.with_name("checkpoints").is_dir()
    return is_a_runs or text.startswith((RUN_HEADER, SCAN_HEADER, RELAX_HEADER, DMC_HEADER))


def completed(stored: dict[str, Any], *, is_dmcs: bool = False) -> dict[str, Any]:
    """Stored sections, with the settings that they lack. `is_dmcs` if DMC stored them, and not a run."""
    sections: dict[str, Any] = {"recipe": "production"} | deepcopy(stored)
    for dotted, value in (ADDED | FORMER_DEFAULTS).items():
        name, _, key = dotted.partition(".")
        section = sections.setdefault(name, {})
        is_idle = name in ("ansatz", "optimizer") and key in idle_keys(name, chosen_name(name, section))
        section.setdefault(key, None if is_idle else value)
    if not is_dmcs and "scales" not in stored.get("dmc", {}):
        sections["dmc"] = _as_asked(stored.get("dmc", {}))
    return sections


def _as_asked(dmc: dict[str, Any]) -> dict[str, Any]:
    """An earlier release's run stored DMC's defaults without using them, so they bind no walk."""
    return {key: value for key, value in dmc.items() if value != FORMER_DEFAULTS.get(f"dmc.{key}")}
