"""Times the steps of runs' training, evaluation with and without forces, and DMC, in turns.

Usage: python benchmarks/stages.py DIR ...

It takes trained runs, since a pseudopotential's cost depends on where the electrons are.
"""

import sys
from contextlib import ExitStack
from itertools import product
from pathlib import Path

from qmc_mpi.config.loading import load
from qmc_mpi.parallel.team import Team
from qmc_mpi.stages.chain import Chain
from qmc_mpi.stages.dmc_walk import dmc_chain
from qmc_mpi.stages.evaluate import evaluation_chain
from qmc_mpi.stages.job import Job
from qmc_mpi.stages.train import training_chain
from qmc_mpi.steps.dmc import first_state
from qmc_mpi.storage.checkpoint_folder import TRAINING_STAGES
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.workflows.benchmark import median_seconds
from qmc_mpi.workflows.launching import open_job
from qmc_mpi.workflows.snapshots import restored

STAGES = {"training": "[]", "evaluation": "[]", "with forces": "[forces]", "DMC": "[]"}


def chain_of(job: Job, stage: str) -> Chain:
    start = restored(
        job, job.directory.saved.newest(TRAINING_STAGES, None), with_optimizer=stage == "training"
    )
    if stage == "training":
        return training_chain(job, start)
    if stage != "DMC":
        return evaluation_chain(job, start, 0)
    state, walkers = first_state(start.state.parameters, 0.01, start.walkers.positions)
    return dmc_chain(job, start._replace(state=state, walkers=walkers), 0.01)


def main() -> None:
    steps = {}
    with ExitStack() as stack:
        for path, (stage, observables) in product(sys.argv[1:], STAGES.items()):
            directory = RunDirectory(Path(path))
            calculation = load(str(directory.config), [f"evaluate.observables={observables}"])
            job = stack.enter_context(open_job(Team(), calculation, directory, trains=False))
            steps[f"{path}, {stage}"] = chain_of(job, stage).advance
        for stage, seconds in median_seconds(Team(), steps, 15).items():
            print(f"{stage}: {1e3 * seconds:.1f} ms")


if __name__ == "__main__":
    main()
