"""Whole scans with one network: on any ranks, resumed, and used at other geometries."""

import csv
import re
import shutil

import numpy as np
import optax
import pytest
from ase import Atoms
from ase.units import Bohr
from processes import PLANTED, arrays, columns, python, qmc, refusal, result

import qmc_mpi
from qmc_mpi.ase import QmcMpi
from qmc_mpi.config.scanning import load_scan
from qmc_mpi.errors import InputError

COMMON = ["H2", "scan={lengths: [1.4, 1.45, 2.6], shared: true, walkers: 7}", "run.precision=float64"]
COMMON += ["sampler={walkers: 7, moves: 2, burn_in: 2}", "train.steps=5", "evaluate.steps=6"]
SCAN = [*COMMON, "ansatz={name: anchored, width: 4, pair_width: 2, determinants: 1}", "pretrain.basis=sto-3g"]
FERMINET = [
    *COMMON,
    "ansatz={layers: 1, width: 4, determinants: 1}",
    "pretrain.steps=3",
    "optimizer.name=spring",
]


def rows(directory):
    with (directory / "scan.csv").open() as file:
        return list(csv.DictReader(file))


def assert_same_curve(directory, reference, tolerance):
    found, expected = (columns(each / "network/train.csv") for each in (directory, reference))
    for name in ("energy", "point1_energy", "point2_energy", "point2_move_width"):
        np.testing.assert_allclose(found[name], expected[name], 0, tolerance, False, name)
    for key in ("energy", "difference"):
        found, expected = ([float(row[key]) for row in rows(each)[1:]] for each in (directory, reference))
        np.testing.assert_allclose(found, expected, 0, tolerance, False, key)


@pytest.fixture(scope="module")
def curve(tmp_path_factory):
    qmc("scan", *SCAN, "-o", directory := tmp_path_factory.mktemp("shared") / "curve", ranks=2)
    return directory


def test_the_points_measure_one_network_and_near_ones_together(curve, tmp_path):
    points = [result(curve / row["run"]) for row in rows(curve)]
    assert {each["parameters_sha256"] for each in points} == {result(curve / "network")["parameters_sha256"]}
    assert [bool(row["difference_overlap"]) for row in rows(curve)] == [False, True, False]
    assert float(rows(curve)[1]["difference_overlap"]) > 0.98
    assert float(rows(curve)[1]["difference_error"]) < points[0]["energy_error"] / 3
    assert any("Training was too short (5 steps)" in text for text in points[2]["warnings"])
    assert [each.status for each in qmc_mpi.status(curve)] == ["finished"] * 4
    assert re.search(r"forward-001 .* anchored +shared ", qmc("report", curve, "-o", tmp_path).stdout)


@pytest.mark.parametrize(("ranks", "overrides"), [(3, []), (None, ["run={backend: pmap, local_devices: 2}"])])
def test_shard_counts_agree(curve, tmp_path, ranks, overrides):
    qmc("scan", *SCAN, *overrides, "-o", tmp_path, ranks=ranks)
    assert_same_curve(tmp_path, curve, 1e-8)


def test_a_longer_training_equals_an_unbroken_one_and_keeps_the_earlier_points(curve, tmp_path):
    qmc("scan", *SCAN, "train.steps=3", "-o", tmp_path, ranks=2)
    earlier = result(tmp_path / "forward-001")
    qmc("resume", tmp_path, "train.steps=5", ranks=2)
    assert_same_curve(tmp_path, curve, 0)
    last = "network/checkpoints/train-0000000005.h5"
    np.testing.assert_equal(arrays(tmp_path / last), arrays(curve / last))
    assert result(kept := tmp_path / "network/points-of-train-0000000003/forward-001") == earlier
    assert "Training was too short (3 steps)" in qmc("evaluate", kept, ranks=2).stdout


def test_a_scripts_weight_decay_leaves_the_geometries_alone(tmp_path):
    sections = {
        "scan": {"lengths": [1.4, 2.6], "shared": True},
        "sampler": {"walkers": 4, "moves": 1, "burn_in": 0},
    }
    sections |= {"ansatz": {"layers": 1, "width": 4, "determinants": 1}, "pretrain": {"steps": 0}}
    sections |= {"train": {"steps": 3}, "evaluate": {"steps": 2}}
    first, _ = qmc_mpi.scan("H2", tmp_path, optimizer=optax.adamw(0.1, weight_decay=1), **sections)
    nuclei = arrays(first.directory / first.fields["checkpoint"])["parameters/geometry/nuclei"]
    np.testing.assert_allclose(nuclei[:, 1, 2], [0.7, 1.3], atol=1e-6)


def test_ferminet_with_spring_stops_in_pretraining_and_goes_on_with_other_ranks(tmp_path):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    qmc("scan", *FERMINET, "scan.correlate=null", "-o", whole)
    job = ["scan", *FERMINET, "scan.correlate=null", "-o", broken]
    python(PLANTED, "SIGTERM@pretrain:1:0", *job, status=75)
    assert "Carrying on from pretraining" in qmc("resume", broken, ranks=2).stdout
    assert_same_curve(broken, whole, 1e-8)


def test_the_network_serves_geometries_in_between_and_no_others(curve, tmp_path):
    stored, sha256 = curve / "scan.yaml", result(curve / "network")["parameters_sha256"]
    asked = {"run": {"start_from": str(curve)}, "evaluate": {"observables": ["forces"]}}
    (middle, _) = qmc_mpi.scan(stored, tmp_path / "between", scan={"lengths": [1.9, 2.2]}, **asked)
    assert (middle.fields["parameters_sha256"], middle.fields["train_steps"]) == (sha256, 0)
    assert "training_unchecked" not in middle.fields["warning_kinds"]
    with pytest.raises(InputError, match=r"0\.40 bohr from its point 2"):
        qmc_mpi.scan(stored, tmp_path / "beyond", scan={"lengths": [2, 3]}, **asked)
    assert not (tmp_path / "beyond/scan.yaml").exists()
    assert f"resume {curve} train.steps" in middle.fields["verdict"]["command"]
    with pytest.raises(InputError, match="is a run of one geometry"):
        qmc_mpi.scan(stored, tmp_path / "beyond", run={"start_from": str(middle.directory)})

    settings = qmc_mpi.make_settings(stored, train={"steps": 0}, **asked)
    atoms = Atoms("H2", [(1, 0, 0), (1 + 1.9 * Bohr, 0, 0)], calculator=QmcMpi(settings, tmp_path / "ase"))
    for shift in (0, 0.3 * Bohr):
        atoms.positions[1, 0] += shift
        with pytest.warns(UserWarning, match="too short"):
            atoms.get_potential_energy()
        assert atoms.calc.result.fields["parameters_sha256"] == sha256
        assert str(curve) in atoms.calc.result.fields["history"][0]
    # It is one wavefunction, however the geometry is turned.
    first = min((tmp_path / "ase").iterdir())
    along_z, along_x = map(qmc_mpi.load_wavefunction, (middle.directory, first))
    offsets = np.array([[0.3], [1.2]])
    on_z, on_x = offsets * [0, 0, 1], offsets * [1, 0, 0] + [1 / Bohr, 0, 0]
    assert along_x(on_x)[1] == pytest.approx(along_z(on_z)[1], abs=1e-6)


def test_the_shared_training_is_no_run_of_one_geometry(curve, tmp_path):
    network = shutil.copytree(curve, tmp_path / "copy") / "network"
    assert "Give one of the scan's points" in refusal(
        "-m", "qmc_mpi", "evaluate", network, "evaluate.steps=5"
    )
    for command, message in ((qmc_mpi.dmc, "scan's points"), (qmc_mpi.resume, "'resume' that scan")):
        with pytest.raises(InputError, match=message):
            command(network)
    with pytest.raises(InputError, match=r"scan\.shared=True"):
        qmc_mpi.resume(network.parent, scan={"shared": False, "walkers": None})
    with pytest.raises(InputError, match=r"evaluate\.neighbours needs"):
        qmc_mpi.resume(network.parent / "forward-000", train={"steps": 3})


@pytest.mark.parametrize(
    "override",
    ["states.count=2", "scan.passes=fresh", "scan.steps=5", "ansatz.range=3", "pretrain.method=casscf"],
)
def test_what_a_shared_scan_cannot_do_is_refused_by_name(override):
    with pytest.raises(InputError, match=re.escape(f"does not work with {override.partition('=')[0]}")):
        load_scan("LiH", ["scan={lengths: [3, 4], shared: true}", override])
