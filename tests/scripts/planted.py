"""Usage: planted.py ACTION@STAGE:STEP:RANKS ARGUMENTS... Runs qmc-mpi, and acts just before that step.

ACTION is a signal's name or a function below. RANKS is a string of digits. The time of the act goes to
standard error. With after_STAGE, the act follows the step. Commas part several acts.
"""

import os
import re
import signal
import sys
import time

import jax
import stored_steps

from qmc_mpi.cli import main
from qmc_mpi.stages.chain import Chain
from qmc_mpi.workflows import snapshots


def exception():
    raise ZeroDivisionError("planted")


def exit():
    sys.exit(0)


def vanish():
    os._exit(3)


def hang():
    time.sleep(600)


def dawdle():
    """Busy in Python, as tracing is, for longer than the shortest watchdog limit."""
    end = time.monotonic() + 8
    while time.monotonic() < end:
        pass


def slow_compilation():
    """The next one outlasts that limit too. JAX's own timing of each goes to standard error."""
    delays = [6]

    def begun(event, *_, **__):
        if event.endswith("backend_compile_duration") and delays:
            time.sleep(delays.pop())

    def ended(event, seconds, **_):
        if event.endswith("backend_compile_duration"):
            os.write(2, f"compiled in {seconds} s\n".encode())

    jax.monitoring.register_scalar_listener(begun)
    jax.monitoring.register_event_duration_secs_listener(ended)


def act_if(team, *here):
    for plant in sys.argv[1].split(","):
        action, stage, step, ranks = re.split("[@:]", plant)
        if here == (stage, int(step)) and str(team.rank) in ranks:
            os.write(2, f"planted at {time.time()}\n".encode())
            if action.startswith("SIG"):
                os.kill(os.getpid(), signal.Signals[action])
            else:
                globals()[action]()


def advance(chain, original=Chain.advance, **options):
    act_if(chain._backend.team, chain.start.stage, int(chain.state.step) + 1)
    report = original(chain, **options)
    act_if(chain._backend.team, f"after_{chain.start.stage}", int(chain.state.step))
    return report


def hartree_fock_start(job, original=snapshots.hartree_fock_start):
    act_if(job.backend.team, "hartree_fock", 1)
    return original(job)


Chain.advance, snapshots.hartree_fock_start = advance, hartree_fock_start
stored_steps.install()
sys.exit(main(sys.argv[2:]))
