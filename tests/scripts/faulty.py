"""Usage: faulty.py FAULT ARGUMENTS... Runs qmc-mpi with one thing broken."""

import os
import sys

from qmc_mpi.cli import main

fault = sys.argv[1]
if fault == "no_mpi":
    sys.modules["mpi4py"] = sys.modules["mpi4jax"] = None
elif fault == "death_in_reference":
    from qmc_mpi.molecule import correlation

    correlation.estimate_energy = lambda *_, **__: os._exit(9)
elif fault == "one_scf_cycle":
    from qmc_mpi.molecule import pyscf_bridge

    pyscf_bridge._MOST_CYCLES = 1
elif fault in ("segfault_on_0", "segfault_on_1", "corrupt_sum"):
    import ctypes

    import jax

    from qmc_mpi.parallel.collectives import Collectives
    from qmc_mpi.parallel.launchers import detect_launch

    def crash(buffer):
        ctypes.memset(0, 0, 1)

    def broken_sum(collectives, buffer, original=Collectives.sum):
        if fault == f"segfault_on_{detect_launch(os.environ).rank}":
            buffer = jax.pure_callback(crash, buffer, buffer)
        return original(collectives, buffer).at[-5].add(fault == "corrupt_sum" and collectives.index)

    Collectives.sum = broken_sum
elif fault == "small_disk":
    import resource

    from qmc_mpi.workflows import vmc

    def train(job, start, original=vmc.train):
        # Room for the logs and the checkpoint of a burn-in, but not for one with KFAC's state.
        size = max(path.stat().st_size for path in job.directory.checkpoints.glob("burn_in-*.h5"))
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
        return original(job, start)

    vmc.train = train
elif fault == "resident_memory":
    from qmc_mpi.stages.chain import Chain

    def advance(chain, original=Chain.advance, **options):
        if chain.start.stage == "train" and (step := int(chain.state.step) + 1) % 500 == 0:
            with open("/proc/self/statm") as file:
                size = int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
            os.write(2, f"resident {chain._backend.team.rank} {step} {size}\n".encode())
        return original(chain, **options)

    Chain.advance = advance
elif fault == "collapse":
    from qmc_mpi.stages.chain import Chain

    def advance(chain, original=Chain.advance, **options):
        if int(chain.state.step) == 11:
            chain.state = chain.state._replace(weights=chain.state.weights.at[0].set(1e3))
        return original(chain, **options)

    Chain.advance = advance
elif fault == "unknown_memory":
    from qmc_mpi.parallel import hardware

    hardware.host_bytes = lambda _: None
elif fault == "other_jax":
    from importlib import metadata

    metadata.version = lambda name, original=metadata.version: "0.0.1" if name == "jax" else original(name)
else:
    raise ValueError(fault)
sys.exit(main(sys.argv[2:]))
