"""The part of a Slurm script that starts the job again until its run is done."""

from typing import NamedTuple

from qmc_mpi.parallel.batch.resources import Resources

MOST_RESTARTS = 20

# The command runs in the background, since bash takes no signal while it waits for one in the foreground.
# Slurm sends SIGTERM to the command itself. It comes with scancel, which must not lead to a restart.
_FUNCTION = """\
saved_work() {
  find -L @DIRECTORY@ \\( -name '*.h5' -o -name result.json \\) -printf '%p %T@\\n' 2>/dev/null | sort
}
unfinished_runs() {
  find -L @DIRECTORY@ -name config.yaml -printf '%h\\n' 2>/dev/null | while IFS= read -r run; do
    [ -e "$run/result.json" ] && [ ! -d "$run/evaluations/under-way" ] || echo "$run"
  done
}
# Status 75 means that the job saved its work and stopped early: it then goes back into the queue.
run_until_done() {
  local most_restarts=@MOST@ restarts=$((${QMC_MPI_RESTARTS:-0} + ${SLURM_RESTART_COUNT:-0}))
  local before child log status warned='' cancelled='' signalled=yes job=${SLURM_JOB_ID:-} task=()
  # One task of an array has the array's own number, which stands for them all.
  if [ -n "${SLURM_ARRAY_TASK_ID:-}" ]; then
    job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID task=(--array="$SLURM_ARRAY_TASK_ID")
  fi
  before=$(saved_work)
  "$@" &
  child=$!
  trap 'signalled=yes; warned=yes; kill -USR1 "$child" 2>/dev/null || true' USR1
  trap 'signalled=yes; cancelled=yes' TERM
  while [ -n "$signalled" ]; do
    signalled='' status=0
    wait "$child" || status=$?
  done
  # MPICH's mpirun can report 0 for ranks to which it has passed a signal.
  if [ "$status" = 0 ] && [ -n "$warned" ] && [ -n "$(unfinished_runs)" ]; then
    status=75
  fi
  if [ "$status" != 75 ]; then
    return "$status"
  elif [ -n "$cancelled" ]; then
    echo "qmc-mpi: Slurm is ending this job, so it does not restart itself."
  elif [ "$(saved_work)" = "$before" ]; then
    echo "qmc-mpi: this allocation made no progress, so the job does not restart. Ask for more time."
  elif [ "$restarts" -ge "$most_restarts" ]; then
    echo "qmc-mpi: the job has reached its cap of $most_restarts restarts. Submit it again to carry on."
  else
    echo "qmc-mpi: restart $((restarts + 1)) of at most $most_restarts."
    scontrol requeue "$job" && return 0
    echo "qmc-mpi: this job cannot be requeued, so a new one will follow it."
    log=$(readlink "/proc/$$/fd/1")
    env -u SLURM_RESTART_COUNT QMC_MPI_RESTARTS=$((restarts + 1)) sbatch --export=ALL \\
      "${task[@]}" --dependency="afterany:$job" --output="${log//%/%%}" "$0" && return 0
  fi
  return 75
}"""


class Restarts(NamedTuple):
    most: int
    directory: tuple[str, ...]  # the run's path, in pieces between which a task's number stands
    of_tasks: tuple[str, ...] = ()  # in its place, the path of each task's run, for an array from 1


def restart_directives(job: Resources) -> list[str]:
    # B: sends the warning to the script, which passes it on: under mpirun there may be no job step to get it.
    return [f"--signal=B:USR1@{job.warning_seconds}", "--requeue", "--open-mode=append"]


def restart_function(most: int, directory: str) -> list[str]:
    """Defines run_until_done, which takes the command. `directory` is shell code."""
    return _FUNCTION.replace("@MOST@", str(most)).replace("@DIRECTORY@", directory).splitlines()
