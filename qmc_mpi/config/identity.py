"""Which settings make a run the run that it is."""

import os

from qmc_mpi.config.settings import OptimizerSettings, Settings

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
EXECUTION = LAUNCH | {
    f"run.{name}"
    for name in ("laplacian", "chunk_size", "checkpoint_every", "keep_last", "keep_every", "keep_steps")
}
# What decides an evaluation's samples. One that is under way cannot go on with other values.
SAMPLING = frozenset(
    {
        "evaluate.walkers",
        "sampler.walkers",
        "sampler.moves",
        "sampler.exchanges",
        "sampler.burn_in",
        "run.seed",
        "run.precision",
        "run.matmul_precision",
    }
)
# What a new measurement of a trained wavefunction may choose for itself.
MEASUREMENT = EXECUTION | SAMPLING | {"evaluate.steps", "evaluate.checkpoint"}
# What acts on training steps alone.
TUNING = frozenset({"sampler.max_age", "train.runaway"}) | {
    f"optimizer.{name}" for name in OptimizerSettings.model_fields if name != "name"
}
# What a run can change as it carries on.
ADJUSTABLE = EXECUTION | TUNING | (SAMPLING - {"run.seed"}) | {"train.steps", "evaluate.steps"}


def changed_keys(stored: Settings, asked: Settings) -> list[str]:
    there, here = stored.flat(), asked.flat()
    # The run that this one started from may have been moved since.
    if stored.run.start_from and asked.run.start_from and not os.path.exists(stored.run.start_from):
        del there["run.start_from"]
    return [key for key in there if there[key] != here[key]]


def differences(stored: Settings, asked: Settings, free: frozenset[str]) -> list[str]:
    """A phrase for each setting, outside `free`, in which the two differ."""
    there, here = stored.flat(), asked.flat()
    return [
        f"{key} differs" if key == "molecule.atoms" else f"{key} is {there[key]} there, not {here[key]}"
        for key in changed_keys(stored, asked)
        if key not in free
    ]


def first_few(phrases: list[str]) -> str:
    return "; ".join(phrases[:3]) + "; ..." * (len(phrases) > 3)
