"""Recognises the launcher that started this process, and joins the others that it started."""

import os
from collections.abc import Mapping
from dataclasses import dataclass

from qmc_mpi.errors import InputError
from qmc_mpi.parallel.team import Team

# Name, then the variables for the rank and the world size. Slurm comes late, because ranks that
# mpirun starts inside a batch job inherit its variables. SLURM_NTASKS is not among them: it
# describes the allocation, and a lone process there must not wait for others.
_LAUNCHERS = (
    ("Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MVAPICH", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("a PMI launcher", "PMI_RANK", "PMI_SIZE"),
    ("jsrun", "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE"),
    ("Flux", "FLUX_TASK_RANK", "FLUX_JOB_SIZE"),
    ("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("Cray PALS", "PALS_RANKID", None),
    ("PMIx", "PMIX_RANK", None),
)


@dataclass(frozen=True)
class Launch:
    launcher: str
    rank: int
    size: int | None  # None where the launcher does not tell


def detect_launch(environment: Mapping[str, str]) -> Launch | None:
    for name, rank_variable, size_variable in _LAUNCHERS:
        rank = environment.get(rank_variable, "")
        size = environment.get(size_variable, "") if size_variable else None
        if rank.isdecimal() and (size is None or size.isdecimal()):
            return Launch(name, int(rank), None if size is None else int(size))
    return None


def is_first_process() -> bool:
    """Whether this process speaks for the job, even if the team could not be joined."""
    launch = detect_launch(os.environ)
    return launch is None or launch.rank == 0


def join_team() -> Team:
    """Starts MPI if a launcher started several processes."""
    launch = detect_launch(os.environ)
    if launch is None or launch.size == 1:
        return Team()
    team = start_mpi()
    if launch.size not in (None, team.size):
        raise InputError(
            f"{launch.launcher} started {launch.size} processes, but MPI sees {team.size}: they would run as "
            "separate jobs. Use the launcher of the MPI that mpi4py was built with (ci/setup leaves it "
            "in .venv/bin/mpirun); with srun, add --mpi=pmi2 or --mpi=pmix."
        )
    return team


def start_mpi() -> Team:
    try:
        from qmc_mpi.parallel.mpi_team import MpiTeam
    # mpi4py raises RuntimeError when it finds no MPI library.
    except (ImportError, RuntimeError) as error:
        raise missing_mpi(error) from None
    return MpiTeam()


def missing_mpi(error: Exception) -> InputError:
    return InputError(
        f"MPI cannot be used ({str(error).splitlines()[0]}). Run ci/setup, which builds mpi4py and mpi4jax, "
        "or start one process with run.backend=serial or pmap."
    )
