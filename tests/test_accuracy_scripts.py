"""A script's potential and observable, with a trained network. Run with: ci/test -m accuracy -s -k scripts"""

import shutil

import pytest
from processes import ROOT, python, result

pytestmark = pytest.mark.accuracy
HELIUM = """
import sys, jax.numpy as jnp, qmc_mpi

changes = {"evaluate": {"steps": int(sys.argv[3])}, "run": {"precision": "float64"}}
settings = qmc_mpi.make_settings(sys.argv[1], **changes)
distance = {"distance": lambda psi, electrons: jnp.linalg.norm(electrons[0] - electrons[1])}
qmc_mpi.run("He", settings, sys.argv[2], observables=distance)
"""


def test_the_example_reaches_the_energy_of_hookes_atom(tmp_path):
    python(ROOT / "examples/hookes_atom.py", ranks=2, cwd=tmp_path)
    found = result(tmp_path / "runs/hookes_atom")
    print(f"\nHooke's atom: {found['energy']:.5f} +/- {found['energy_error']:.5f} Ha")
    assert -4 * found["energy_error"] < found["energy"] - 2 < 1e-3


def test_heliums_electrons_keep_their_known_distance_on_any_number_of_ranks(tmp_path):
    job, found = ("-c", HELIUM, ROOT / "examples/h2.yaml"), []
    python(*job, tmp_path / "trained", 0, ranks=2)
    for ranks in (1, 3):
        directory = shutil.copytree(tmp_path / "trained", tmp_path / str(ranks))
        python(*job, directory, 1000, ranks=ranks)
        distance = result(directory)["observables"]["distance"]
        print(f"\n{ranks} rank(s): {distance['value']:.12f} +/- {distance['error']:.4f} bohr")
        found.append(distance["value"])
    assert found[0] == pytest.approx(1.4221, rel=0.01)
    assert found[1] == pytest.approx(found[0], abs=1e-10)
