"""Usage: faulty.py FAULT ARGUMENTS... Runs qmc-mpi with one thing broken."""

import os
import signal
import sys

from qmc_mpi.cli import main

fault = sys.argv[1]
if fault == "no_mpi":
    sys.modules["mpi4py"] = sys.modules["mpi4jax"] = None
elif fault == "one_scf_cycle":
    from qmc_mpi.molecule import pyscf_bridge

    pyscf_bridge._MOST_CYCLES = 1
elif fault in ("segfault_on_0", "segfault_on_1", "corrupt_sum"):
    import ctypes

    import jax

    from qmc_mpi.parallel.collectives import Collectives

    def crash(buffer):
        ctypes.memset(0, 0, 1)

    def broken_sum(collectives, buffer, original=Collectives.sum):
        if fault == f"segfault_on_{collectives.index}":
            buffer = jax.pure_callback(crash, buffer, buffer)
        return original(collectives, buffer).at[-5].add(fault == "corrupt_sum" and collectives.index)

    Collectives.sum = broken_sum
elif fault == "drift":
    from qmc_mpi.stages import train

    def drifting_step(system, optimizer, collectives, *arguments, original=train.train_step):
        state, walkers, report = original(system, optimizer, collectives, *arguments)
        parameters = {
            name: value + collectives.index * value / 1000 for name, value in state.parameters.items()
        }
        return state._replace(parameters=parameters), walkers, report

    train.train_step = drifting_step
else:
    from qmc_mpi.stages.job import Chain

    def advance(chain, original=Chain.advance, **options):
        rank, step = chain._backend.team.rank, int(chain.state.step)
        if fault == f"exception_on_{rank}" and step == 1:
            raise ZeroDivisionError("planted")
        if fault == "killed" and step == 7:
            os.kill(os.getpid(), signal.SIGKILL)
        return original(chain, **options)

    Chain.advance = advance
sys.exit(main(sys.argv[2:]))
