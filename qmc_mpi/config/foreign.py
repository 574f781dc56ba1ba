"""Recognises the settings of FermiNet and DeepQMC, to say what takes their place."""

from pathlib import Path

from qmc_mpi.errors import InputError

_PAGE = "docs/moving-over.md"
# By program and key; a section stands for the keys in it. None where no single setting takes its place.
_KEYS: dict[str, dict[str, str | None]] = {
    "FermiNet": {
        "batch_size": "sampler.walkers",
        "optim": None,
        "optim.iterations": "train.steps",
        "optim.optimizer": "optimizer.name",
        "optim.lr.rate": "optimizer.learning_rate",
        "optim.lr.delay": "optimizer.decay_steps",
        "optim.kfac.damping": "optimizer.damping",
        "optim.kfac.norm_constraint": "optimizer.norm_constraint",
        "optim.clip_local_energy": "optimizer.clip",
        "optim.spin_energy": "train.spin_penalty",
        "mcmc": None,
        "mcmc.steps": "sampler.moves",
        "mcmc.burn_in": "sampler.burn_in",
        "network": None,
        "network.network_type": "ansatz.name",
        "network.determinants": "ansatz.determinants",
        "pretrain.iterations": "pretrain.steps",
        "system": None,
        "system.electrons": "molecule.multiplicity",
        "system.use_pp": "molecule.ecp",
        "debug.deterministic": "run.seed",
        "log.save_path": "the option -o",
    },
    "DeepQMC": {
        "task": None,
        "task.steps": "train.steps",
        "task.electron_batch_size": "sampler.walkers",
        "task.pretrain_steps": "pretrain.steps",
        "task.seed": "run.seed",
        "hamil": None,
        "hamil.ecp_type": "molecule.ecp",
        "defaults": None,
        "hydra": None,
        "hydra.run.dir": "the option -o",
        "ansatz._target_": "ansatz.name",
        "ansatz.n_determinants": "ansatz.determinants",
    },
}


def foreign_key_hint(key: str) -> str | None:
    # FermiNet's flags begin with config, and Hydra's overrides may have a plus or name a group.
    key = key.strip().lstrip("+-").removeprefix("config.").replace("/", ".")
    for program, keys in _KEYS.items():
        if ours := keys.get(key):
            return f"It is {program}'s, and {ours} takes its place. {_PAGE} translates the others."
        if key.partition(".")[0] in keys or key == "config":
            return f"It is {program}'s. {_PAGE} translates its settings."
    return None


def check_not_a_program(path: Path) -> None:
    """FermiNet's settings are Python, which would otherwise be refused as a bad geometry."""
    if path.suffix == ".py":
        raise InputError(
            f"{path} is Python, which qmc-mpi does not read. If it configures FermiNet, {_PAGE} shows how to "
            "write it as YAML."
        )
