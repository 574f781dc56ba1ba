"""Scans, and the ASE calculator, whose geometries follow one another in the same way."""

import csv
import json
import re
import shutil

import numpy as np
import pytest
from ase.units import Bohr, Hartree
from processes import PLANTED, ROOT, TINY_RUN, arrays, columns, python, qmc, refusal, result

from qmc_mpi.config.scanning import load_scan
from qmc_mpi.errors import InputError
from qmc_mpi.reporting.curve import Curve
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.storage.scan_directory import check_free_for_scan

SERIES = ["H2", *TINY_RUN, "sampler.burn_in=1", "run.precision=float64"]
SERIES += ["scan={start: 1, stop: 2, points: 3, steps: 2, passes: [forward, backward]}"]


def rows(directory):
    with (directory / "scan.csv").open() as file:
        return list(csv.DictReader(file))


def test_a_scan_compiles_once_and_survives_a_stop_a_move_and_more_ranks(tmp_path):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    done = qmc("scan", *SERIES, "-o", whole, environment={"JAX_LOG_COMPILES": "1"})
    assert len(re.findall(r"Compiling jit\((?:move|\w+_step)\)", done.stderr)) == 4
    assert [float(row["length_bohr"]) for row in rows(whole)] == [1, 1.5, 2]
    assert rows(whole)[1]["backward_energy"] == str(result(whole / "backward-001")["energy"])
    assert (whole / "scan.png").read_bytes().startswith(b"\x89PNG")
    assert [result(whole / f"backward-00{n}")["train_steps"] for n in range(3)] == [2, 2, 3]
    assert "backward-002" in result(whole / "backward-001")["history"][0]
    positions = arrays(whole / "forward-001/checkpoints/train-0000000002.h5")["nuclei/positions"]
    np.testing.assert_allclose(positions[:, 2], [-0.75, 0.75])

    python(PLANTED, "SIGTERM@after_evaluate:4:0", "scan", *SERIES, "-o", broken, status=75)
    assert len(rows(broken)) == 1
    moved = shutil.copytree(broken, tmp_path / "copy")
    qmc("resume", moved, ranks=2)
    for point in whole.glob("*-00?"):
        found, expected = (columns(x / point.name / "evaluate.csv")["energy"] for x in (moved, whole))
        np.testing.assert_allclose(found, expected, atol=1e-9)
    assert "holds a scan of other points" in refusal("-m", "qmc_mpi", "resume", moved, "scan.lengths=[1,3]")
    shutil.rmtree(moved / "backward-000")
    shown = qmc("resume", moved, "optimizer.learning_rate=0.01", "scan.steps=1").stdout
    assert shown.count("keeps its own optimizer.learning_rate") == 5
    assert columns(moved / "backward-000/train.csv")["learning_rate"].tolist() == [0.01]
    script = qmc("batch", "scan", *SERIES, "-o", whole, "--scheduler", "slurm").stdout
    assert re.search(r"^run_until_done .* scan H2 ", script, re.MULTILINE)


def test_a_bond_takes_its_fragment_along():
    peroxide = "molecule.atoms=H 0.9 0 -0.3; O 0 0 0; O 0 0 1.45; H 0 0.9 1.75"
    scan = load_scan("H", [peroxide, "scan={bond: [2, 3], lengths: [1.45, 2.45]}"])
    before, after = (np.array(each.coordinates) * Bohr for each in scan.geometries)
    np.testing.assert_allclose(after - before, [[0, 0, 0], [0, 0, 0], [0, 0, 1], [0, 0, 1]], atol=1e-7)


def test_frames_are_read_and_saved_with_the_scan(tmp_path):
    path = tmp_path / "path.xyz"
    path.write_text("2\ncharge=1 unit=bohr\nLi 0 0 0\nH 0 0 3\n2\n\nLi 0 0 0\nH 0 0 3.5\n")
    scan = load_scan(str(path), ["molecule.ecp=ccecp", "scan.passes=[fresh, Backward]"])
    assert load_scan(str(path), ["molecule.frame=0", "scan.lengths=2"]).settings.scan.lengths == (2,)
    assert [(x.coordinates[1][2], x.n_electrons) for x in scan.geometries] == [(3, 1), (3.5, 1)]
    assert [point.neighbour for point in scan.points()] == [None, None, None, "backward-001"]
    assert len({scan.calculation(point, None).settings.run.seed for point in scan.points()}) == 4

    directory = RunDirectory(tmp_path / "scan")
    directory.adopt_series("scan", scan.settings)
    path.unlink()
    again = load_scan(str(directory.scan_config))
    assert (again.settings, again.geometries) == (scan.settings, scan.geometries)
    check_free_for_scan(directory, again)
    with pytest.raises(InputError, match="holds a scan"):
        directory.check_free_for(scan.settings)
    with pytest.raises(InputError, match=r"ansatz\.width is 256 there"):
        check_free_for_scan(directory, load_scan(str(directory.scan_config), ["ansatz.width=8"]))


@pytest.mark.parametrize(
    ("source", "override", "message"),
    [
        ("H2", "train.steps=1", "nothing to scan"),
        ("H2O", "scan.lengths=[1, 2]", "scan.bond needs two different atoms"),
        ("H2", "scan={bond: [0, 1], lengths: [1, 2]}", "scan.bond cannot be 0"),
        ("H2", "scan={start: 1, stop: 2}", "all of scan.start, scan.stop and scan.points"),
        ("H2", "scan.lengths=[0.001]", "coincide"),
        (
            "LiH",
            "scan.frames=[Li 0 0 0; H 0 0 3, H 0 0 0; Li 0 0 3]",
            "frame 1 differs from the first in its symbols",
        ),
    ],
)
def test_a_bad_scan_is_refused(source, override, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_scan(source, [override])


def test_passes_disagree_beyond_both_noise_and_the_tolerance():
    scan = load_scan("H2", ["scan={lengths: [1, 2, 3], passes: [forward, fresh]}"])
    excess_and_error = [(3e-3, 1e-4), (3e-3, 1e-3), (8e-4, 1e-5)]
    results = {}
    for point in scan.points():
        excess, error = excess_and_error[point.number]
        energy = -1 + excess * (point.direction == "forward")
        results[point] = {"energy": energy, "energy_error": error, "warning_kinds": []}
    curve = Curve(scan, results)
    found = list(csv.DictReader(curve.csv().splitlines()))
    assert [(row["disagree"], row["energy"]) for row in found] == [
        ("1", "-1.0"),
        ("0", "-1.0"),
        ("0", "-1.0"),
    ]
    (warning,) = curve.warnings()
    assert "point 0" in warning
    assert curve.picture().startswith(b"\x89PNG")


def test_the_ase_calculator_gives_its_runs_results_in_ases_units(tmp_path):
    done = python(ROOT / "tests/scripts/with_ase.py", ranks=2, cwd=tmp_path)
    answers = json.loads((tmp_path / "answers.json").read_text())
    runs = sorted(tmp_path.glob("runs/ase/*"))
    assert [result(directory)["charge"] for directory in runs] == [0, 0]
    assert "too short" in done.stderr
    assert all(result(directory)["steps"] >= 100 for directory in runs)
    for directory, (energy, forces) in zip(runs, answers, strict=True):
        assert energy == pytest.approx(result(directory)["energy"] * Hartree)
        np.testing.assert_allclose(
            forces, np.array(result(directory)["observables"]["forces"]["value"]) * Hartree / Bohr
        )
    assert runs[0].name in result(runs[1])["history"][0]
