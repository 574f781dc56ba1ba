"""How a job comes to own its run directory, and makes it ready for the plan."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from qmc_mpi.config.settings import Settings
from qmc_mpi.errors import WriteFailed
from qmc_mpi.parallel.team import Team
from qmc_mpi.stages.job import Job
from qmc_mpi.stages.planning import Plan
from qmc_mpi.storage.checkpoint_folder import EVALUATION_STAGES
from qmc_mpi.storage.journal import show
from qmc_mpi.storage.lock import DirectoryLock
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.storage.tables import StepTable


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
            _clear_evaluation(job)
        # A mere evaluation leaves training's checkpoints alone, and no job touches another run's.
        own = [*directory.saved.paths(EVALUATION_STAGES), *(plan.damaged if recorded and plan.start else ())]
        directory.saved.retire([path for path in plan.damaged if path in own and path.exists()], "damaged")
        if recorded:
            directory.adopt(recorded)
            directory.saved.keep_existing(recorded.run)
        if recorded and plan.start and not plan.trains and directory.table("train").exists():
            # Drops the rows of steps that a kill took back, which training would otherwise do.
            with StepTable(directory.table("train"), plan.start.step):
                pass

    job.write(prepare)


def _clear_evaluation(job: Job) -> None:
    """Before anything changes, so that result.json is never stale."""
    directory = job.directory
    was_under_way = bool(directory.saved.paths(EVALUATION_STAGES))
    had_result = directory.result.exists()
    directory.saved.forget_evaluation()
    number = directory.set_result_aside(even_unfinished=was_under_way)
    if had_result or (was_under_way and number):
        what = "earlier result" if had_result else "table of an unfinished evaluation"
        job.journal.say(f"The {what} is kept in {directory.earlier_evaluations / f'{number:03d}'}")
