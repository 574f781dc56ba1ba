"""One step of a geometry optimisation, at a tiny size."""

import json
from pathlib import Path

import stored_steps
from ase import Atoms
from ase.optimize import BFGS

import qmc_mpi
from qmc_mpi.ase import QmcMpi

stored_steps.install()
settings = qmc_mpi.make_settings(
    ansatz={"layers": 1, "width": 4, "determinants": 1},
    sampler={"walkers": 8, "moves": 1, "burn_in": 0},
    pretrain={"steps": 0},
    train={"steps": 2},
    evaluate={"steps": 2},
)
place = qmc_mpi.start(settings)
atoms = Atoms("H2", [(0, 0, 0), (0.3, 0.4, 0.5)], calculator=QmcMpi(settings, force_error=10))
answers = []
optimizer = BFGS(atoms)
optimizer.attach(lambda: answers.append([atoms.get_potential_energy(), atoms.get_forces().tolist()]))
optimizer.run(fmax=1e-9, steps=1)
assert not atoms.calc.calculation_required(atoms, ["energy"])
atoms.info["charge"] = 1
assert atoms.calc.calculation_required(atoms, ["energy"])
if place.rank == 0:
    Path("answers.json").write_text(json.dumps(answers))
