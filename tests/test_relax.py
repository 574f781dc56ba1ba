"""Relaxation: its statistics on model surfaces, its Hessian, and whole jobs. And the fits of a curve."""

import json
import re
import shutil

import numpy as np
import pytest
from ase.io.extxyz import read_extxyz
from ase.units import Bohr, Hartree
from processes import PLANTED, python, qmc, result

import qmc_mpi
from qmc_mpi.config.relaxing import load_relaxation
from qmc_mpi.errors import InputError, QmcError
from qmc_mpi.estimators.descent import FEWEST_GUESSES, Descent, Visit
from qmc_mpi.estimators.differences import Steps
from qmc_mpi.molecule.hartree_fock import solve_hartree_fock
from qmc_mpi.molecule.hessian import hartree_fock_hessian
from qmc_mpi.molecule.internals import bonds_and_angles, measured
from qmc_mpi.molecule.references import known_reference
from qmc_mpi.reporting.features import curve_features

INTERNALS, MINIMUM = [(0, 1), (0, 2), (1, 0, 2)], np.array([1.81, 1.81, 104.5])


def molecule(atoms, **options):
    return qmc_mpi.make_molecule(atoms, unit="bohr", **options)


def slopes(function, geometry):
    return np.array([function(geometry + x) - function(geometry - x) for x in 1e-4 * np.eye(9)]) / 2e-4


def model_energy(geometry):
    """Water, as two Morse bonds and a bend that is smooth where it is straight."""
    *bonds, angle = measured(INTERNALS, geometry)
    bend = np.cos(np.radians(angle)) - np.cos(np.radians(MINIMUM[2]))
    return 0.19 * ((1 - np.exp(1.2 * (MINIMUM[:2] - bonds))) ** 2).sum() + 0.085 * bend**2


def descended(rng, start, stiffness=1.15, sampling=5e-4, training=0.0):
    """The bonds and the angle, and their error bars. `training` is noise that no covariance shows."""
    descent, hessian, known_at = Descent(2e-3, np.ravel(start)), None, np.inf
    for _ in range(40):
        here = descent.target
        forces = -slopes(model_energy, here) + np.hypot(sampling, training) * rng.normal(size=9)
        if abs(here - known_at).max() > 0.03:
            hessian, known_at = stiffness * slopes(lambda x: slopes(model_energy, x), here), here
        descent.add(Visit(here, forces, sampling**2 * np.eye(9), hessian))
        if (
            len(descent.guesses) >= FEWEST_GUESSES
            and ((errors := descent.errors(INTERNALS)) < [2e-3, 2e-3, 0.25]).all()
        ):
            return measured(INTERNALS, descent.target), errors
    raise AssertionError("it has not converged")


BENT = [[0, 0, 0], [1.9, 0, 1.0], [-1.8, 0.2, 0.9]]


@pytest.mark.parametrize("training", [0, 1e-3])
def test_the_minimum_scatters_as_its_error_bars_say(training):
    rng = np.random.default_rng(0)
    found, errors = np.array([descended(rng, BENT, training=training) for _ in range(25)]).swapaxes(0, 1)
    assert (abs(found.mean(0) - MINIMUM) < 4 * found.std(0) / 5).all()
    assert np.sqrt((((found - MINIMUM) / errors) ** 2).mean()) == pytest.approx(1, abs=0.35)


def test_a_step_that_only_undoes_the_noise_of_the_last_counts_as_noise():
    """The forces are so rough that such a step is longer than any that counts as stalling."""
    rng, minimum = np.random.default_rng(3), np.array([0, 0, 0, 0, 0, 1.4])
    spring = np.kron([[1, -1], [-1, 1]], np.diag([0, 0, 0.4]))

    def is_near_after_two_steps():
        descent = Descent(1e-3, minimum + np.array([0, 0, 0, 0, 0, 0.2]))
        for noise in (0.03, 0.003):
            forces = 0.85 * spring @ (minimum - descent.target) + noise * rng.normal(size=6)
            descent.add(Visit(descent.target, forces, noise**2 * np.eye(6), spring))
        return descent.is_near or bool(descent.guesses)

    assert np.mean([is_near_after_two_steps() for _ in range(200)]) > 0.9


@pytest.mark.parametrize(
    ("start", "stiffness"), [(BENT, 0.4), (BENT, 4), ([[0, 0, 0], [1.81, 0, 0], [-1.81, 0, 0]], 1.15)]
)
def test_it_gets_there_with_a_poor_hessian_and_from_a_saddle(start, stiffness):
    found, _ = descended(np.random.default_rng(1), start, stiffness, sampling=1e-4)
    assert (abs(found - MINIMUM) < [0.005, 0.005, 0.5]).all()


@pytest.mark.parametrize(("atom", "options"), [("Li", {"ecp": "ccecp"}), ("H", {"charge": 1}), ("Be", {})])
def test_the_hessian_is_the_curvature_of_hartree_focks_energy(atom, options):
    three = [molecule(f"{atom} 0 0 0; H 0 0 {length}", **options) for length in (2.19, 2.2, 2.21)]
    energies = [solve_hartree_fock(each, "uhf", "auto")[0].energy for each in three]
    assert hartree_fock_hessian(three[1], "auto")[5, 5] == pytest.approx(
        np.diff(energies, 2)[0] / 1e-4, rel=5e-3
    )


def test_fragments_are_joined_by_their_closest_contact():
    pair = molecule("H 0 0 0; H 0 0 1.4; H 0 0 7; H 0 1 8")
    assert bonds_and_angles(pair) == [(0, 1), (1, 2), (2, 3), (0, 1, 2), (1, 2, 3)]


def features(geometries, energies, error):
    differences = np.diff(np.eye(len(energies)), axis=0)
    steps = Steps(differences @ energies, error**2 * differences @ differences.T, [])
    return {each.name: each for each in curve_features(geometries, range(len(energies)), steps)}


def test_the_exact_curve_of_hydrogen_gives_its_constants_and_noise_their_error_bars():
    """Its points are in no order."""
    path = [molecule(f"H 0 0 0; H 0 0 {x}") for x in (10, 1.4, 1, 1.2, 1.6, 2, 2.4, 3, 8)]
    exact, rng = np.array([known_reference(each).energy for each in path]), np.random.default_rng(2)
    constants = {"bond length": 1.4011, "harmonic frequency": 4403.2, "well depth": 109.48}
    found = features(path, exact, 1e-7)
    assert [found[name].value for name in constants] == pytest.approx([*constants.values()], rel=5e-4)
    noisy = [features(path, exact + 2e-4 * rng.normal(size=9), 2e-4) for _ in range(60)]
    for name, value in constants.items():
        misses = [(each[name].value - value) / each[name].error for each in noisy]
        assert np.sqrt(np.mean(np.square(misses))) == pytest.approx(1, abs=0.35)
    assert found.keys() == constants.keys()
    assert "well depth" not in features(path[1:6], exact[1:6] / 100, 1e-7)
    assert "well depth" not in features(path[1:-1], exact[1:-1], 1e-5)
    assert "bond length" not in features(path[4:], exact[4:], 1e-5)


def test_a_barrier_must_stand_out_of_the_noise():
    path = [molecule(f"H 0 0 0; H 0 0 1.4; H 0 0 {x}") for x in range(3, 8)]
    energies = np.array([1, 0, 16, 6, 8]) / 1000
    found = features(path, energies, 1e-4)
    assert found["barrier"][1:3] == pytest.approx((10.040, 0.0887), abs=1e-3)
    assert (found["reverse barrier"].value, found["reverse barrier"].remark) == (
        pytest.approx(6.275, abs=1e-3),
        "point 2 above point 3",
    )
    assert not features(path, energies, 5e-3)


JOB = ["H2+", "ansatz={name: anchored, width: 4, determinants: 1}", "run.precision=float64"]
JOB += [
    "molecule={atoms: H 0 0 0; H 0.6 0.8 1.4, unit: bohr, charge: 1}",
    "train.steps=8",
    "evaluate.steps=40",
]
JOB += ["sampler={walkers: 32, moves: 4, burn_in: 10}", "relax={tolerance: 0.03, retrain_steps: 2}"]


def test_a_relaxation_finds_the_minimum_and_goes_on_after_a_stop_a_limit_and_a_move(tmp_path):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    assert "bond H1-H2" in qmc("relax", *JOB, "-o", whole).stdout
    found = json.loads((whole / "relax.json").read_text())
    # ase.io.read would call MPI, which an earlier test may have loaded and not started.
    with (whole / "trajectory.xyz").open() as file:
        (bond,), frames = found["bonds"], list(read_extxyz(file, slice(None)))
    # H2+ has its minimum at 1.9972 bohr, and Hartree-Fock is exact for it but for the basis.
    assert bond["value"] == pytest.approx(1.9972, abs=4 * bond["error"])
    assert bond["error"] < 0.03
    relaxed = qmc_mpi.make_molecule(whole / "relaxed.xyz")
    assert relaxed.charge == 1
    np.testing.assert_allclose(relaxed.coordinates, found["coordinates"], atol=1e-7)
    assert len(frames) == found["steps"]
    forces = result(whole / "step-001")["observables"]["forces"]["value"]
    np.testing.assert_allclose(frames[1].get_forces() * Bohr / Hartree, forces, atol=1e-7)
    assert qmc_mpi.report(whole, quiet=True).structure["whole"]["bond H1-H2"].value == bond["value"]
    assert {each.status for each in qmc_mpi.status(whole)} == {"finished"}

    python(PLANTED, "SIGTERM@after_evaluate:4:0", "relax", *JOB, "-o", broken, status=75)
    with pytest.raises(QmcError, match=r"relax\.max_steps=4"):
        qmc_mpi.relax(broken / "relax.yaml", broken, relax={"max_steps": 2}, quiet=True)
    assert not (broken / "relaxed.xyz").exists()
    assert qmc_mpi.status(broken)[0].status == "stopped"
    moved = shutil.copytree(broken, tmp_path / "copy")
    qmc("resume", moved, "relax.max_steps=30", ranks=2)
    again = qmc_mpi.relax(moved / "relax.yaml", moved, quiet=True)
    np.testing.assert_allclose(again.molecule.coordinates, found["coordinates"], atol=1e-7)
    script = qmc("batch", "relax", *JOB, "-o", whole, "--scheduler", "slurm", "--step-seconds", 1).stdout
    assert re.search(r"^run_until_done .* relax H2", script, re.MULTILINE)
    with pytest.raises(InputError, match="holds a relaxation"):
        qmc_mpi.scan("H2", whole, scan={"lengths": [1, 2]})


@pytest.mark.parametrize(
    ("source", "override", "message"),
    [
        ("He", "run.seed=1", "2 to 40 atoms"),
        ("H2", "run.budget=5m", "run.budget"),
        ("H2", "states.count=2", "several states"),
        ("H2", "evaluate.steps=0", "evaluate.steps=0"),
    ],
)
def test_a_bad_relaxation_is_refused(source, override, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_relaxation(source, [override])


def test_a_network_that_would_not_be_retrained_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"relax\.retrain_steps"):
        qmc_mpi.relax("H2", tmp_path, train={"steps": 0})
    job = ("batch", "relax", "H2", "train.steps=0", "-o", tmp_path, "--scheduler", "slurm")
    assert "relax.retrain_steps" in qmc(*job, status=2).stderr
    assert not list(tmp_path.iterdir())
