"""Which settings make a run the run that it is."""

import os
from typing import Any

from qmc_mpi.config.method_settings import OptimizerSettings
from qmc_mpi.config.settings import DmcSettings, RelaxSettings, ScanSettings, Settings
from qmc_mpi.molecule.nwchem import without_fitted_terms

# Where and how long one command runs. A later command on the same directory starts from their defaults.
LAUNCH = frozenset(
    f"run.{name}"
    for name in (
        "backend",
        "device",
        "local_devices",
        "share_gpus",
        "cuda_aware_mpi",
        "debug",
        "compilation_cache",
        "coordinator",
        "processes",
        "process_id",
        "connect_timeout",
        "walltime",
        "watchdog",
    )
)
# How a run is carried out. None of them changes its answer beyond rounding.
EXECUTION = (
    LAUNCH
    | {
        f"run.{name}"
        for name in ("laplacian", "chunk_size", "checkpoint_every", "keep_last", "keep_every", "keep_steps")
    }
    | {"run.tensorboard", "reference.method"}
)
# What decides an evaluation's samples. One that is under way cannot go on with other values.
SAMPLING = frozenset(
    {
        "potential.quadrature",
        "evaluate.walkers",
        "evaluate.observables",
        "evaluate.density_spacing",
        "evaluate.density_margin",
        "evaluate.neighbours",
        "sampler.walkers",
        "sampler.moves",
        "sampler.jumps",
        "sampler.exchanges",
        "sampler.burn_in",
        "run.seed",
        "run.precision",
        "run.matmul_precision",
    }
)
# Each is read by its own command alone, and is no part of a run.
DMC = frozenset(f"dmc.{name}" for name in DmcSettings.model_fields)
SERIES = frozenset(f"scan.{name}" for name in ScanSettings.model_fields) | {
    f"relax.{name}" for name in RelaxSettings.model_fields
}
# What a new measurement of a trained wavefunction may choose for itself.
MEASUREMENT = EXECUTION | SAMPLING | {"evaluate.steps", "evaluate.target_error", "evaluate.checkpoint"}
# And what DMC may, besides its own section.
DMC_CHOICES = EXECUTION | {
    "run.seed",
    "run.precision",
    "run.matmul_precision",
    "sampler.walkers",
    "evaluate.checkpoint",
}
# What acts on training steps alone.
TUNING = frozenset(
    {"sampler.max_age", "train.average_steps", "train.runaway", "train.spin_penalty", "states.penalty"}
) | {f"optimizer.{name}" for name in OptimizerSettings.model_fields if name != "name"}
LENGTHS = frozenset({"train.steps", "evaluate.steps"})
# What a run can change as it carries on.
ADJUSTABLE = EXECUTION | TUNING | (SAMPLING - {"run.seed"}) | LENGTHS | {"evaluate.target_error"}
_TOO_LONG_TO_SHOW = ("molecule.atoms", "molecule.ecp_tables")


def changed_keys(stored: Settings, asked: Settings) -> list[str]:
    there, here = stored.flat(), asked.flat()
    # The run that this one started from may have been moved since.
    if stored.run.start_from and asked.run.start_from and not os.path.exists(stored.run.start_from):
        del there["run.start_from"]
    # So may the lower states' runs, of which its checkpoints hold copies.
    if len(stored.states.below) == len(asked.states.below) and not all(
        map(os.path.exists, stored.states.below)
    ):
        del there["states.below"]
    for tables in (there, here):
        for saved in (tables["molecule.ecp_tables"] or {}).values():
            saved["table"] = without_fitted_terms(saved["table"])
    return [key for key in there if there[key] != here[key]]


def stated_changes(stored: Settings, asked: Settings) -> dict[str, Any]:
    """The values that `asked` states for the run itself, where `stored` has others."""
    values, stated = asked.flat(), asked.stated_keys() - LAUNCH - DMC - SERIES
    return {key: values[key] for key in changed_keys(stored, asked) if key in stated}


def differences(stored: Settings, asked: Settings, free: frozenset[str]) -> list[str]:
    """A phrase for each setting, outside `free`, in which the two differ."""
    there, here = stored.flat(), asked.flat()
    return [
        f"{key} differs" if key in _TOO_LONG_TO_SHOW else f"{key} is {there[key]} there, not {here[key]}"
        for key in changed_keys(stored, asked)
        if key not in free | DMC | SERIES
    ]


def first_few(phrases: list[str]) -> str:
    return "; ".join(phrases if len(phrases) <= 3 else [*phrases[:3], "..."])
