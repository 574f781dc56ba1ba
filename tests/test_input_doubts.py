"""A doubt about the input stays with every result that rests on it."""

import csv
import html

from processes import TINY_RUN, qmc, result

import qmc_mpi
from qmc_mpi.config.loading import load
from qmc_mpi.reporting.page import html_page
from qmc_mpi.reporting.runs import read_runs
from qmc_mpi.reporting.sheets import sheets
from qmc_mpi.reporting.summary import summarise
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.workflows.requests import Command, run_request

# The resolved geometry shows nothing of the last line.
DOUBTFUL = "2\n\nH 0 0 0\nH 0 0 0.74\nand then some words\n"


def warnings_column(text):
    return [row["warnings"] for row in csv.DictReader(text.splitlines())]


def test_a_doubt_outlives_its_file_through_a_scan_and_an_evaluation_and_reaches_every_table(tmp_path):
    (geometry := tmp_path / 'h2 "é".xyz').write_text(DOUBTFUL)
    (doubt,) = load(str(geometry)).warnings
    scan, settings = tmp_path / "scan", [*TINY_RUN, "optimizer.name=adam", "scan.lengths=[0.74, 0.76]"]
    qmc("scan", geometry, *settings, "run.walltime=0.1s", "-o", scan, status=75)
    geometry.unlink()
    (scan / "scan.csv").write_text("mine")
    qmc("resume", scan)
    assert (scan / "scan-earlier-1.csv").read_text() == "mine"
    qmc("evaluate", point := scan / "forward-001")

    found = result(point)
    assert found["evaluation"] == 2
    assert ("input", doubt) in zip(found["warning_kinds"], found["warnings"], strict=True)
    assert qmc_mpi.load_result(point).warnings.count(doubt) == 1
    summary = summarise(read_runs([str(scan)]))
    tables = sheets(summary)
    for table, rows in (
        ((scan / "scan.csv").read_text(), 2),
        (tables["runs.csv"], 2),
        (tables["sums.csv"], 1),
    ):
        assert [doubt in cell for cell in warnings_column(table)] == [True] * rows
    assert html.escape(doubt) in html_page(summary, [])

    directory = RunDirectory(point)
    directory.set_result_aside()
    directory.adopt(load(str(directory.config), ["train.steps=9"]).settings)
    assert read_runs([str(point)])[0].warnings == (doubt,)
    for words, expected in (([], [doubt]), (["molecule.preset=He"], [])):
        assert run_request(Command("run", str(directory.config), words))[0].warnings == expected
