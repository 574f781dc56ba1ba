"""Measures the energy and the observables, with the parameters and the move width frozen."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from qmc_mpi.ansatz.psi import Context
from qmc_mpi.ansatz.shared import NUCLEI
from qmc_mpi.chunks import Tree
from qmc_mpi.config.settings import EvaluateSettings
from qmc_mpi.errors import Diverged
from qmc_mpi.estimators.density import Grid
from qmc_mpi.estimators.state_columns import of_all_states, picked, plain_name, prefix_of
from qmc_mpi.estimators.trust import FEWEST_STEPS
from qmc_mpi.estimators.walker_scatter import add_energies, empty_sums, energy_error
from qmc_mpi.molecule.alignment import to_input
from qmc_mpi.molecule.geometry import parse_atoms
from qmc_mpi.molecule.shapes import placed
from qmc_mpi.optimizers.stacked import stacked
from qmc_mpi.sampling.streams import Stream
from qmc_mpi.sampling.walkers import resized
from qmc_mpi.stages.burn_in import burn_in
from qmc_mpi.stages.chain import Chain
from qmc_mpi.stages.job import Job
from qmc_mpi.stages.programs import Program
from qmc_mpi.stages.progress import Progress, running_energy
from qmc_mpi.stages.saving import save
from qmc_mpi.stages.series import Series
from qmc_mpi.stages.snapshot import Snapshot
from qmc_mpi.stages.stepping import take_steps
from qmc_mpi.steps.evaluate import evaluate_step
from qmc_mpi.steps.measurement import COLUMNS
from qmc_mpi.steps.observing import NEIGHBOURS, VECTORS
from qmc_mpi.storage.checkpoint_folder import EVALUATION_STAGES

# Judging it more often would favour an error bar that is small by chance.
_EXTENSION = 1.25


def evaluation_chain(job: Job, start: Snapshot, repeat: int) -> Chain:
    count = len(start.walkers.ages)
    program = Program(partial(evaluate_step, job.system(count)), (evaluate_step, count))
    constants = {}
    if job.settings.evaluate.neighbours:
        constants[NEIGHBOURS] = job.backend.team.on_leader(lambda: _places_of_neighbours(job, start))
    return Chain(job, program, start, Stream.EVALUATE, repeat, moves=job.moves(count), constants=constants)


def _places_of_neighbours(job: Job, trained: Snapshot) -> Tree:
    """Each is turned as its own run turns it, or the two would not measure the same pair."""
    nuclei, places = trained.state.parameters[NUCLEI].astype(np.float64), []
    for text in job.settings.evaluate.neighbours:
        molecule = replace(job.molecule, coordinates=parse_atoms(text).coordinates)
        places.append(Context.of(molecule, job.settings.run.precision, placed(molecule, nuclei).axes).place)
    return stacked(places)


def evaluate(job: Job, trained: Snapshot, repeat: int) -> dict[str, np.ndarray]:
    """Returns evaluate.csv's columns and the observables'. Each `repeat` has random numbers of its own.

    Goes on from `trained`, if that lies in an evaluation or its burn-in.
    """
    start, count = trained, job.settings.evaluation_walkers
    if start.stage not in EVALUATION_STAGES:
        # Walkers that were added to a training which then took no step are copies too.
        has_copies = count > len(start.walkers.ages) or start.settling is not None
        start = start._replace(walkers=resized(start.walkers, count), settling=None)
        start = start.entering("evaluate_burn_in" if has_copies else "evaluate")
    if start.stage == "evaluate_burn_in":
        start = burn_in(job, start, Stream.EVALUATE_BURN_IN, adaptation=0.0, repeat=repeat)
    start = start.entering("evaluate")
    done = int(start.state.step)
    asked = job.settings.evaluate
    steps = _next_length(asked, done) if asked.target_error else max(done, asked.steps)
    series = Series(steps, done, start.columns or {})
    columns, grid = series.columns, density_grid(job)
    states = (start.spectrum.n_states,) if start.spectrum else ()
    prefixes = [prefix_of(number, start.first_trained) for number in range(math.prod(states))]
    counts = start.density
    if grid and counts is None:
        counts = np.zeros((*states, *grid.shape), np.int64)
    sums = start.walker_sums if done else np.tile(empty_sums(count), (*states, 1, 1))
    # Each state's part of the two, which the steps add to in place.
    totals = {
        prefix + name: own
        for name, whole in {"density/counts": counts, "walkers/sums": sums}.items()
        if whole is not None
        for prefix, own in zip(prefixes, whole if states else [whole], strict=True)
    }
    start = start._replace(columns=columns, density=counts, walker_sums=sums)
    chain = evaluation_chain(job, start, repeat)

    def is_precise_enough(number: int) -> bool:
        nonlocal steps
        if number < steps or not asked.target_error:
            return False
        errors = (energy_error(columns[x + "energy"], totals.get(x + "walkers/sums")) for x in prefixes)
        error = job.backend.team.broadcast(max(errors))
        if error <= asked.target_error:
            return True
        job.journal.say(
            f"The error bar is {error:.2g} Ha after {number} steps. Reaching {asked.target_error:g} "
            f"will take about {number * (error / asked.target_error) ** 2:,.0f} in all."
        )
        steps = progress.total = _next_length(asked, number)
        series.resize(steps)
        return False

    with (
        job.table("evaluate", done) as table,
        Progress(job.journal, "evaluate", steps, done=done, lines=10) as progress,
    ):
        for number, report in take_steps(
            job, chain, max(done, asked.most_steps), save, table, is_precise_enough
        ):
            row = picked(report, (*COLUMNS, "spin_squared"))
            table.append({"step": number} | row)
            if 0 in of_all_states(report, "samples"):
                raise Diverged(
                    f"no walker has a finite energy at evaluation step {number}. "
                    "Train again with a lower optimizer.learning_rate or with run.precision=float64."
                )
            report |= {
                name: to_input(x, start.axes) for name, x in report.items() if plain_name(name) in VECTORS
            }
            for prefix in prefixes:
                energies = report.pop(prefix + "walkers/energies")
                if sums is not None:
                    add_energies(totals[prefix + "walkers/sums"], energies)
                if grid:
                    inside = grid.tally(
                        totals[prefix + "density/counts"], report.pop(prefix + "density/positions")
                    )
                    report[prefix + "density/inside"] = inside / row[prefix + "samples"]
            series.record(number, row | {name: x for name, x in report.items() if "/" in name})
            progress.update(number, running_energy(columns["energy"][:number]))
    return columns | totals


def _next_length(asked: EvaluateSettings, done: int) -> int:
    """The error bar is judged only at these lengths, so that a resumed evaluation ends at the same step."""
    length = max(asked.steps, FEWEST_STEPS)
    while length <= done:
        length = math.ceil(length * _EXTENSION)
    return max(done, min(length, asked.most_steps))


def density_grid(job: Job) -> Grid | None:
    asked = job.settings.evaluate
    return Grid.around(job.molecule, asked) if "density" in asked.observables else None
