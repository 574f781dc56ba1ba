"""No poorer measurement, and no other run's checkpoint, takes the place of a run's own."""

import html
import shutil
from dataclasses import replace

import numpy as np
import pytest
from processes import PLANTED, ROOT, STAGED_JOB, columns, python, qmc, result

import qmc_mpi
from qmc_mpi.config.loading import load
from qmc_mpi.errors import InputError
from qmc_mpi.reporting.page import html_page
from qmc_mpi.reporting.runs import read_runs
from qmc_mpi.reporting.summary import summarise
from qmc_mpi.storage.checkpoint import read_checkpoint, write_checkpoint
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.workflows.planning import plan_evaluation, plan_run
from qmc_mpi.workflows.requests import Command, dmc_request, evaluate_request
from qmc_mpi.workflows.transfer import read_origin

STORED = ROOT / "tests/stored/format_1/run"


def standing_energies(directory):
    (run,) = read_runs([str(directory)])
    loaded = qmc_mpi.load_result(directory)
    tables = (run.evaluation, loaded.table("evaluate"))
    assert run.state == "finished"
    return [run.energy, loaded.energy, *(table["energy"].mean() for table in tables)]


def test_a_killed_or_shorter_evaluation_leaves_the_result_in_place_and_adds_what_it_alone_measured(finished):
    first, table = result(finished), (finished / "evaluate.csv").read_bytes()
    python(PLANTED, "SIGKILL@evaluate:6:0", "evaluate", finished, "evaluate.steps=30", status=-9)
    assert result(finished) == first
    assert standing_energies(finished) == pytest.approx([first["energy"]] * 4)

    (finished / "density.png").write_text("mine")
    asked = "evaluate={steps: 4, observables: [dipole, density], density_spacing: 1}"
    assert "evaluations/002/result.json" in qmc("evaluate", finished, asked).stdout
    kept, short = result(finished), result(finished / "evaluations/002")
    assert (kept["energy"], (finished / "evaluate.csv").read_bytes()) == (first["energy"], table)
    assert standing_energies(finished) == pytest.approx([first["energy"]] * 4)
    assert len(columns(finished / "evaluations/001/evaluate.csv")["step"]) >= 4
    assert (short["steps"], kept["combined"]["samples"]) == (4, 14 * 14)
    assert kept["observables"]["dipole"] == short["observables"]["dipole"] | {"evaluation": 2}
    assert "observables_too_short" in kept["warning_kinds"]
    assert (finished / "density.cube").exists()
    assert (finished / "density-earlier-1.png").read_text() == "mine"


@pytest.mark.parametrize(
    "displacer", [None, {"steps": 4, "samples": 9999}, {"train_steps": 16, "parameters_sha256": "0"}]
)
def test_a_result_that_was_set_aside_still_stands_for_the_run(finished, displacer):
    """As the first release left it after a killed or a short evaluation; or after one of an earlier step."""
    first, directory = result(finished), RunDirectory(finished)
    directory.set_result_aside()
    if displacer:
        directory.write_result(first | {"energy": 0.0, "evaluation": 2} | displacer)
    assert read_runs([str(finished)])[0].energy == first["energy"]
    if "train_steps" not in (displacer or ()):
        assert standing_energies(finished) == pytest.approx([first["energy"]] * 4)


def test_a_result_does_not_stand_for_a_run_whose_training_goes_on(finished):
    directory = RunDirectory(finished)
    directory.set_result_aside()
    directory.adopt(load(str(directory.config), ["train.steps=30"]).settings)
    assert read_runs([str(finished)])[0].is_provisional
    with pytest.raises(InputError, match="no result yet"):
        qmc_mpi.load_result(finished)


def test_every_dmc_result_is_kept_and_shown_with_its_own_settings_and_run_records_a_new_section(finished):
    qmc("dmc", finished, "dmc={time_step: 0.02, steps: 12, walkers: 16, equilibration: 3}")
    first = result(finished)["dmc"]
    qmc("dmc", finished, "dmc.steps=4")
    (short,) = result(finished)["other_dmc"]
    assert result(finished)["dmc"] == first
    page = html.unescape(html_page(summarise(read_runs([str(finished)])), []))
    for dmc, steps in ((first, 12), (short, 4)):
        assert f"{dmc['energy']:.6f}" in page
        assert f"  steps: {steps}\n  equilibration: 3\n  walkers: 16\n" in page

    assert "now has dmc.steps=14" in qmc("run", *STAGED_JOB, "dmc.steps=14", "-o", finished).stdout
    for words in ([], ["dmc.time_step=0.01"]):
        assert dmc_request(Command("dmc", str(finished), words))[0].settings.dmc.steps == 14


def test_dmc_gives_way_only_to_one_that_is_no_poorer():
    from qmc_mpi.storage.results import with_dmc

    def dmc(steps, *time_steps, kinds=()):
        walks = [{"table": str(each), "steps": steps, "equilibration": 9} for each in time_steps]
        return {"time_steps": walks, "walkers": 64, "extrapolated": len(walks) > 1, "warning_kinds": kinds}

    single, fitted, long_single, extended = dmc(50, 1), dmc(50, 1, 2), dmc(900, 3), dmc(60, 1, 2)
    found = {}
    for new, leading in [(single, single), (fitted, fitted), (long_single, fitted), (single, fitted)]:
        assert (found := with_dmc(found, new))["dmc"] == leading
    assert with_dmc(found, extended) == {"dmc": extended, "other_dmc": [long_single, single, fitted]}
    biased = dmc(900, 4, 5, kinds=["dmc_growth"])
    assert with_dmc({"dmc": biased}, single)["dmc"] == with_dmc({"dmc": single}, biased)["dmc"] == single
    by_charge = dmc(40, 6, 7) | {"scales": "nuclear"}
    assert with_dmc({"dmc": dmc(900, 4, 5)}, by_charge)["dmc"] == by_charge


def assert_refused_by_all(directory):
    place = RunDirectory(directory)
    own = load(str(place.config))
    for use in (
        lambda: plan_run(own, place, resuming=True),
        lambda: plan_evaluation(own, place),
        lambda: qmc_mpi.load_wavefunction(directory),
        lambda: read_origin(load(str(place.config), [f"run.start_from={directory}"]), print),
    ):
        with pytest.raises(InputError, match="is another run's"):
            use()


def test_the_checkpoints_of_a_sibling_with_the_same_seed_are_not_the_runs_own(finished, tmp_path):
    sibling = shutil.copytree(finished, tmp_path / "sibling")
    for path in (sibling / "result.json", *sorted((sibling / "checkpoints").iterdir())[1:]):
        path.unlink()
    changes = ["optimizer.learning_rate=0.01", "train.steps=24", "evaluate.steps=0"]
    qmc("resume", sibling, *changes)
    saved, theirs = RunDirectory(finished).saved, RunDirectory(sibling).saved
    saved.kept.path.mkdir()
    for folder in (saved.kept, saved):
        shutil.copy(theirs.path_of("train", 24), folder.path)
        assert_refused_by_all(finished)
        folder.path_of("train", 24).unlink()

    # An earlier step is in no command's way until it is chosen, or further training would delete it.
    shutil.copy(theirs.path_of("train", 16), saved.path)
    with pytest.raises(InputError, match=r"0016\.h5 is another run's"):
        plan_evaluation(*evaluate_request(Command("evaluate", str(finished), ["evaluate.checkpoint=16"])))
    with pytest.raises(InputError, match=r"0016\.h5 is another run's"):
        plan_run(
            load(str(finished / "config.yaml"), ["train.steps=30"]), RunDirectory(finished), resuming=True
        )

    # A spreadsheet has rounded the table.
    table = columns(finished / "train.csv")
    rows = np.transpose([*table.values()])
    np.savetxt(finished / "train.csv", rows, "%.8g", ",", header=",".join(table), comments="")
    assert qmc_mpi.load_wavefunction(finished, step=12).step == 12


@pytest.mark.parametrize("difference", ["seed", "parameters"])
def test_nor_is_a_siblings_checkpoint_of_the_first_release(tmp_path, difference):
    directory = shutil.copytree(STORED, tmp_path / "run")
    (path,) = (directory / "checkpoints").iterdir()
    own = read_checkpoint(path)
    if difference == "seed":
        run = own.settings.run.model_copy(update={"seed": 77})
        other = replace(own, settings=own.settings.model_copy(update={"run": run}))
    else:
        name = "parameters/single_0/weight"
        other = replace(own, arrays=own.arrays | {name: own.arrays[name] + 0.01})
    write_checkpoint(path, other)
    assert_refused_by_all(directory)
