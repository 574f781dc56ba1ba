"""The memory that a job asks for, and whether its steps fit its time."""

import math
from collections.abc import Sequence
from typing import Any

from qmc_mpi.cli.batch_checks import Piece
from qmc_mpi.config.fields import duration_seconds
from qmc_mpi.config.identity import LENGTHS
from qmc_mpi.config.relaxing import retraining_steps
from qmc_mpi.config.scanning import Scan
from qmc_mpi.config.settings import Settings
from qmc_mpi.parallel.batch.resources import Resources
from qmc_mpi.reporting.durations import about, in_training_steps, in_words

# Bytes. A job that outgrows its request is killed, so the estimate is doubled, and the compiler and
# PySCF get room of their own.
_MARGIN, _BESIDES = 2, 1.5e9
# A rank that drives a card holds the driver's libraries and a larger compiler on the host.
_HOST_OF_A_CARD = 8e9
_SECONDS_TO_START = 60.0
_USUAL_GEOMETRIES = 10  # of a relaxation


def node_memory(job: Resources, pieces: Sequence[Piece], own_network: Any) -> str:
    """For the largest of the pieces, as --memory takes it."""
    from qmc_mpi.ansatz import build_wavefunction
    from qmc_mpi.workflows.memory import process_bytes

    needs, networks = [], {}
    for work, calculation, _ in pieces:
        settings, molecule = calculation.settings, calculation.molecule
        if work == "dmc":
            settings = settings.changed({"evaluate.walkers": settings.dmc_walkers})
        if (key := (settings.ansatz.model_dump_json(), molecule)) not in networks:
            networks[key] = build_wavefunction(settings.ansatz, molecule, own_network)
        shards = 1 if settings.run.backend == "serial" else job.ranks
        needs.append(process_bytes(networks[key], settings, shards))
        if isinstance(calculation, Scan) and settings.trains_one_network:
            needs.append(process_bytes(networks[key], calculation.shared_training().settings, shards))
    cards = max(job.gpus_per_node, job.ranks_per_node) if job.gpus_per_node else 0
    total = cards * _HOST_OF_A_CARD or _MARGIN * job.ranks_per_node * max(needs)
    return f"{math.ceil((total + _BESIDES) / 2**30)}G"


def time_fit(job: Resources, pieces: Sequence[Piece], step_seconds: float, most_restarts: int | None) -> str:
    """A sentence. `most_restarts` is None unless the job requeues itself."""
    each = [_seconds(piece, step_seconds) for piece in pieces]
    seconds, whose = (max(each), "The longest run's") if job.tasks else (sum(each), "The job's")
    text = f"{whose} steps will take {about(seconds)}"
    if job.seconds is None:
        return f"{text}. No --time is given."
    usable = max(job.seconds - job.warning_seconds - _SECONDS_TO_START, job.seconds / 10)
    if seconds <= usable:
        return f"{text}, which fits --time {job.time}."
    count = math.ceil(seconds / usable)
    if most_restarts is None:
        sequel = f"Hand it in {count} times in all"
    elif count <= most_restarts + 1:
        sequel = f"It will requeue itself, for about {count} allocations in all"
    else:
        sequel = f"It will stop unfinished after {most_restarts} restarts. Give --max-restarts {count}"
    whole = in_words(1.15 * (seconds + _SECONDS_TO_START))
    return f"{text}, which does not fit --time {job.time}. {sequel}, or ask for {whole} or more."


def _seconds(piece: Piece, step_seconds: float) -> float:
    """`step_seconds` are those of a DMC step for DMC, and otherwise of a training step."""
    work, calculation, directory = piece
    settings = calculation.settings
    if work == "dmc":
        from qmc_mpi.stages.dmc_scales import equilibration, with_lengths

        dmc = with_lengths(calculation.molecule, settings.dmc)
        lengths = [
            (dmc.steps or 0) + equilibration(calculation.molecule, dmc, x) for x in dmc.time_step or ()
        ]
        return step_seconds * sum(lengths)
    if isinstance(calculation, Scan):
        runs = [calculation.calculation(point, point.neighbour).settings for point in calculation.points()]
        steps = sum(_steps(each, 0) for each in runs)
        if settings.trains_one_network:
            shared = calculation.shared_training().settings
            steps += _steps(shared, 0) * len(runs) * shared.sampler.walkers / settings.sampler.walkers
        return step_seconds * steps
    if work == "relax":
        later = settings.changed({"train.steps": retraining_steps(settings, *[calculation.molecule] * 2)})
        return step_seconds * (_steps(settings, 0) + (_USUAL_GEOMETRIES - 1) * _steps(later, 0))
    if settings.run.budget and LENGTHS - settings.stated_keys():
        return duration_seconds(settings.run.budget)
    done = settings.train.steps if work == "evaluate" else max(directory.saved.training_steps(), default=0)
    return step_seconds * _steps(settings, done)


def _steps(settings: Settings, done: int) -> float:
    # A step of burn-in or pretraining takes about half as long as one of training.
    before = 0 if done else (settings.sampler.burn_in + settings.pretrain.steps) / 2
    return before + in_training_steps(settings, max(settings.train.steps - done, 0), settings.evaluate.steps)
