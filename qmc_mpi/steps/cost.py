"""What a step costs, judged from the network's dense layers: chunk sizes and a forecast of the time."""

import math
from dataclasses import replace

import numpy as np

from qmc_mpi.ansatz.layers import DenseShape
from qmc_mpi.ansatz.wavefunction import Wavefunction
from qmc_mpi.chunks import ChunkSizes
from qmc_mpi.config.settings import Settings

DAY = 86400
# Every tile repeats a backward pass, so small ones cost more than the cache saves.
_LEAST_KERNEL_TILE = 128
# Of a neighbour list; and the walkers that fill a vector, in the elimination of their small matrices.
_USUAL_ROOM, _LEAST_LANES = 16, 16
# What a sweep costs in plain passes, as measured, and the rest of a step likewise.
_LISTED_PASSES = 20


def chunk_sizes(wavefunction: Wavefunction, settings: Settings, chunk_bytes: int) -> ChunkSizes:
    if size := settings.run.chunk_size:
        return ChunkSizes(size, size, size, size, size, size)
    numbers = chunk_bytes // np.dtype(settings.run.precision).itemsize
    layers = _layers(wavefunction)
    value = max(layer.repeats * layer.outputs for layer in layers)
    # A backward pass holds every layer at once, so it is allowed more.
    held = sum(layer.repeats * (layer.inputs + 2 * layer.outputs) for layer in layers)
    backward = held // 8 + 1
    energy = jet_numbers(wavefunction, settings) if settings.run.laplacian == "forward" else 2 * backward
    moving = backward if settings.sampler.name == "mala" else 2 * value
    sampling, energy, gradient = (_power_of_two(numbers // size) for size in (moving, energy, backward))
    # Every chunk reads all the weights.
    sampling = max(sampling, _power_of_two(6 * wavefunction.n_parameters // held))
    # Each chunk's sums are added to the total, which must not take longer than making them.
    sums = sum((layer.inputs + layer.outputs) ** 2 for layer in layers)
    if wavefunction.reach:
        # Its backward pass has lists, and most steps leave out the inputs' products with themselves.
        held = sum(x.repeats * (x.inputs + 2 * x.outputs) for x in wavefunction.dense_layers)
        gradient = _power_of_two(8 * numbers // held)
        sums -= sum(layer.inputs**2 for layer in layers)
    gradient = max(gradient, _power_of_two(4 * sums // held))
    chunks = ChunkSizes(sampling, energy, gradient, max(gradient, _LEAST_KERNEL_TILE))
    if wavefunction.reach is None:
        return chunks
    # A move works on a few rows, and reads and writes the inverses whole.
    columns = wavefunction.determinants * wavefunction.n_electrons
    updates = _power_of_two(2 * numbers // (columns * (wavefunction.n_electrons + 5 * _USUAL_ROOM)))
    listed = _power_of_two(2 * numbers // listed_numbers(wavefunction))
    return replace(chunks, updates=max(updates, _LEAST_LANES), listed_energy=listed)


def listed_numbers(wavefunction: Wavefunction) -> int:
    """As `jet_numbers`, if the network has a range and the step has lists."""
    widest = max(
        layer.outputs for layer in wavefunction.dense_layers if layer.name.startswith(("shift", "update"))
    )
    return wavefunction.n_electrons * (2 + 3 * _USUAL_ROOM) * widest


def jet_numbers(wavefunction: Wavefunction, settings: Settings) -> int:
    """The size of the largest array in one walker's local energy."""
    return max(
        layer.repeats
        * layer.outputs
        * (_passes(wavefunction, layer.rows) if settings.run.laplacian == "forward" else 2)
        for layer in _layers(wavefunction)
    )


def forecast_seconds(
    wavefunction: Wavefunction, settings: Settings, steps_done: int, flop_rate: float
) -> float:
    """The rest of the run, roughly."""
    forward = sum(2 * layer.repeats * layer.inputs * layer.outputs for layer in _layers(wavefunction))
    per_coordinate = 1 if settings.run.laplacian == "forward" else 4
    sampler = settings.sampler
    moves = sampler.moves * (3 if sampler.name == "mala" else 1) + sampler.jumps + sampler.exchanges
    passes = moves + 3 * wavefunction.n_electrons * per_coordinate + 10
    if sampler.name == "sweep":
        passes += sampler.moves * (wavefunction.n_electrons - 1)
    if wavefunction.reach:
        forward = sum(2 * x.repeats * x.inputs * x.outputs for x in wavefunction.dense_layers)
        passes = _LISTED_PASSES * (1 + sampler.moves) if sampler.name == "sweep" else passes
    walker_steps = (settings.train.steps - steps_done) * settings.sampler.walkers
    # A row of the kernel for each walker.
    has_kernel = settings.optimizer.name in ("spring", "minsr")
    kernel = has_kernel * walker_steps * 2 * sampler.walkers * wavefunction.n_parameters
    walker_steps += settings.evaluate.steps * settings.evaluation_walkers
    slowdown = 2 if settings.run.precision == "float64" else 1
    # A pretraining step is about three passes; the burn-in on the network is a pass a move.
    start = 3 * settings.pretrain.steps + sampler.burn_in * moves
    total = passes * walker_steps + (0 if steps_done else start * settings.sampler.walkers)
    return settings.states.count * slowdown * (forward * total + kernel) / flop_rate


def long_run_warning(seconds: float) -> str:
    return (
        f"These settings will take about {seconds / DAY:,.1f} days on this hardware. For a trial, "
        "take recipe=quick, or lower train.steps, sampler.walkers and ansatz.width."
    )


def _power_of_two(most: int) -> int:
    """The largest up to `most`, or 1. Such chunks fill whole vectors, and divide the usual walker counts."""
    return 1 << max(most, 1).bit_length() - 1


def _layers(wavefunction: Wavefunction) -> list[DenseShape]:
    """A network that declares none is taken for one square layer, applied to each electron."""
    width, count = math.isqrt(wavefunction.n_parameters) + 1, wavefunction.n_electrons
    if wavefunction.reach:
        # As all pairs take it.
        return [
            replace(x, rows=(count,) * len(x.rows)) if len(x.rows) == 2 else x
            for x in wavefunction.dense_layers
        ]
    return wavefunction.dense_layers or [DenseShape("", (count,), width, width, False)]


def _passes(wavefunction: Wavefunction, rows: tuple[int, ...]) -> int:
    """Value, gradient slots and Laplacian: a pair layer's jet has 3 slots, any other's 3N."""
    return 2 + (3 if len(rows) == 2 else 3 * wavefunction.n_electrons)
