"""Pins this process to its cores and GPUs. This must happen before JAX first touches a device."""

import os
import re
import subprocess
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib.util import find_spec

from qmc_mpi.config.run_settings import RunSettings
from qmc_mpi.errors import InputError
from qmc_mpi.parallel.launchers import Launch
from qmc_mpi.parallel.placement import Card, Seat, share_cards, share_cores
from qmc_mpi.parallel.team import IndependentTask, Team

# Of a card's memory, JAX's pools take this much. The rest is for CUDA's contexts, cuSolver and MPI.
_POOL_FRACTION = 0.75
_FRACTION_VARIABLES = ("XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION")
_TAKEN: list[Seat] = []  # by this process's last job


def pin_before_mpi(launch: Launch, settings: RunSettings) -> None:
    """Takes the cards that the launcher's word suggests; `pin` has the last word.

    CUDA reads its variables once, and a CUDA-aware MPI starts it in MPI_Init, before ranks can confer.
    """
    if launch.local_rank is None or settings.device == "cpu":
        return
    if settings.backend == "pmap" and launch.local_size is None:
        return
    seats, place = _supposed_seats(launch, Seat(None, allowed_cores(0), _given_cards(launch)))
    most = settings.local_devices if settings.backend == "pmap" else 1
    _show_only(share_cards(seats, most=most, may_share=True)[place].cards)


def pin(team: Team, settings: RunSettings, launch: Launch | None, *, most_cards: int | None) -> Seat:
    """Every process must call this."""
    own = Seat(team.node, allowed_cores(0), _given_cards(launch) if settings.device != "cpu" else ())
    if own.cards:
        own = replace(own, reachable=tuple(uuid for uuids in _nvidia_smi().values() for uuid in uuids))
    if isinstance(team, IndependentTask):
        _check_enough_is_known(team.launch, own, settings)
        seats, place = _supposed_seats(team.launch, own)
    elif team.is_part_of_launch and launch:
        # The other groups cannot be asked, so a seat that was settled with them is kept.
        if all(team.gather(bool(_TAKEN))):
            return _TAKEN[-1]
        team.everywhere(lambda: _check_place_is_known(launch, own))
        seats, place = _supposed_seats(launch, own)
    else:
        seats, place = team.gather(own), team.rank
    seat = team.everywhere(
        lambda: share_cards(share_cores(seats), most=most_cards, may_share=settings.share_gpus)[place]
    )
    if seat.cores != own.cores:
        keep_to(seat.cores)
    _show_only(seat.cards)
    if seat.cards and not any(name in os.environ for name in _FRACTION_VARIABLES):
        os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"] = f"{_POOL_FRACTION / seat.card_sharers:.3f}"
    _TAKEN[:] = [seat]
    return seat


def cards_given(launch: Launch | None) -> int:
    """How many this process could see before it was pinned."""
    return len(_given_cards(launch))


def expects_gpu(settings: RunSettings) -> bool:
    """Whether a job will compute on one, as far as can be told without starting JAX."""
    if settings.device != "auto":
        return settings.device == "gpu"
    has_plugin = find_spec("jax_plugins") is not None and os.environ.get("JAX_PLATFORMS") != "cpu"
    return has_plugin and bool(_given_cards(None))


def _show_only(cards: tuple[Card, ...]) -> None:
    if cards:
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(card.entry for card in cards)
        # Otherwise CUDA's indices need not be nvidia-smi's.
        os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")


def _supposed_seats(launch: Launch, own: Seat) -> tuple[list[Seat], int]:
    """A process that cannot ask its neighbours supposes that they see what it sees, unless it is bound."""
    other, place = own, launch.local_rank or 0
    # Behind a wrapper script the parent is bound too, but Slurm says how many cores a task has.
    if own.cores != allowed_cores(os.getppid()) or os.environ.get("SLURM_CPUS_PER_TASK") == str(
        len(own.cores)
    ):
        other = replace(other, cores=(-1,))
    if len(own.cards) == 1 and launch.may_bind_cards:
        other = replace(other, cards=())
    return [
        own if index == place else other for index in range(max(launch.local_size or 0, place + 1))
    ], place


def _check_enough_is_known(launch: Launch, own: Seat, settings: RunSettings) -> None:
    cannot_choose = launch.local_rank is None and len(own.cards) > 1
    cannot_split = launch.local_size is None and settings.share_gpus and own.cards
    if cannot_choose or cannot_split:
        raise InputError(
            f"{launch.launcher} does not tell independent tasks how they are spread over the nodes. "
            "Give each task one card of its own in CUDA_VISIBLE_DEVICES."
        )


def _check_place_is_known(launch: Launch, own: Seat) -> None:
    if launch.local_rank is None and len(own.cards) > 1:
        raise InputError(
            f"{launch.launcher} does not tell a group of ranks which cards the others take. Call "
            "qmc_mpi.start() on all ranks first."
        )


def allowed_cores(process: int) -> tuple[int, ...]:
    with suppress(AttributeError, OSError):  # macOS has no affinity
        return tuple(sorted(os.sched_getaffinity(process)))
    return tuple(range(os.cpu_count() or 1))


def keep_to(cores: tuple[int, ...]) -> None:
    """XLA sizes its thread pools by the cores that it may run on."""
    with suppress(AttributeError):
        os.sched_setaffinity(0, cores)


@cache
def _given_cards(launch: Launch | None) -> tuple[Card, ...]:
    """The entries that CUDA_VISIBLE_DEVICES had at the start or, where it was unset, all the node's cards."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return tuple(Card(uuid, uuid) for uuids in _nvidia_smi().values() for uuid in uuids)
    entries = [entry for entry in listed.replace(",", " ").split() if entry not in ("-1", "NoDevFiles")]
    uuids = {index: found[0] for index, found in _nvidia_smi().items()} if entries else {}
    if len(entries) == 1 and entries[0].isdecimal() and launch and launch.may_bind_cards:
        # Every task's card may be called 0. Where no UUID tells them apart, the scheduler is believed.
        uuids.setdefault(entries[0], f"bound to rank {launch.rank}")
    return tuple(Card(entry, uuids.get(entry, entry)) for entry in entries)


@cache
def _nvidia_smi() -> dict[str, list[str]]:
    """By a card's index: its UUID, or those of the MIG instances that it is split into."""
    try:
        listing = subprocess.run(
            ["nvidia-smi", "-L"], capture_output=True, text=True, timeout=60, check=True
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return {}
    cards = {}
    for index, text in re.findall(r"^GPU (\d+):(.*(?:\n\s+MIG.*)*)", listing, re.MULTILINE):
        uuids = re.findall(r"UUID: ([^)\s]+)", text)
        if uuids:
            cards[index] = uuids[1:] or uuids
    return cards
