"""A geometry that starts from another's network: its orientation, its reach and its reference energy."""

import json

import numpy as np
import pytest
from ase.io.cube import read_cube
from ase.units import Bohr
from hypothesis import given
from hypothesis import strategies as st
from processes import columns, qmc, result
from scipy.spatial.transform import Rotation
from systems import molecule

import qmc_mpi
from qmc_mpi.config.scanning import load_scan
from qmc_mpi.molecule.alignment import aligning_axes, share_of_reach, to_network
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.storage.scan_directory import check_free_for_scan


def placed(symbols, coordinates):
    return Molecule(symbols, tuple(map(tuple, coordinates)), 0, 1 + len(symbols) % 2)


@given(st.integers(0, 2**32), st.integers(2, 5), st.sampled_from([1, -1]))
def test_any_turn_or_reflection_is_undone(seed, count, hand):
    rng, symbols = np.random.default_rng(seed), ("Li", "H", "F", "H", "N")[:count]
    first = placed(symbols, 3 * rng.standard_normal((count, 3)))
    turned = placed(symbols, hand * Rotation.random(rng=rng).apply(first.coordinates) + rng.random(3))
    axes = aligning_axes(turned, first.centred_coordinates)
    np.testing.assert_allclose(axes @ axes.T, np.eye(3), atol=1e-12)
    found = to_network(turned.centred_coordinates, axes)
    np.testing.assert_allclose(found, first.centred_coordinates, atol=1e-2)
    assert share_of_reach(first, turned, 0.1) < 1


def test_a_stretched_bond_keeps_the_inputs_axes():
    longer = molecule("LiH", "molecule={atoms: Li 0 0 5; H 0 0 9, unit: bohr}")
    assert aligning_axes(longer, molecule("LiH").centred_coordinates) is None


def test_a_point_past_the_reach_starts_afresh_and_trains_in_full():
    scan = load_scan(
        "H2", ["scan.lengths=[1.4, 1.5, 2.05, 10, 100]", "train.steps=40", "run.start_from=first"]
    )
    points = list(scan.points())
    assert [point.neighbour for point in points] == [None, "forward-000", "forward-001", None, None]
    settings = [scan.calculation(point, point.neighbour).settings for point in points]
    assert [each.train.steps for each in settings] == [40, 10, 20, 40, 40]
    assert [bool(each.run.start_from) for each in settings] == [True, True, True, False, False]


def test_like_atoms_that_changed_places_are_past_the_reach():
    ahead, behind = "H 0 0 0; H 0 0 1.4; He 0 0 4", "H 0 0 1.4; H 0 0 0; He 0 0 4"
    scan = load_scan("H", [f"molecule={{atoms: {ahead}, unit: bohr}}", f"scan.frames=[{ahead}, {behind}]"])
    assert [point.neighbour for point in scan.points()] == [None, None]


def test_a_turned_geometry_gives_the_same_samples_and_turned_vectors(tmp_path):
    """The two runs have one seed, so alignment must make them one run."""
    places = np.array([[0, 0, 0], [0, 0, 1.5], [1.3, 0.2, 2.4]])
    turn, shift = -Rotation.random(rng=np.random.default_rng(0)).as_matrix(), np.array([3, -1, 2])

    def run(name, coordinates, *changes):
        atoms = "; ".join(
            f"{x} {a} {b} {c}" for x, (a, b, c) in zip(["He", "H", "H"], coordinates, strict=True)
        )
        given = f"molecule={json.dumps({'atoms': atoms, 'unit': 'bohr', 'charge': 2})}"
        job = ["ansatz={layers: 1, width: 4, determinants: 1}", "sampler={walkers: 16, moves: 2, burn_in: 4}"]
        job += ["pretrain={steps: 3, basis: sto-3g}", "train.steps=3", "run.precision=float64"]
        job += ["evaluate={steps: 4, density_spacing: 0.4, density_margin: 14}"]
        qmc("run", "H", given, *job, "evaluate.observables=[forces, dipole, density]", *changes, "-o", name)
        return name

    first = run(tmp_path / "first", places)
    same, turned = (
        run(tmp_path / name, coordinates, f"run.start_from={first}")
        for name, coordinates in (("same", places), ("turned", places @ turn + shift))
    )
    found, expected = result(turned), result(same)
    assert found["hf_energy"] == pytest.approx(result(first)["hf_energy"], abs=1e-8)
    np.testing.assert_allclose(*(columns(x / "evaluate.csv")["energy"] for x in (turned, same)), atol=1e-3)
    forces, dipole = (np.array(expected["observables"][x]["value"]) @ turn for x in ("forces", "dipole"))
    np.testing.assert_allclose(found["observables"]["forces"]["value"], forces, atol=1e-3)
    np.testing.assert_allclose(found["observables"]["dipole"]["value"], dipole + 2 * shift, atol=1e-3)

    with (turned / "density.cube").open() as file:
        cube = read_cube(file)
    centre = (np.indices(cube["data"].shape) * cube["data"]).sum((1, 2, 3)) / cube["data"].sum()
    centre = cube["origin"] / Bohr + 0.4 * centre
    # Four standard errors of rounding 128 positions to voxels, for two electrons.
    np.testing.assert_allclose([2, 1, 1] @ (places @ turn) - 2 * (centre - shift), dipole, atol=0.082)

    psi, turned_psi = map(qmc_mpi.load_wavefunction, (same, turned))
    np.testing.assert_allclose(turned_psi.walkers, psi.walkers @ turn + shift, atol=1e-3)
    np.testing.assert_allclose(turned_psi(turned_psi.walkers), psi(psi.walkers), atol=1e-3)

    for directory in (same, turned):
        qmc("dmc", directory, "dmc={time_step: 0.01, steps: 4, equilibration: 1}")
    assert result(turned)["dmc"]["energy"] == pytest.approx(result(same)["dmc"]["energy"], abs=1e-3)


def test_a_stored_scan_keeps_its_reach(tmp_path):
    directory, lengths = RunDirectory(tmp_path), "scan.lengths=[1.4, 4]"
    directory.adopt_series("scan", load_scan("H2", [lengths]).settings)
    with pytest.raises(qmc_mpi.InputError, match=r"scan\.reach=1\.1, which has decided"):
        check_free_for_scan(directory, load_scan("H2", [lengths, "scan.reach=5"]))
