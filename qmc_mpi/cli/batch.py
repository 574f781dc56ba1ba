"""The `batch` command: a job script for any of the commands that compute."""

import os
import re
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from qmc_mpi.cli.batch_checks import Piece, check_fit, checked_pieces
from qmc_mpi.cli.batch_estimates import node_memory, time_fit
from qmc_mpi.cli.batch_options import TIMERS, check_options_apply, passed_options, starts_own_ranks
from qmc_mpi.cli.own_program import program
from qmc_mpi.errors import InputError
from qmc_mpi.parallel.batch.resources import Resources
from qmc_mpi.parallel.batch.restarts import MOST_RESTARTS, Restarts
from qmc_mpi.parallel.batch.script import job_script, launcher_command, launcher_needs, submit
from qmc_mpi.parallel.job_arrays import first_index
from qmc_mpi.parallel.team import Team
from qmc_mpi.storage.journal import show
from qmc_mpi.workflows.requests import LOADERS, REQUESTS, TASK, Command, launch_settings, run_path

_TAKE_INPUT = (*LOADERS, "campaign")
# They keep no run, so there is nothing to stop in time or to carry on.
_KEEP_NO_RUN = ("doctor", *TIMERS)


def batch(team: Team, command: Command, arguments: Namespace) -> None:
    team.on_leader(lambda: show(_script_or_receipt(_wrapped(command), arguments)))


def _script_or_receipt(wrapped: Command, arguments: Namespace) -> str:
    check_options_apply(wrapped.name, arguments)
    task = _first_task(wrapped, arguments)
    pieces = checked_pieces(wrapped, task, arguments)
    run = pieces[0].calculation.settings.run
    launcher = arguments.launcher or ("srun" if arguments.scheduler == "slurm" else "mpirun")
    if launcher == "srun" and arguments.scheduler != "slurm":
        raise InputError("--launcher srun needs --scheduler slurm. Leave it out.")
    job = _resources(wrapped, arguments, pieces)
    if job.bind_gpus and (launcher != "srun" or job.gpus_per_node != job.ranks_per_node):
        raise InputError("--bind-gpus needs srun and a GPU for each rank. Leave it out.")
    for piece in pieces:
        check_fit(job, piece, has_walkers_for_each=arguments.weak)

    words = [wrapped.name, *([] if wrapped.name == "doctor" else [wrapped.subject]), *wrapped.overrides]
    words += [f"--vary={text}" for text in arguments.vary] + [f"--only={TASK}"] * bool(job.tasks)
    if wrapped.output:
        words.append(f"--output={wrapped.output}")
    if arguments.max_restarts is not None and arguments.scheduler != "slurm":
        raise InputError("--max-restarts needs --scheduler slurm: only its jobs requeue. Leave it out.")
    restarts, keeps_run = None, wrapped.name not in _KEEP_NO_RUN
    if not keeps_run and (arguments.max_restarts is not None or arguments.step_seconds):
        raise InputError(f"{wrapped.name} keeps no run. Leave out --max-restarts and --step-seconds.")
    if keeps_run and arguments.scheduler == "slurm":
        most = MOST_RESTARTS if arguments.max_restarts is None else arguments.max_restarts
        path = run_path(wrapped) if wrapped.name in _TAKE_INPUT else wrapped.subject
        of_tasks = tuple(str(piece.directory.path) for piece in pieces) if job.tasks else ()
        restarts = Restarts(most, (path,) if task is None else tuple(path.split(TASK)), of_tasks)
    elif keeps_run and job.seconds and not run.walltime:
        # These schedulers give no warning, so the job watches the clock itself.
        words.append(f"run.walltime={job.seconds - job.warning_seconds}s")
    is_starter = starts_own_ranks(wrapped.name, arguments)
    start = launcher_command(
        launcher, job, needs_mpi=is_starter or run.backend != "serial", is_template=is_starter
    )
    words += passed_options(wrapped.name, arguments, job, start)
    script = job_script(
        arguments.scheduler,
        job,
        [] if is_starter else start,
        words,
        arguments.setup,
        restarts,
        program=program(wrapped.own),
        for_launcher=launcher_needs(start),
    )
    if arguments.step_seconds:
        # Standard output is the script.
        fit = time_fit(job, pieces, arguments.step_seconds, restarts.most if restarts else None)
        print(f"qmc-mpi: {fit}", file=sys.stderr)
    return submit(arguments.scheduler, script) + "\n" if arguments.submit else script


def _first_task(wrapped: Command, arguments: Namespace) -> int | None:
    """The number of the task whose input is checked, if the job's words stand for several."""
    is_several = arguments.nodes * (arguments.ranks_per_node or arguments.gpus_per_node or 1) > 1
    if is_several and _is_serial(wrapped):
        return 0
    is_numbered = any(TASK in word for word in (*arguments.overrides, arguments.output or ""))
    return first_index(arguments.directive) if is_numbered else None


def _wrapped(given: Command) -> Command:
    """The command that the job runs."""
    words = list(given.overrides)
    command = words.pop(0) if words and words[0] in (*REQUESTS, "campaign", *_KEEP_NO_RUN) else "run"
    if command != "doctor" and not words:
        raise InputError("batch needs an INPUT, as in 'qmc-mpi batch LiH --scheduler slurm'.")
    if command not in (*_TAKE_INPUT, "bench") and given.output:
        raise InputError(f"{command} takes no -o. Leave it out.")
    subject = "" if command == "doctor" else words.pop(0)
    return Command(command, subject, words, given.output, given.own)


def _is_serial(wrapped: Command) -> bool:
    settings = launch_settings(wrapped)
    return settings is not None and settings.backend == "serial"


def _resources(wrapped: Command, arguments: Namespace, pieces: list[Piece]) -> Resources:
    gpus, run = arguments.gpus_per_node, pieces[0].calculation.settings.run
    # With an array of the user's own, or independent ranks, the processes share the runs out as they go.
    is_array = wrapped.name == "campaign" and len(pieces) > 1 and run.backend != "serial"
    is_one_process = run.backend == "pmap" and not starts_own_ranks(wrapped.name, arguments)
    job = Resources(
        name=_job_name(wrapped) if arguments.name is None else arguments.name,
        nodes=arguments.nodes,
        ranks_per_node=arguments.ranks_per_node or (1 if is_one_process else gpus or 1),
        gpus_per_node=gpus,
        cores_per_rank=arguments.cores,
        bind_gpus=arguments.bind_gpus,
        memory=None if arguments.memory == "site" else arguments.memory,
        time=arguments.time,
        account=arguments.account,
        partition=arguments.partition,
        directives=tuple(arguments.directive),
        tasks=len(pieces) if is_array and first_index(arguments.directive) is None else None,
    )
    # Slurm refuses --mem beside --mem-per-cpu.
    is_settled = arguments.memory is not None or any("mem" in text.lower() for text in job.directives)
    if is_settled or wrapped.name == "doctor":
        return job
    return replace(job, memory=node_memory(job, pieces, wrapped.own.network))


def _job_name(wrapped: Command) -> str:
    if wrapped.name == "doctor":
        return "qmc-mpi"
    path = Path(os.path.abspath((wrapped.name == "campaign" and wrapped.output) or wrapped.subject))
    name = path.stem if wrapped.name in (*LOADERS, *TIMERS) else path.name
    name = re.sub(r"[^\w.+-]+", "-", name.replace(TASK, ""), flags=re.ASCII).strip(".+-_")[:40]
    # Some versions of PBS want a letter first.
    return name if name[:1].isalpha() else f"qmc-mpi-{name}".rstrip("-")
