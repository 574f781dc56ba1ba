"""The `batch` command: checks the job now, so that it does not fail after hours in a queue."""

import os
from argparse import Namespace

from qmc_mpi.cli.own_program import program
from qmc_mpi.config.carrying_on import carried_on
from qmc_mpi.config.loading import load
from qmc_mpi.config.scanning import Scan
from qmc_mpi.config.settings import Settings
from qmc_mpi.config.soundness import check_sound
from qmc_mpi.errors import InputError
from qmc_mpi.parallel.batch.resources import Resources
from qmc_mpi.parallel.batch.restarts import MOST_RESTARTS, Restarts
from qmc_mpi.parallel.batch.script import job_script, launcher_command, submit
from qmc_mpi.parallel.job_arrays import first_index
from qmc_mpi.parallel.launch import backend_name
from qmc_mpi.parallel.team import Team
from qmc_mpi.storage.journal import show
from qmc_mpi.storage.scan_directory import check_free_for_scan, stored_scan
from qmc_mpi.workflows.default_recipe import with_default_recipe
from qmc_mpi.workflows.requests import (
    REQUESTS,
    TASK,
    Command,
    launch_settings,
    resumed_command,
    run_path,
)

_TAKE_INPUT = ("run", "scan")


def batch(team: Team, command: Command, arguments: Namespace) -> None:
    team.on_leader(lambda: show(_script_or_receipt(_wrapped(command), arguments)))


def _script_or_receipt(wrapped: Command, arguments: Namespace) -> str:
    task = _first_task(wrapped, arguments)
    settings = _checked_settings(wrapped, task)
    launcher = arguments.launcher or ("srun" if arguments.scheduler == "slurm" else "mpirun")
    if launcher == "srun" and arguments.scheduler != "slurm":
        raise InputError("--launcher srun needs --scheduler slurm. Leave it out.")
    job = _resources(arguments, settings)
    if job.bind_gpus and (launcher != "srun" or job.gpus_per_node != job.ranks_per_node):
        raise InputError("--bind-gpus needs srun and a GPU for each rank. Leave it out.")
    is_dmc = wrapped.name == "dmc" or (wrapped.name == "resume" and resumed_command(wrapped, task) == "dmc")
    _check_fit(job, settings, settings.dmc_walkers if is_dmc else None)

    words = [wrapped.name, *([] if wrapped.name == "doctor" else [wrapped.subject]), *wrapped.overrides]
    if wrapped.output:
        words.append(f"--output={wrapped.output}")
    if arguments.max_restarts is not None and arguments.scheduler != "slurm":
        raise InputError("--max-restarts needs --scheduler slurm: only its jobs requeue. Leave it out.")
    restarts = None
    if wrapped.name != "doctor" and arguments.scheduler == "slurm":
        most = MOST_RESTARTS if arguments.max_restarts is None else arguments.max_restarts
        path = run_path(wrapped) if wrapped.name in _TAKE_INPUT else wrapped.subject
        restarts = Restarts(most, (path,) if task is None else tuple(path.split(TASK)))
    elif wrapped.name != "doctor" and job.seconds and not settings.run.walltime:
        # These schedulers give no warning, so the job watches the clock itself.
        words.append(f"run.walltime={job.seconds - job.warning_seconds}s")
    start = launcher_command(launcher, job, needs_mpi=settings.run.backend != "serial")
    script = job_script(
        arguments.scheduler, job, start, words, arguments.setup, restarts, program=program(wrapped.own)
    )
    return submit(arguments.scheduler, script) + "\n" if arguments.submit else script


def _first_task(wrapped: Command, arguments: Namespace) -> int | None:
    """The number of the task whose input is checked, if the job's words stand for several."""
    is_several = arguments.nodes * (arguments.ranks_per_node or arguments.gpus_per_node or 1) > 1
    if is_several and _is_serial(wrapped):
        return 0
    is_numbered = any(TASK in word for word in (*arguments.overrides, arguments.output or ""))
    return first_index(arguments.directive) if is_numbered else None


def _check_fit(job: Resources, settings: Settings, walkers: int | None = None) -> None:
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
    if (walkers := walkers or min(settings.sampler.walkers, settings.evaluation_walkers)) < shards:
        raise InputError(
            f"{walkers} walkers are fewer than the {shards} ranks or devices. Ask for more walkers."
        )


def _wrapped(given: Command) -> Command:
    """The command that the job runs."""
    words = list(given.overrides)
    command = words.pop(0) if words and words[0] in (*REQUESTS, "doctor") else "run"
    if command != "doctor" and not words:
        raise InputError("batch needs an INPUT, as in 'qmc-mpi batch LiH --scheduler slurm'.")
    if command not in _TAKE_INPUT and given.output:
        raise InputError(f"{command} takes no -o. Leave it out.")
    subject = "" if command == "doctor" else words.pop(0)
    return Command(command, subject, words, given.output, given.own)


def _checked_settings(wrapped: Command, task: int | None) -> Settings:
    if wrapped.name == "doctor":
        return load("H", wrapped.overrides).settings
    calculation, directory = REQUESTS[wrapped.name](wrapped, task)
    if isinstance(calculation, Scan):
        stored = stored_scan(directory)
        calculation = carried_on(with_default_recipe(calculation, stored), stored)
        check_free_for_scan(directory, calculation)
        check_sound(calculation, stored)
    elif wrapped.name == "run":
        stored = directory.stored_settings()
        calculation = carried_on(with_default_recipe(calculation, stored), stored)
        directory.check_free_for(calculation.settings)
        check_sound(calculation, stored)
    elif wrapped.name == "resume":
        check_sound(calculation, directory.stored_settings())
    elif wrapped.name == "dmc":
        directory.check_free_for_dmc(calculation.settings)
    if wrapped.name in _TAKE_INPUT:
        folder = next(filter(os.path.exists, (directory.path.absolute(), *directory.path.absolute().parents)))
        if not (os.path.isdir(folder) and os.access(folder, os.W_OK)):
            raise InputError(f"cannot write to {directory.path}. Choose another directory with -o.")
    return calculation.settings


def _is_serial(wrapped: Command) -> bool:
    settings = launch_settings(wrapped)
    return settings is not None and settings.backend == "serial"


def _resources(arguments: Namespace, settings: Settings) -> Resources:
    gpus, run = arguments.gpus_per_node, settings.run
    ranks = arguments.ranks_per_node or (1 if run.backend == "pmap" else gpus or 1)
    return Resources(
        name=arguments.name,
        nodes=arguments.nodes,
        ranks_per_node=ranks,
        gpus_per_node=gpus,
        cores_per_rank=arguments.cores,
        bind_gpus=arguments.bind_gpus,
        memory=arguments.memory,
        time=arguments.time,
        account=arguments.account,
        partition=arguments.partition,
        directives=tuple(arguments.directive),
    )
