"""The ASE calculator: how well it samples its forces, and how it finds a script's earlier runs."""

import shutil

import numpy as np
import pytest
from ase import Atoms
from ase.units import Bohr, Hartree
from processes import ROOT, contents, result

import qmc_mpi
from qmc_mpi.ase import QmcMpi
from qmc_mpi.stages.programs import Programs

pytestmark = pytest.mark.filterwarnings("ignore:.*(Run 'qmc-mpi|S\\^2 is)")

# As tests/stored/calculator was made.
TINY = qmc_mpi.make_settings(
    ansatz={"layers": 1, "width": 4, "determinants": 1},
    sampler={"walkers": 32, "moves": 2, "burn_in": 0},
    pretrain={"steps": 0},
    train={"steps": 4},
    evaluate={"steps": 4},
)


@pytest.fixture(scope="module")
def calculator():
    """Makes calculators that share their compiled steps."""
    programs = Programs()

    def make(directory, settings=TINY, **options):
        made = QmcMpi(settings, directory, **options)
        made._runs._programs = programs
        return made

    return make


def hydrogen(length):
    return Atoms("H2", [(0, 0, 0), (0, 0, length)])


def stored_forces(directory):
    return np.array(result(directory)["observables"]["forces"]["value"]) * (Hartree / Bohr)


def test_forces_are_sampled_to_their_bound_and_a_restart_repeats_every_answer(calculator, tmp_path):
    def answers(directory):
        made, found = calculator(directory, force_error=1.5), []
        for atoms in map(hydrogen, (0.7, 0.8)):
            found.append(made.get_potential_energy(atoms))
            assert (made.result.fields["steps"], "forces" in made.results) == (4, False)
            assert made.results["forces_error"].max() > 1.5
            found.append(made.get_forces(atoms))
            assert made.results["forces_error"].max() <= 1.5
            np.testing.assert_array_equal(found[-1], stored_forces(made.result.directory))
        return found

    first = answers(tmp_path / "runs")
    copy = shutil.copytree(tmp_path / "runs", tmp_path / "copy")
    before = contents(copy)
    np.testing.assert_equal(answers(copy), first)
    assert (contents(copy), len([*copy.iterdir()])) == (before, 2)

    calculator(copy, qmc_mpi.make_settings(TINY, run={"seed": 1})).get_potential_energy(hydrogen(0.7))
    assert before.items() < contents(copy).items()


def test_by_default_forces_are_sound_or_refused(calculator, tmp_path):
    # So few walkers that 200 steps fall far short, whatever the random numbers.
    settings = qmc_mpi.make_settings(TINY, sampler={"walkers": 3})
    made = calculator(tmp_path, settings, max_steps=200)
    for _ in range(2):
        with pytest.raises(qmc_mpi.QmcError, match=r"error bars of up to .* past max_steps=200\. Raise"):
            made.get_forces(hydrogen(0.7))
    assert made.get_potential_energy(hydrogen(0.7)) == made.result.energy * Hartree

    made = calculator(tmp_path, settings)
    forces = made.get_forces(hydrogen(0.7))
    assert made.results["forces_error"].max() <= 0.05 * np.linalg.norm(forces[0])
    assert len([*tmp_path.iterdir()]) == 1


def test_a_geometry_out_of_reach_starts_afresh(calculator, tmp_path):
    made, runs = calculator(tmp_path), []
    for length in (0.7, 0.8, 3.0):
        made.get_potential_energy(hydrogen(length))
        runs.append(made.result)
    starts = [(run.settings.run.start_from, run.settings.train.steps) for run in runs]
    assert starts == [(None, 4), (str(runs[0].directory), 1), (None, 4)]


def test_the_first_releases_runs_are_found_and_carried_on_with_their_settings(calculator, tmp_path):
    directory = shutil.copytree(ROOT / "tests/stored/calculator", tmp_path / "runs")
    before, made = contents(directory), calculator(directory)
    for length, folder in zip((0.7, 1.5), sorted(directory.iterdir()), strict=True):
        with pytest.warns(UserWarning, match="an earlier release began this run"):
            np.testing.assert_array_equal(made.get_forces(hydrogen(length)), stored_forces(folder))
    assert contents(directory) == before

    made.get_potential_energy(hydrogen(1.6))
    settings = made.result.settings
    assert (settings.run.start_from, settings.ansatz.cusp, settings.sampler.jumps) == (str(folder), False, 0)

    made = calculator(directory, force_error=2)
    made.get_forces(hydrogen(0.7))
    assert made.results["forces_error"].max() <= 2
    assert len([*directory.iterdir()]) == 3


@pytest.mark.parametrize("options", [{"force_error": 0}, {"force_error": "0.1"}, {"max_steps": 10}])
def test_a_senseless_bound_is_refused(options):
    with pytest.raises(qmc_mpi.InputError, match=next(iter(options))):
        QmcMpi(TINY, **options)
