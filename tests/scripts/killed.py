"""Usage: killed.py FOLDER VICTIM EVENT FRACTION ARGUMENTS... Runs qmc-mpi under mpirun, and kills a rank.

Events are rank 0's steps and its changes to files in FOLDER/run, counted from 0 and listed in
FOLDER/events. The kill comes just before event EVENT. If that renames a checkpoint into place, the file is
first cut to FRACTION of its length, as a kill during the write would leave it. With an EVENT of -1, no
rank is killed; each leaves its process number in FOLDER.
"""

import os
import signal
import sys
import time
from pathlib import Path

from qmc_mpi.parallel.launchers import detect_launch

folder, victim, fatal_event, fraction = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), float(sys.argv[4])
rank = detect_launch(os.environ).rank
(folder / f"pid-{rank}").write_text(str(os.getpid()))
events = []


def happen(name, path=""):
    events.append(f"{name} {Path(path).name}")
    if len(events) - 1 == fatal_event:
        if name == "os.rename" and path.endswith(".h5.partial"):
            os.truncate(path, int(fraction * os.path.getsize(path)))
        os.kill(int((folder / f"pid-{victim}").read_text()), signal.SIGKILL)
        time.sleep(60)  # the launcher ends this rank right here


def audit(name, arguments):
    is_write = name == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if (is_write or name in ("os.rename", "os.remove", "os.mkdir")) and str(arguments[0]).startswith(
        str(folder / "run")
    ):
        happen(name, str(arguments[0]))


def main():
    import stored_steps

    from qmc_mpi import cli
    from qmc_mpi.stages.chain import Chain

    def advance(chain, original=Chain.advance, **options):
        happen("step")
        return original(chain, **options)

    if rank == 0:
        Chain.advance = advance
        sys.addaudithook(audit)
    stored_steps.install()
    status = cli.main(sys.argv[5:])
    if rank == 0:
        (folder / "events").write_text("\n".join(events))
    return status


sys.exit(main())
