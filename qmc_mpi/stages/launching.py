"""Sets a job up: devices, the last checks, and the opening lines of its log."""

import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain

from qmc_mpi.ansatz import build_wavefunction
from qmc_mpi.config.loading import Calculation
from qmc_mpi.errors import InputError, QmcError
from qmc_mpi.parallel.hardware import describe_rank, rank_map
from qmc_mpi.parallel.start import numerics, start_backend
from qmc_mpi.parallel.team import IndependentTask, Team
from qmc_mpi.parallel.terminal import terminal_columns
from qmc_mpi.stages.job import Job
from qmc_mpi.storage.journal import Journal
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.version import __version__


@contextmanager
def open_job(team: Team, calculation: Calculation, directory: RunDirectory, *, trains: bool) -> Iterator[Job]:
    """Compiles nothing and writes nothing."""
    started = time.monotonic()
    settings, molecule = calculation.settings, calculation.molecule
    backend = start_backend(team, settings.run)
    counts = {"sampler.walkers": settings.sampler.walkers} if trains or not settings.evaluate.walkers else {}
    counts |= {"evaluate.walkers": settings.evaluate.walkers} if settings.evaluate.walkers else {}
    team.everywhere(
        lambda: _check_walkers(counts, backend.shards, "ranks" if backend.shards == team.size else "devices")
    )
    placement = rank_map(team, backend.hardware, backend.hardware.seat)
    # Independent tasks share one screen: they name themselves, and draw no bar.
    label = f"[task {team.launch.rank}] " if isinstance(team, IndependentTask) else ""
    journal = Journal(speaks=team.is_leader, columns=None if label else terminal_columns(), label=label)
    with numerics(settings.run), journal.never_silent():
        wavefunction = build_wavefunction(settings.ansatz, molecule)
        try:
            yield Job(settings, molecule, wavefunction, backend, directory, journal, placement, started)
        except BaseException as error:
            # The failure may be the disk's own.
            with suppress(OSError):
                is_expected = isinstance(error, QmcError | KeyboardInterrupt)
                journal.record(
                    f"Stopped: {str(error) or 'interrupted'}" if is_expected else traceback.format_exc()
                )
            raise


def introduce(job: Job, notes: tuple[str, ...]) -> None:
    """Every process must call this."""
    settings, backend, say = job.settings, job.backend, job.journal.say
    say(f"qmc-mpi {__version__}, writing to {job.directory.path}")
    transport = f", {backend.gpu_transport}" if backend.gpu_transport else ""
    say(f"Backend {backend.name}: {backend.team.size} rank(s), {backend.shards} shard(s){transport}")
    for rank in job.placement:
        say(f"  {describe_rank(rank)}")
    for warning in dict.fromkeys(chain(*backend.team.gather(backend.hardware.warnings))):
        job.journal.warn(warning)
    say(job.molecule.description)
    for note in notes:
        say(note)
    say(f"{settings.ansatz.name}: {job.wavefunction.n_parameters:,} parameters, {settings.run.precision}")
    if settings.run.debug:
        say("Debug mode: nothing is jitted, so this is slow, and the first NaN stops the run.")


def _check_walkers(counts: dict[str, int], shards: int, what: str) -> None:
    for key, count in counts.items():
        if count < shards:
            raise InputError(
                f"{key} is {count}, fewer than the {shards} {what}. It is the total over all of them: "
                f"raise it, or use fewer {what}."
            )
