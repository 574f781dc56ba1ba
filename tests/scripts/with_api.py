"""Usage: with_api.py CASE FOLDER. Leaves what each rank saw in FOLDER/rank-N.json."""

import json
import sys
import time
from pathlib import Path

import stored_steps

import qmc_mpi
from qmc_mpi.config.loading import parse_overrides
from qmc_mpi.parallel.launch import this_launch

stored_steps.install()
case, folder = sys.argv[1], Path(sys.argv[2])
settings = qmc_mpi.make_settings(**parse_overrides(sys.argv[3:]))
rank, steps, communicator, name = getattr(this_launch(), "rank", 0), [], None, "run"
if case == "groups":
    from mpi4py import MPI

    communicator, name = MPI.COMM_WORLD.Split(rank // 2), f"group-{rank // 2}"
elif case == "other_seed":
    settings = qmc_mpi.make_settings(settings, run={"seed": rank})
elif case == "late_leader":
    qmc_mpi.start(settings)
    time.sleep(8 * (rank == 0))
elif case == "start_first":
    assert qmc_mpi.start() == (rank, 2, None)
if case in ("early_jax", "start_first"):
    import jax

    jax.numpy.zeros(1)

try:
    on_step = (lambda _: 1 / 0) if case == "bad_callback" else steps.append
    result = qmc_mpi.run("He", settings, folder / name, on_step=on_step, communicator=communicator)
    again = qmc_mpi.run("He", settings, folder / name, communicator=communicator)
    seen = {"energies": [result.energy, again.energy], "steps": steps}
except qmc_mpi.InputError as error:
    seen = {"refusal": str(error)}
(folder / f"rank-{rank}.json").write_text(json.dumps(seen))
