"""Trains H2 from a script, and looks at its wavefunction. The same script runs alone or under mpirun.

Usage: python examples/from_python.py [SETTINGS.yaml]
"""

import sys
from pathlib import Path

import numpy as np

import qmc_mpi

settings = qmc_mpi.make_settings(sys.argv[1] if sys.argv[1:] else Path(__file__).with_name("h2.yaml"))
place = qmc_mpi.start(settings)
molecule = qmc_mpi.make_molecule("H 0 0 0; H 0 0 1.4", unit="bohr")
variances = []


def watch(step: qmc_mpi.Step) -> None:
    if step.stage == "train":
        variances.append(step.values["variance"])


result = qmc_mpi.run(molecule, settings, "runs/from_python", on_step=watch)

if place.rank == 0:
    print(f"{result.energy:.5f} +/- {result.energy_error:.5f} Ha after {len(variances)} new training steps")
    # One electron moves along the bond, while the other stays beside it.
    along = np.linspace(-1, 2.4, 9)
    positions = [[(0, 0.1, z), (1, 0, 0.7)] for z in along]
    sign, log_abs = qmc_mpi.load_wavefunction(result.directory)(positions)
    for z, value in zip(along, sign * np.exp(log_abs - log_abs.max()), strict=True):
        print(f"z = {z:5.2f} bohr   psi = {value:6.3f}")
