"""Recognises the launcher that started this process, as a pure function of the environment."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple


@dataclass(frozen=True)
class Launch:
    """What a launcher says; None where it does not tell. Once MPI has started, MPI is the authority."""

    launcher: str
    rank: int
    size: int | None
    local_rank: int | None = None
    local_size: int | None = None
    # A scheduler can hide all cards but one from each task, so that every task calls its own card 0.
    may_bind_cards: bool = False


class _Launcher(NamedTuple):
    """Environment variables, with alternatives separated by spaces."""

    name: str
    marks: str  # all of these must be set
    rank: str
    size: str = ""
    local_rank: str = ""
    local_size: str = ""


def _prefixed(name: str, prefix: str) -> _Launcher:
    variables = [f"{prefix}_{field}" for field in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")]
    return _Launcher(name, variables[1], *variables)


_HYDRA = ("PMI_RANK PMI_ID", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS")
# Those that start inside another's job, and inherit its variables, come before it.
_OWN_LAUNCHERS = (
    _prefixed("jsrun", "JSM_NAMESPACE"),
    _prefixed("Open MPI", "OMPI_COMM_WORLD"),
    _prefixed("MVAPICH", "MV2_COMM_WORLD"),
    _prefixed("MVAPICH", "MVP_COMM_WORLD"),
    _Launcher("Intel MPI", "MPI_LOCALRANKID I_MPI_ROOT", *_HYDRA),
    _Launcher("MPICH", "MPI_LOCALRANKID", *_HYDRA),
    _Launcher(
        "Cray PALS", "", "PALS_RANKID", "PMI_SIZE", "PALS_LOCAL_RANKID PMI_LOCAL_RANK", "PALS_LOCAL_SIZE"
    ),
    _Launcher("Flux", "FLUX_JOB_SIZE", "FLUX_TASK_RANK", "FLUX_JOB_SIZE", "FLUX_TASK_LOCAL_ID"),
)
# SLURM_NTASKS is not read: it describes the allocation, and a lone process in a batch script sees it too.
_SRUN = _Launcher("srun", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID")
_BARE = (
    _Launcher("PMI", "PMI_SIZE", "PMI_RANK", "PMI_SIZE", "PMI_LOCAL_RANK", "PMI_LOCAL_SIZE"),
    _Launcher("PMIx", "", "PMIX_RANK"),
)
# Slurm numbers its batch, extern and interactive steps from here up.
_FIRST_SPECIAL_STEP = 0xFFFFFFF0

_SLURM_GPU_BINDINGS = ("SLURM_GPU_BIND", "SLURM_TRES_BIND", "SLURM_GPUS_PER_TASK", "SLURM_NTASKS_PER_GPU")


def detect_launch(environment: Mapping[str, str], *, has_terminal: bool = False) -> Launch | None:
    """None for a lone process. `has_terminal` tells the shell of `srun --pty` from the steps it starts."""
    in_shell = (_number(environment, "SLURM_STEP_ID") or 0) >= _FIRST_SPECIAL_STEP or (
        has_terminal and "SLURM_PTY_PORT" in environment
    )
    for launcher in _OWN_LAUNCHERS if in_shell else (*_OWN_LAUNCHERS, _SRUN, *_BARE):
        rank, size, local_rank, local_size = (_number(environment, names) for names in launcher[2:])
        if rank is not None and all(mark in environment for mark in launcher.marks.split()):
            return _completed(Launch(launcher.name, rank, size, local_rank, local_size), environment)
    return None


def _completed(launch: Launch, environment: Mapping[str, str]) -> Launch:
    """Adds what the schedulers say in ways of their own."""
    if launch.launcher == "srun":
        one_card_for_all = environment.get("SLURM_GPUS_ON_NODE") == "1" and not (
            any(name in environment for name in _SLURM_GPU_BINDINGS)
            or "gpu" in environment.get("SLURM_TRES_PER_TASK", "")
        )
        return replace(launch, local_size=_slurm_local_size(environment), may_bind_cards=not one_card_for_all)
    if launch.launcher == "Flux" and launch.size and (nodes := _number(environment, "FLUX_JOB_NNODES")):
        launch = replace(launch, local_size=-(-launch.size // nodes))
    return replace(launch, may_bind_cards=launch.launcher in ("Flux", "jsrun"))


def _number(environment: Mapping[str, str], names: str) -> int | None:
    values = (environment.get(name, "") for name in names.split())
    return next((int(value) for value in values if value.isdecimal()), None)


def _slurm_local_size(environment: Mapping[str, str]) -> int | None:
    """Slurm lists the tasks of all nodes, as in '4(x2),3'."""
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", environment.get("SLURM_STEP_TASKS_PER_NODE", ""))
    counts = [int(count) for count, repeats in groups for _ in range(int(repeats or 1))]
    node = _number(environment, "SLURM_NODEID") or 0
    return counts[node] if node < len(counts) else None
