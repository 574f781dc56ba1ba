"""Sets a job up: devices, the last checks, and the opening lines of its log."""

import socket
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from qmc_mpi.ansatz import build_wavefunction
from qmc_mpi.config.loading import Calculation
from qmc_mpi.errors import InputError, QmcError
from qmc_mpi.parallel.start import numerics, start_backend
from qmc_mpi.parallel.team import Team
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
    team.everywhere(lambda: _check_walkers(counts, backend.shards, "ranks" if team.size > 1 else "devices"))
    journal = Journal(speaks=team.is_leader, columns=terminal_columns())
    with numerics(settings.run):
        wavefunction = build_wavefunction(settings.ansatz, molecule)
        try:
            yield Job(settings, molecule, wavefunction, backend, directory, journal, started)
        except BaseException as error:
            # The failure may be the disk's own.
            with suppress(OSError):
                is_expected = isinstance(error, QmcError | KeyboardInterrupt)
                journal.record(
                    f"Stopped: {error or 'interrupted'}" if is_expected else traceback.format_exc()
                )
            raise


def introduce(job: Job, notes: tuple[str, ...]) -> None:
    """Every process must call this."""
    settings, backend, say = job.settings, job.backend, job.journal.say
    say(f"qmc-mpi {__version__}, writing to {job.directory.path}")
    say(job.molecule.description)
    for note in notes:
        say(note)
    say(f"{settings.ansatz.name}: {job.wavefunction.n_parameters:,} parameters, {settings.run.precision}")
    say(f"Backend {backend.name}: {backend.team.size} rank(s), {backend.shards} shard(s) of walkers")
    ranks = backend.team.gather(
        (socket.gethostname(), backend.hardware.description, backend.hardware.warnings)
    )
    for rank, (host, description, _) in enumerate(ranks):
        say(f"  rank {rank} on {host}: {description}")
    for warning in dict.fromkeys(warning for *_, warnings in ranks for warning in warnings):
        job.journal.warn(warning)
    if settings.run.debug:
        say("Debug mode: nothing is jitted, so this is slow, and the first NaN stops the run.")


def _check_walkers(counts: dict[str, int], shards: int, what: str) -> None:
    for key, count in counts.items():
        if count < shards:
            raise InputError(
                f"{key} is {count}, fewer than the {shards} {what}. It is the total over all of them: "
                f"raise it, or use fewer {what}."
            )
