"""Checks a job before it is handed in, so that it does not fail after hours in a queue."""

import os
from argparse import Namespace
from pathlib import Path
from typing import NamedTuple

from qmc_mpi.cli.batch_options import TIMERS
from qmc_mpi.cli.scaling import check_sweep, scaling_folder
from qmc_mpi.cli.timed_jobs import check_can_be_timed
from qmc_mpi.config.grid import parse_axes
from qmc_mpi.config.loading import load
from qmc_mpi.config.relaxing import check_retrains
from qmc_mpi.config.resolution import Calculation
from qmc_mpi.config.scanning import Scan
from qmc_mpi.config.soundness import check_reads_no_run
from qmc_mpi.errors import InputError
from qmc_mpi.parallel.batch.resources import Resources
from qmc_mpi.parallel.launch import backend_name
from qmc_mpi.storage.run_directory import RunDirectory, load_stored
from qmc_mpi.storage.scan_directory import check_free_for_relaxation, check_free_for_scan, stored_series
from qmc_mpi.workflows.campaign import plan_campaign
from qmc_mpi.workflows.many_runs import changes_for_all, is_tree, outermost
from qmc_mpi.workflows.preflight import as_run_takes_it, check_would_run
from qmc_mpi.workflows.requests import LOADERS, REQUESTS, Command, as_a_new_run, resumed_command


class Piece(NamedTuple):
    """What a job does in one directory."""

    work: str  # run, scan, relax, evaluate, dmc, doctor, bench or compare
    calculation: Calculation
    directory: RunDirectory


def checked_pieces(wrapped: Command, task: int | None, arguments: Namespace) -> list[Piece]:
    if wrapped.name == "doctor":
        return [Piece("doctor", load("H", wrapped.overrides), RunDirectory(Path()))]
    if wrapped.name in TIMERS:
        calculation = as_a_new_run(wrapped, task)
        check_reads_no_run(wrapped.name, calculation.settings)
        if wrapped.name == "compare":
            check_can_be_timed("compare", calculation.settings)
        if arguments.ranks:
            check_sweep(calculation.settings, arguments)
            _check_writable(scaling_folder(wrapped))
        return [Piece(wrapped.name, calculation, RunDirectory(Path()))]
    if wrapped.name == "campaign":
        planned = plan_campaign(wrapped, parse_axes(arguments.vary), 1)
        _check_writable(planned[0].directory.path.parent)
        return [Piece("run", each.calculation, each.directory) for each in planned]
    if wrapped.name == "resume" and is_tree(wrapped, task):
        directories = outermost(Path(wrapped.subject))
        changes_for_all(directories, wrapped.overrides)
        return [_of_a_tree(each, wrapped) for each in directories]
    calculation, directory = REQUESTS[wrapped.name](wrapped, task)
    work = resumed_command(wrapped, task) if wrapped.name == "resume" else wrapped.name
    # A job that waits for another will find that one's run trained by then.
    waits = any(word in text for text in arguments.directive for word in ("depend", "after", "done("))
    if work in LOADERS:
        stored = stored_series(directory, work) if work != "run" else directory.stored_settings()
        calculation = as_run_takes_it(calculation, stored)
        if isinstance(calculation, Scan):
            check_free_for_scan(directory, calculation)
        elif work == "relax":
            check_retrains(calculation)
            check_free_for_relaxation(directory, calculation.settings)
        elif wrapped.name == "run":
            directory.check_free_for(calculation.settings)
        check_would_run(calculation, stored, waits=waits)
        _check_writable(directory.path)
    elif work == "dmc":
        directory.check_free_for_dmc(calculation.settings)
        if not waits:
            from qmc_mpi.workflows.dmc import plan_dmc

            calculation = plan_dmc(calculation, directory).calculation
    return [Piece(work, calculation, directory)]


def _of_a_tree(directory: RunDirectory, wrapped: Command) -> Piece:
    if work := directory.series:
        return Piece(work, LOADERS[work](str(directory.series_config(work)), wrapped.overrides), directory)
    calculation = load_stored(directory.settings_file, lambda path: load(path, wrapped.overrides))
    return Piece("run", calculation, directory)


def _check_writable(path: Path) -> None:
    folder = next(filter(os.path.exists, (path.absolute(), *path.absolute().parents)))
    if not (os.path.isdir(folder) and os.access(folder, os.W_OK)):
        raise InputError(f"cannot write to {path}. Choose another directory with -o.")


def check_fit(job: Resources, piece: Piece, *, has_walkers_for_each: bool) -> None:
    settings = piece.calculation.settings
    walkers = settings.dmc_walkers if piece.work == "dmc" else None
    if isinstance(piece.calculation, Scan) and settings.trains_one_network:
        walkers = min(
            piece.calculation.shared_training().settings.sampler.walkers, settings.evaluation_walkers
        )
    run, gpus, ranks = settings.run, job.gpus_per_node, job.ranks_per_node
    backend = backend_name(run, job.ranks)
    # A site may have a directive of its own for GPUs.
    if run.device == "gpu" and not gpus and not job.directives:
        raise InputError("run.device is gpu, but the job asks for no GPU. Add --gpus-per-node.")
    if 0 < gpus < ranks and not run.share_gpus and run.device != "cpu":
        raise InputError(
            f"{ranks} ranks a node would share {gpus} GPU(s). Ask for fewer, or set run.share_gpus=true."
        )
    one_card_each = backend in ("serial", "mpi")
    if one_card_each and gpus > ranks:
        raise InputError(
            f"{ranks} rank(s) a node would leave {gpus - ranks} GPU(s) idle. Leave out --ranks-per-node."
        )
    devices = 1 if one_card_each else run.local_devices or max(1, gpus // ranks)
    shards = 1 if backend == "serial" else job.ranks * devices
    walkers = walkers or min(settings.sampler.walkers, settings.evaluation_walkers)
    if walkers < shards and not has_walkers_for_each:
        raise InputError(
            f"{walkers} walkers are fewer than the {shards} ranks or devices. Ask for more walkers."
        )
