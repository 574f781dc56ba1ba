"""Sets a job up: devices, the last checks, and the opening lines of its log."""

import math
import re
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain

from qmc_mpi.ansatz import build_wavefunction
from qmc_mpi.config.own_parts import NO_PARTS, OwnParts
from qmc_mpi.config.resolution import Calculation
from qmc_mpi.config.settings import Settings
from qmc_mpi.config.soundness import check_installed, check_walkers, walker_counts
from qmc_mpi.errors import QmcError, WriteFailed
from qmc_mpi.parallel import stop_signals
from qmc_mpi.parallel.compilation_cache import caching
from qmc_mpi.parallel.hardware import describe_rank, rank_map
from qmc_mpi.parallel.placement import crowding
from qmc_mpi.parallel.start import check_script_left_jax_alone, numerics, start_backend
from qmc_mpi.parallel.team import Team
from qmc_mpi.parallel.terminal import terminal_columns
from qmc_mpi.stages.job import Carried, Job, Listener
from qmc_mpi.stages.probing import probe_script
from qmc_mpi.stages.programs import Programs
from qmc_mpi.storage.journal import Journal
from qmc_mpi.storage.lock import DirectoryLock
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.version import __version__
from qmc_mpi.workflows.memory import check_fits, memory_need


def new_series(stored: Settings | None = None) -> Carried:
    """For the jobs of one command. `stored` are the series' settings, if an earlier command began it."""
    return Carried(Programs(), stored=stored)


@contextmanager
def open_job(
    team: Team,
    calculation: Calculation,
    directory: RunDirectory,
    *,
    trains: bool,
    lock: DirectoryLock | None = None,
    began: float | None = None,
    own: OwnParts = NO_PARTS,
    on_step: Listener | None = None,
    carried: Carried | None = None,
    counts: dict[str, int] | None = None,
) -> Iterator[Job]:
    """Compiles no step and writes nothing. run.walltime counts from `began`, by time.monotonic().

    `counts` are the job's walkers by their settings' keys, if not training's and evaluation's.
    """
    started = time.monotonic()
    settings, molecule = calculation.settings, calculation.molecule
    team.on_leader(lambda: check_installed(settings))
    # A script may bring its parts on some ranks only, which is refused below.
    team.everywhere(lambda: check_script_left_jax_alone(team, settings.run) if own else None)
    backend = start_backend(team, settings.run)
    stop_signals.reclaim()
    carried = carried or new_series()
    carried.pacer.set_deadline(settings.run, began or started, asks_scheduler=team.is_leader)
    shard_name = "ranks" if backend.shards == team.size else "devices"
    geometries = calculation.molecules if len(calculation.molecules) > 1 else ()
    counts = {"scan.walkers": settings.sampler.walkers} if geometries else counts
    counts = counts or walker_counts(settings, trains=trains)
    team.everywhere(lambda: check_walkers(counts, backend.shards, shard_name))
    placement = rank_map(team, backend.hardware, backend.hardware.seat)
    journal = Journal.of(team.is_leader, team.task, terminal_columns())
    cache = caching(settings.run.compilation_cache, writes=backend.writes_programs())
    crowded = crowding(placement, backend.shards)
    with numerics(settings.run), cache as cache_warning, journal.never_silent():
        wavefunction = team.everywhere(lambda: build_wavefunction(settings.ansatz, molecule, own.network))
        job = Job(
            settings,
            molecule,
            wavefunction,
            backend,
            directory,
            journal,
            placement,
            started,
            carried.programs,
            probe_script(team, own, settings, molecule),
            pacer=carried.pacer,
            lock=lock,
            own=own,
            on_step=on_step,
            lengthened_by=carried.lengthened_by,
            geometries=geometries,
            warnings=(*backend.hardware.warnings, *filter(None, [cache_warning, crowded])),
        )
        with _failures_recorded(job), _memory_explained(job):
            yield job


@contextmanager
def _failures_recorded(job: Job) -> Iterator[None]:
    """In run.log, also those of other ranks."""
    team = job.backend.team
    if team.watchdog:
        team.watchdog.record = job.journal.record
    try:
        yield
    except BaseException as error:
        is_expected = isinstance(error, QmcError | KeyboardInterrupt)
        is_shared = team.size == 1 or (isinstance(error, QmcError) and error.on_every_rank)
        # The failure may be the disk's own.
        with suppress(WriteFailed):
            if is_shared or not team.watchdog:
                job.journal.record(
                    f"Stopped: {str(error) or 'interrupted'}" if is_expected else traceback.format_exc()
                )
        raise


@contextmanager
def _memory_explained(job: Job) -> Iterator[None]:
    try:
        yield
    # JAX raises either of the last two, depending on how the step was dispatched.
    except (MemoryError, RuntimeError, ValueError) as error:
        pattern = "RESOURCE_EXHAUSTED|out of memory|bad_alloc"
        if not isinstance(error, MemoryError) and not re.search(pattern, str(error), re.IGNORECASE):
            raise
        walkers = max(job.settings.sampler.walkers, job.settings.evaluation_walkers)
        chunk = min(job.system(walkers).chunks.energy, -(-walkers // job.backend.shards))
        remedy = (
            f"Lower run.chunk_size, as to {chunk // 4}; if that does not help, lower"
            if chunk >= 4
            else "Lower"
        )
        detail = str(error).partition("\n")[0][:120]
        raise QmcError(
            f"out of memory at '{job.journal.activity}' ({detail or 'MemoryError'}). {remedy} "
            "sampler.walkers or use more ranks. A new run can also lower ansatz.width or ansatz.determinants."
        ) from None


def check_memory(job: Job, *, trains: bool) -> None:
    """Every process must call this."""
    chunks, backend = job.system(job.settings.sampler.walkers).chunks, job.backend
    need = memory_need(job.wavefunction, job.settings, chunks, backend.shards, trains=trains)
    nodes = backend.team.gather(backend.team.node)
    available = backend.hardware.memory_bytes(nodes.count(backend.team.node))
    if warning := backend.team.everywhere(lambda: check_fits(need, available)):
        job.journal.warn(warning)


def introduce(job: Job, notes: tuple[str, ...]) -> None:
    """Every process must call this."""
    settings, backend, say = job.settings, job.backend, job.journal.say
    say(f"qmc-mpi {__version__}, writing to {job.directory.path}")
    transport = f", {backend.gpu_transport}" if backend.gpu_transport else ""
    say(f"Backend {backend.name}: {backend.team.size} rank(s), {backend.shards} shard(s){transport}")
    for rank in job.placement:
        say(f"  {describe_rank(rank)}")
    for warning in dict.fromkeys(chain(*backend.team.gather(job.warnings))):
        job.journal.warn(warning)
    if backend.team.size > 1 and backend.team.mailbox() is None:
        job.journal.warn("This MPI lacks MPI_THREAD_MULTIPLE, so the watchdog sees only a step that hangs.")
    if (left := job.pacer.deadline - time.monotonic()) < math.inf:
        say(f"The job will save and stop within {max(left, 0):.0f} s, for {job.pacer.deadline_name}.")
    say(job.molecule.description)
    if not settings.potential.is_coulombs:
        start = (
            " Hartree-Fock knows only those, and gives no more than a start."
            if settings.starts_from_hartree_fock
            else ""
        )
        say(f"The script's potential takes the place of all Coulomb terms.{start}")
    for note in notes:
        say(note)
    say(f"{settings.ansatz.name}: {job.wavefunction.n_parameters:,} parameters, {settings.run.precision}")
    if settings.ansatz.range:
        say(f"Its messages reach {settings.ansatz.range:g} bohr (ansatz.range).")
    if settings.run.debug:
        say("Debug mode: nothing is jitted, so this is slow, and the first NaN stops the run.")
