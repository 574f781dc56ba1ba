"""Gives each rank its own cores and its own GPU. This must happen before JAX first touches a device."""

import os
import subprocess
from collections.abc import Sequence

from qmc_mpi.errors import InputError


def allowed_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def share_of_cores(cores: Sequence[int], place: int, ranks: int) -> list[int]:
    """The cores for one of `ranks` processes that may all use `cores`."""
    if ranks > len(cores):
        return [cores[place % len(cores)]]
    return list(cores[place * len(cores) // ranks : (place + 1) * len(cores) // ranks])


def keep_to_cores(cores: Sequence[int]) -> None:
    """XLA sizes its thread pools by the cores that it may run on."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cores)


def visible_cards() -> list[str]:
    """The entries of CUDA_VISIBLE_DEVICES or, where that is unset, of all the node's NVIDIA cards."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        try:
            query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
            listed = subprocess.run(query, capture_output=True, text=True, timeout=60, check=True).stdout
        except (OSError, subprocess.SubprocessError):
            return []
    return [entry for entry in listed.replace(",", " ").split() if entry not in ("-1", "NoDevFiles")]


def choose_card(cards: Sequence[str], local_rank: int, local_size: int, *, given: bool) -> str:
    """One of the node's cards. `given` says that they came from CUDA_VISIBLE_DEVICES."""
    # A scheduler that binds one card to each task may call every one of them 0.
    if given and len(cards) == 1:
        return cards[0]
    if local_size > len(cards):
        raise InputError(
            f"{local_size} ranks were started on a node with {len(cards)} GPU(s). "
            "Start one rank a GPU, or set run.device=cpu."
        )
    return cards[local_rank]
