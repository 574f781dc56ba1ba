"""How a job comes to own its run directory, and makes it ready for the plan."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from qmc_mpi.config.identity import DMC
from qmc_mpi.config.settings import Settings
from qmc_mpi.errors import WriteFailed
from qmc_mpi.parallel.team import Team
from qmc_mpi.stages.job import Job
from qmc_mpi.storage.atomic import writing_to
from qmc_mpi.storage.checkpoint_folder import EVALUATION_STAGES
from qmc_mpi.storage.input_doubts import record_doubts
from qmc_mpi.storage.journal import show
from qmc_mpi.storage.lock import DirectoryLock
from qmc_mpi.storage.results import file_evaluation
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.storage.tables import StepTable
from qmc_mpi.workflows.planning import Plan


@contextmanager
def planned_under_lock(
    team: Team, directory: RunDirectory, make_plan: Callable[[], Plan]
) -> Iterator[tuple[Plan, DirectoryLock]]:
    """Every process must call this. Only the leader's lock is held."""

    def lock_and_plan() -> Plan:
        try:
            lock.acquire(lambda text: show(text + "\n"))
        except WriteFailed:
            # A finished run can be reported from a directory that is read-only.
            if (plan := make_plan()).finished:
                return plan
            raise
        return make_plan()

    with DirectoryLock(directory.path) as lock:
        yield team.on_leader(lock_and_plan), lock


def open_directory(job: Job, plan: Plan, recorded: Settings | None) -> None:
    """Every process must call this. `recorded` goes into config.yaml; an extra evaluation has none."""
    directory = job.directory

    def prepare() -> None:
        directory.create(recorded or job.settings)
        job.journal.keep_in(directory.log)
        if plan.unfinished is None:
            _clear_evaluation(job, trains=plan.trains)
        # A mere evaluation leaves training's checkpoints alone, and no job touches another run's.
        own = [*directory.saved.paths(EVALUATION_STAGES), *(plan.damaged if recorded and plan.start else ())]
        directory.saved.retire([path for path in plan.damaged if path in own and path.exists()], "damaged")
        if recorded:
            directory.adopt(recorded)
            record_doubts(directory.config, plan.calculation.warnings)
            directory.saved.keep_existing(recorded.run)
        if recorded and plan.start and not plan.trains and directory.table("train").exists():
            # Drops the rows of steps that a kill took back, which training would otherwise do.
            with StepTable(directory.table("train"), plan.start.step):
                pass

    job.write(prepare)


def amend_finished(job: Job, settings: Settings, keys: list[str]) -> None:
    """Records the changed `keys` of a run that has no step left to take. Every process must call this."""
    directory, values = job.directory, settings.flat()

    def amend() -> None:
        recorded = (directory.stored_settings() or settings).taking(settings, keys)
        directory.adopt(recorded)
        directory.saved.keep_existing(recorded.run)

    job.write(amend)
    use = " 'qmc-mpi dmc' takes its settings from there." if DMC.intersection(keys) else ""
    job.journal.say(f"{directory.config} now has {', '.join(f'{key}={values[key]}' for key in keys)}.{use}")


def _clear_evaluation(job: Job, *, trains: bool) -> None:
    """Before anything changes, so that result.json is never stale. It stays unless training goes on."""
    directory = job.directory
    file_evaluation(directory)
    was_in_place = bool(directory.saved.paths(EVALUATION_STAGES)) and directory.evaluating is directory
    had_result = directory.result.exists()
    directory.saved.forget_evaluation()
    if folder := directory.close_under_way():
        job.journal.say(f"The table of an unfinished evaluation is kept in {folder}")
    if had_result and not trains:
        with writing_to(directory.under_way.path):
            directory.under_way.path.mkdir(parents=True)
    elif folder := directory.set_result_aside(even_unfinished=was_in_place):
        what = "earlier result" if had_result else "table of an unfinished evaluation"
        job.journal.say(f"The {what} is kept in {folder}")
