"""The memory that a job takes on one device, judged from its shapes before anything is compiled."""

import math
from typing import NamedTuple

import numpy as np

from qmc_mpi.ansatz.wavefunction import Wavefunction
from qmc_mpi.chunks import ChunkSizes
from qmc_mpi.config.settings import Settings
from qmc_mpi.errors import InputError
from qmc_mpi.optimizers.kernel_solve import panel_count
from qmc_mpi.parallel.hardware import CARD_CONTEXT_BYTES, CORE_CHUNK_BYTES, USUAL_CARD_CHUNK_BYTES
from qmc_mpi.steps.cost import chunk_sizes, jet_numbers, listed_numbers

# Python, JAX and the compiler, on the host.
PROGRAM_BYTES = 400e6


class MemoryNeed(NamedTuple):
    """Bytes, by what takes them. Each is sure to be held at some moment, though not all at the same one."""

    network: float  # parameters, and the optimizer's state and solves
    walkers: float  # what grows with their number
    chunk: float  # the local energy's intermediates

    @property
    def least(self) -> float:
        return max(self)

    @property
    def likely(self) -> float:
        """With the copies that the compiler makes; fitted to the peaks of jobs on a CPU."""
        return 2.5 * self.network + 2 * self.walkers + 3 * self.chunk


def memory_need(
    wavefunction: Wavefunction, settings: Settings, chunks: ChunkSizes, shards: int, *, trains: bool = True
) -> MemoryNeed:
    size, name = np.dtype(settings.run.precision).itemsize, settings.optimizer.name if trains else None
    total = max(
        settings.sampler.walkers * trains, settings.evaluation_walkers * bool(settings.evaluate.steps)
    )
    # In a shared training, sampler.walkers are those of each geometry.
    groups = settings.ansatz.geometries if settings.trains_one_network and not settings.evaluate.steps else 1
    total *= groups
    own = -(-total // shards)
    # Old and new parameters, and the gradient.
    network = size * wavefunction.n_parameters * (3 if trains else 1)
    if name == "kfac":
        factors = sum(
            (layer.inputs + layer.bias) ** 2 + layer.outputs**2 for layer in wavefunction.dense_layers
        )
        network += factors * (2 * size + 2 * 8)
    # Old and new positions, and every shard's gathered energies and flags.
    walkers = own * 2 * 3 * wavefunction.n_electrons * size + 32 * total
    if name in ("spring", "minsr"):
        # A strip of the kernel and of its factor, and a panel of the other shards' rows.
        # A complex ψ has a second row for each walker's phase.
        count = settings.sampler.walkers * groups * (1 + any(2 * x % 1 for x in settings.crystal.twist))
        walkers += (
            16 * count * (-(-count // shards) + (shards > 1) * count // (2 * panel_count(count, shards)))
        )
    # A layer's input and output.
    chunk = 2 * size * min(chunks.energy, own) * jet_numbers(wavefunction, settings)
    if wavefunction.reach and settings.sampler.name == "sweep":
        # Each electron's row of the basis, and its orbitals, their corrections and the inverses, twice.
        row = (
            max(x.inputs for x in wavefunction.dense_layers)
            + 12 * wavefunction.determinants * wavefunction.n_electrons
        )
        moving = min(chunks.updates, own) * wavefunction.n_electrons * row
        chunk = size * max(moving, 2 * min(chunks.listed_energy, own) * listed_numbers(wavefunction))
    # The states take turns at the chunks. All shards hold each state's value at every state's walkers.
    states = settings.states.count + len(settings.states.below)
    pooled = 64 * total * states**2 * (states > 1)
    return MemoryNeed(settings.states.count * network, states * walkers + pooled, chunk)


def process_bytes(wavefunction: Wavefunction, settings: Settings, ranks: int) -> float:
    """Of each rank, if it computes on one core."""
    chunks = chunk_sizes(wavefunction, settings, CORE_CHUNK_BYTES)
    return PROGRAM_BYTES + memory_need(wavefunction, settings, chunks, ranks).likely


def card_bytes(wavefunction: Wavefunction, settings: Settings, ranks: int) -> float:
    """Of each rank's card. A smaller card takes smaller chunks, and needs less."""
    chunks = chunk_sizes(wavefunction, settings, USUAL_CARD_CHUNK_BYTES)
    return CARD_CONTEXT_BYTES + memory_need(wavefunction, settings, chunks, ranks).likely


def check_fits(need: MemoryNeed, available: float | None) -> str | None:
    """Refuses what cannot fit. Returns a warning if it may not."""
    if available is None or need.likely <= available:
        return None
    remedies = (
        "Lower ansatz.width or ansatz.determinants; KFAC's factors grow with their square.",
        "Lower sampler.walkers, evaluate.walkers or dmc.walkers, or add ranks; "
        "SPRING's kernel grows with the square of the walkers.",
        "Lower run.chunk_size, ansatz.width, ansatz.determinants or ansatz.virtuals.",
    )
    has = f"a shard has {in_words(available)}. {remedies[need.index(need.least)]}"
    if need.least > available:
        raise InputError(f"this job needs at least {in_words(need.least)} of memory, and {has}")
    return f"This job may take {in_words(need.likely)} of memory, and {has}"


def in_words(count: float) -> str:
    power = min(max(int(math.log10(max(count, 1)) // 3), 2), 5)
    return f"{count / 1000**power:,.{int(power > 2)}f} {'MGTP'[power - 2]}B"
