"""What a step costs, judged from the network's dense layers: chunk sizes and a forecast of the time."""

from dataclasses import dataclass

import numpy as np

from qmc_mpi.ansatz import Wavefunction
from qmc_mpi.config.settings import Settings

DAY = 86400


@dataclass(frozen=True)
class ChunkSizes:
    """The most walkers that a shard takes at a time."""

    sampling: int
    energy: int
    gradient: int


def chunk_sizes(wavefunction: Wavefunction, settings: Settings, chunk_bytes: int) -> ChunkSizes:
    if size := settings.run.chunk_size:
        return ChunkSizes(size, size, size)
    numbers = chunk_bytes // np.dtype(settings.run.precision).itemsize
    layers = wavefunction.dense_layers
    value = max(layer.repeats * layer.outputs for layer in layers)
    jet = max(layer.repeats * layer.outputs * _passes(wavefunction, layer.rows) for layer in layers)
    # A backward pass holds every layer at once. It is allowed more, since each chunk also pays for
    # adding its curvature factors to the total.
    backward = sum(layer.repeats * (layer.inputs + 2 * layer.outputs) for layer in layers) // 8 + 1
    energy = jet if settings.run.laplacian == "forward" else 2 * backward
    return ChunkSizes(*(max(1, numbers // footprint) for footprint in (value, energy, backward)))


def forecast_seconds(
    wavefunction: Wavefunction, settings: Settings, steps_done: int, flop_rate: float
) -> float:
    """The rest of the run, roughly."""
    forward = sum(2 * layer.repeats * layer.inputs * layer.outputs for layer in wavefunction.dense_layers)
    per_coordinate = 1 if settings.run.laplacian == "forward" else 4
    passes = settings.sampler.moves + 3 * wavefunction.n_electrons * per_coordinate + 10
    walker_steps = (settings.train.steps - steps_done) * settings.sampler.walkers
    walker_steps += settings.evaluate.steps * settings.evaluation_walkers
    slowdown = 2 if settings.run.precision == "float64" else 1
    # A pretraining step is about three passes; the burn-in on the network is a pass a move.
    start = 3 * settings.pretrain.steps + settings.sampler.burn_in * settings.sampler.moves
    total = passes * walker_steps + (0 if steps_done else start * settings.sampler.walkers)
    return slowdown * forward * total / flop_rate


def long_run_warning(seconds: float) -> str:
    return (
        f"These settings will take about {seconds / DAY:,.1f} days on this hardware. The defaults suit GPUs. "
        "For a trial, lower train.steps, sampler.walkers and ansatz.width, as the files in examples/ do."
    )


def _passes(wavefunction: Wavefunction, rows: tuple[int, ...]) -> int:
    """Value, gradient slots and Laplacian: a pair layer's jet has 3 slots, any other's 3N."""
    return 2 + (3 if len(rows) == 2 else 3 * wavefunction.n_electrons)
