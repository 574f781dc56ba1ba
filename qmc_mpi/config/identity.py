"""Which settings make a run the run that it is."""

from qmc_mpi.config.settings import Settings

# Where one command's processes run. A later command on the same directory starts from their defaults.
LAUNCH = frozenset(
    f"run.{name}"
    for name in (
        "backend",
        "device",
        "local_devices",
        "share_gpus",
        "cuda_aware_mpi",
        "debug",
        "coordinator",
        "processes",
        "process_id",
        "connect_timeout",
    )
)
# How a run is carried out. None of them changes its answer beyond rounding.
EXECUTION = LAUNCH | {"run.laplacian", "run.chunk_size", "run.checkpoint_every"}
# What a new measurement of a trained wavefunction may choose for itself.
MEASUREMENT = EXECUTION | {
    "evaluate.steps",
    "evaluate.walkers",
    "sampler.walkers",
    "sampler.moves",
    "sampler.burn_in",
    "run.seed",
    "run.precision",
    "run.matmul_precision",
}


def differences(stored: Settings, asked: Settings, free: frozenset[str]) -> list[str]:
    """A phrase for each setting, outside `free`, in which the two differ."""
    there, here = stored.flat(), asked.flat()
    return [
        f"{key} differs" if key == "molecule.atoms" else f"{key} is {there[key]} there, not {here[key]}"
        for key in there
        if key not in free and there[key] != here[key]
    ]
