"""Usage: faulty.py FAULT ARGUMENTS... Runs qmc-mpi with one thing broken."""

import os
import signal
import sys

from qmc_mpi.cli import main

fault = sys.argv[1]
if fault == "no_mpi":
    sys.modules["mpi4py"] = sys.modules["mpi4jax"] = None
else:
    from qmc_mpi.stages.job import Chain

    def advance(chain, original=Chain.advance, **options):
        rank, step = chain._backend.team.rank, int(chain.state.step)
        if fault == f"exception_on_{rank}" and step == 1:
            raise ZeroDivisionError("planted")
        if fault == "killed" and step == 7:
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "drift" and rank == 1 and step == 1:
            parameters = {name: value * 1.001 for name, value in chain.state.parameters.items()}
            chain.state = chain.state._replace(parameters=parameters)
        return original(chain, **options)

    Chain.advance = advance
sys.exit(main(sys.argv[2:]))
