"""The walk at one time step. It has a folder of its own, with its table and checkpoints."""

import hashlib
import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from qmc_mpi.config.settings import Settings
from qmc_mpi.errors import InputError
from qmc_mpi.estimators.dmc import series_doubts, time_step_result
from qmc_mpi.estimators.trust import Doubt
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.sampling.streams import Stream
from qmc_mpi.sampling.walkers import resized
from qmc_mpi.stages.chain import Chain
from qmc_mpi.stages.dmc_guards import check_step
from qmc_mpi.stages.dmc_scales import equilibration, scales_of, with_lengths
from qmc_mpi.stages.job import Job
from qmc_mpi.stages.programs import Program
from qmc_mpi.stages.progress import Progress, running_energy
from qmc_mpi.stages.saving import filled, hash_parameters, save
from qmc_mpi.stages.series import Series
from qmc_mpi.stages.snapshot import Snapshot
from qmc_mpi.stages.stepping import stop_if_asked, take_steps
from qmc_mpi.steps.dmc import COLUMNS, dmc_step, first_state
from qmc_mpi.storage.atomic import writing_to
from qmc_mpi.storage.checkpoint import Checkpoint, array_group
from qmc_mpi.storage.checkpoint_folder import DMC_STAGES
from qmc_mpi.storage.run_directory import RunDirectory


def settled(settings: Settings, molecule: Molecule, run: RunDirectory, parameters_hash: str) -> Settings:
    """With what the dmc section leaves open chosen. A command that began a walk finds it again."""

    def having(scales: str) -> Settings:
        return settings.model_copy(update={"dmc": settings.dmc.model_copy(update={"scales": scales})})

    def has_begun(scales: str) -> bool:
        first = (settings.dmc.time_step or ())[:1]
        return any(_folder(having(scales), run, parameters_hash, x).path.is_dir() for x in first)

    scales = settings.dmc.scales or (
        "fixed" if has_begun("fixed") and not has_begun("nuclear") else "nuclear"
    )
    return settings.model_copy(update={"dmc": with_lengths(molecule, having(scales).dmc)})


def walk(job: Job, trained: Snapshot, time_step: float) -> tuple[dict[str, Any], list[Doubt]]:
    """Goes on from what its folder holds, with `settled` settings. Returns this time step's result."""
    asked, run = job.settings.dmc, job.directory
    assert asked.steps is not None
    scales, skipped = scales_of(job.molecule, asked), equilibration(job.molecule, asked, time_step)
    steps = skipped + asked.steps
    folder = _folder(job.settings, run, hash_parameters(trained.state.parameters), time_step)
    job = replace(job, directory=folder, within=run.path)
    start = _start(job, trained, time_step)
    done = int(start.state.step)
    series = Series(max(steps, done), done, start.columns or {})
    if done:
        count = (
            f"{done} steps, of which {steps} are asked for,"
            if done > steps
            else f"{done} of its {steps} steps"
        )
        job.journal.say(f"Time step {time_step:g} has {count} in {job.directory.path}")
    if done < steps:
        _take(job, dmc_chain(job, start._replace(columns=series.columns), time_step), series, steps)
    columns = {name: values[:steps] for name, values in series.columns.items()}
    found = time_step_result(columns, time_step, skipped, scales.relaxation)
    found["table"] = str(folder.table("dmc").relative_to(run.path))
    return found, list(series_doubts(columns, found, scales.relaxation))


def dmc_chain(job: Job, start: Snapshot, time_step: float) -> Chain:
    count = len(start.walkers.ages)
    charges = job.probed.cusp_charges, scales_of(job.molecule, job.settings.dmc).squared_charges
    program = Program(partial(dmc_step, job.system(count), *charges), (dmc_step, count, charges))
    # Each time step has random numbers of its own, whichever others are asked for.
    return Chain(job, program, start, Stream.DMC, int(np.float64(time_step).view(np.uint64)))


def _take(job: Job, chain: Chain, series: Series, steps: int) -> None:
    state: Any = chain.start.state
    done, time_step = int(state.step), float(state.time_step)
    skipped = equilibration(job.molecule, job.settings.dmc, time_step)
    with (
        job.table("dmc", done) as table,
        Progress(job.journal, f"dmc {time_step:g}", steps, done=done, lines=20) as progress,
    ):
        for number, report in take_steps(job, chain, steps, save, table):
            row = {name: report[name] for name in COLUMNS}
            table.append({"step": number} | row)
            series.record(number, row)
            check_step(series.columns, number, time_step, len(state.weights))
            status = (
                running_energy(series.columns["energy"][skipped:number])
                if number > skipped
                else "equilibrating"
            )
            progress.update(number, f"{status}  acceptance {row['acceptance']:.3f}")
    end = save(job, chain)
    if time_step in (job.settings.dmc.time_step or ())[:-1]:
        stop_if_asked(job, end)


def _folder(settings: Settings, run: RunDirectory, parameters_hash: str, time_step: float) -> RunDirectory:
    """Named after all that decides the walk, so that no walk overwrites or continues another."""
    identity = [parameters_hash, time_step, settings.dmc_walkers]
    identity += [settings.run.seed, settings.run.precision, settings.run.matmul_precision]
    if settings.dmc.scales != "fixed":
        identity.append(settings.dmc.scales)
    digest = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:10]
    return RunDirectory(run.dmc.path / f"{time_step:g}-{digest}")


def _start(job: Job, trained: Snapshot, time_step: float) -> Snapshot:
    positions = resized(trained.walkers, job.settings.dmc_walkers).positions
    state: Any
    walkers: Any
    state, walkers = first_state(trained.state.parameters, time_step, positions)
    columns = None
    if saved := job.write(lambda: _newest(job)):
        state, walkers = job.backend.team.everywhere(
            lambda: (filled(state, saved), filled({"walkers": walkers}, saved)["walkers"])
        )
        columns = array_group(saved.arrays, "evaluation")
    return Snapshot(state, walkers, None, "dmc", columns=columns, axes=trained.axes)


def _newest(job: Job) -> Checkpoint | None:
    folder, damaged = job.directory, list[Path]()
    with writing_to(folder.path):
        folder.path.mkdir(parents=True, exist_ok=True)
    saved = folder.saved.newest(DMC_STAGES, damaged.append)
    if damaged and saved is None:
        raise InputError(
            f"every checkpoint in {folder.checkpoints} is damaged. Restore one, or move them away."
        )
    for path in damaged:
        job.journal.warn(f"{path} is damaged. Falling back to {saved and saved.path}.")
    folder.saved.retire(damaged, "damaged")
    return saved
