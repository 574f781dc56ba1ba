"""The commands as a user types them, and what they leave."""

import json
import os
import pty
import re
import shutil

import h5py
import numpy as np
import pytest
from processes import ROOT, SMALL_NETWORK, TINY_RUN, columns, contents, python, qmc, result, started
from test_statistics import blocking

from qmc_mpi.config.loading import load
from qmc_mpi.errors import InputError
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.storage.tables import StepTable

pytestmark = pytest.mark.optimised
HELIUM = [
    "He",
    *SMALL_NETWORK,
    "sampler.walkers=256",
    "pretrain.steps=100",
    "train.steps=400",
    "evaluate.steps=500",
]


@pytest.fixture(scope="module")
def on_a_terminal(tmp_path_factory):
    """A run of two ranks, with a space in its path, and what its terminal showed."""
    directory = tmp_path_factory.mktemp("helium") / "my run"
    screen, terminal = pty.openpty()
    shown = b""
    arguments = ["-m", "qmc_mpi", "run", *HELIUM, "-o", directory]
    with started(
        *arguments, ranks=2, stdout=terminal, stderr=terminal, environment={"TERM": "xterm"}
    ) as process:
        os.close(terminal)
        with os.fdopen(screen, "rb", buffering=0) as stream, pytest.raises(OSError, match="Input/output"):
            while True:
                shown += stream.read(4096)
        assert process.wait(60) == 0, shown.decode()
    return directory, shown.decode()


@pytest.fixture
def helium(on_a_terminal, tmp_path):
    return shutil.copytree(on_a_terminal[0], tmp_path / "moved")


@pytest.mark.accuracy
def test_lithium_with_its_node_gains_most_of_its_correlation_energy(tmp_path):
    qmc("run", "Li", *HELIUM[1:], "ansatz.width=16", "-o", tmp_path, ranks=2)
    found, exact = result(tmp_path), -7.478060324
    assert found["hf_energy"] == pytest.approx(-7.43242, abs=1e-4)
    assert exact - 4 * found["energy_error"] < found["energy"] < exact + 0.3 * (found["hf_energy"] - exact)


def test_helium_gains_most_of_its_correlation_energy(helium):
    found, exact = result(helium), -2.903724377
    assert found["hf_energy"] == pytest.approx(-2.85516048, abs=1e-7)
    assert exact - 4 * found["energy_error"] < found["energy"] < exact + 0.2 * (found["hf_energy"] - exact)
    assert (found["backend"], found["ranks"]) == ("mpi", 2)
    loss = columns(helium / "pretrain.csv")["loss"]
    assert loss[-1] < loss[0] / 10


def test_a_terminal_gets_a_bar_and_the_energy(on_a_terminal):
    directory, shown = on_a_terminal
    assert re.search(r"\rtrain \d+/400 \|[ #\d]+\| energy -2\.\d+ Ha .*\d\d:\d\d left", shown)
    assert f"Energy: {result(directory)['energy']:.6f} +/- " in shown
    assert "\x1b" not in (directory / "run.log").read_text()


def test_the_result_follows_from_evaluate_csv(helium):
    found, table = result(helium), columns(helium / "evaluate.csv")
    np.testing.assert_array_equal(table["step"], np.arange(1, 501))
    assert len(set(table["move_width"])) == 1
    levels = blocking.reblock(table["energy"])
    error = float(levels[blocking.find_optimal_block(500, levels)[0]].std_err)
    assert found["energy"] == pytest.approx(table["energy"].mean(), abs=1e-12)
    assert found["energy_error"] == pytest.approx(error)
    assert found["autocorrelation_time"] == pytest.approx((error / levels[0].std_err) ** 2)
    assert found["variance"] == pytest.approx(
        (table["variance"] + table["energy"] ** 2).mean() - found["energy"] ** 2
    )


def test_the_checkpoint_is_plain_named_arrays_with_checksums(helium):
    with h5py.File(helium / result(helium)["checkpoint"]) as file:
        assert (file.attrs["format_version"], file.attrs["step"]) == (1, 400)
        assert file["walkers/positions"].shape == (256, 2, 3)
        assert file["parameters/single_0/weight"].dtype == np.float32
        assert file["optimizer/average/dense/single_0/inputs"].fletcher32
        assert file["hartree_fock/orbitals/up"].shape == (5, 1)


def test_evaluating_again_keeps_the_earlier_result_and_burns_in_added_walkers(helium):
    before, first = contents(helium), result(helium)
    done = qmc("evaluate", helium, "evaluate.steps=40", "sampler.walkers=700")
    second = result(helium / "evaluations/001")
    assert "burn-in 100/100" in done.stdout
    assert (second["backend"], second["samples"], second["hf_energy"]) == (
        "serial",
        28_000,
        first["hf_energy"],
    )
    assert second["energy"] == pytest.approx(first["energy"], abs=0.01)
    assert "too_short" in second["warning_kinds"]
    assert all(f"WARNING: {text}" in done.stdout for text in second["warnings"])
    assert result(helium) == first | {"combined": second["combined"]}
    del before[helium / "run.log"], before[helium / "result.json"]
    assert before.items() <= contents(helium).items()


def test_evaluating_again_continues_the_walkers_with_new_random_numbers(helium):
    # An age that no walker could reach by itself marks the checkpoint's walkers.
    with h5py.File(helium / result(helium)["checkpoint"], "r+") as file:
        file["walkers/ages"][:] = 1000
    done = qmc("evaluate", helium, "evaluate.steps=5", "sampler.moves=1", ranks=2)
    assert "burn-in" not in done.stdout
    earlier = columns(helium / "evaluations/001/evaluate.csv")
    assert earlier["max_age"][0] == 1001
    (helium / "train.csv").unlink()
    qmc("evaluate", helium, "evaluate.steps=5", "sampler.moves=1", ranks=2)
    later = helium / "evaluations/002"
    assert not np.isin(columns(later / "evaluate.csv")["energy"], earlier["energy"]).any()
    assert "training_unchecked" in result(later)["warning_kinds"]
    assert sorted(path.name for path in (helium / "evaluations").iterdir()) == ["001", "002"]


def test_a_finished_run_is_reported_and_not_redone(helium):
    before = contents(helium)
    assert (
        f"Energy: {result(helium)['energy']:.6f}" in qmc("run", helium / "config.yaml", "-o", helium).stdout
    )
    assert contents(helium) == before


def test_evaluate_refuses_another_wavefunction_and_an_untrained_one(helium):
    before = contents(helium)
    assert "molecule.atoms differs" in qmc("evaluate", helium, "molecule.preset=H2", status=2).stderr
    assert contents(helium) == before
    shutil.rmtree(helium / "checkpoints")
    assert "no checkpoint" in qmc("evaluate", helium, status=2).stderr
    assert "a result but no checkpoint" in qmc("run", *HELIUM, "-o", helium, status=2).stderr


def test_pretraining_alone_from_an_unconverged_start_says_so(tmp_path):
    stages = ["pretrain={steps: 3, optimizer: lamb, method: rhf}", "train.steps=0", "evaluate.steps=0"]
    done = python(
        ROOT / "tests/scripts/faulty.py", "one_scf_cycle", "run", "LiH", "-o", tmp_path, *TINY_RUN, *stages
    )
    assert "WARNING: Hartree-Fock did not converge" in done.stdout
    assert result(tmp_path)["warning_kinds"] == ["not_evaluated", "hartree_fock_unconverged"]
    assert result(tmp_path)["energy"] is None


def test_a_table_drops_the_rows_and_the_half_line_after_its_checkpoint(tmp_path):
    (tmp_path / "train.csv").write_text("step,energy\n10,-1.0\n11,-2.0\n1")
    with StepTable(tmp_path / "train.csv", steps_done=10) as table:
        table.append({"step": 11, "energy": -3.0})
    assert (tmp_path / "train.csv").read_text() == "step,energy\n10,-1.0\n11,-3.0\n"


def test_a_new_column_is_nan_in_a_tables_earlier_rows(tmp_path):
    (tmp_path / "train.csv").write_text("step,energy\n1,-1.0\n")
    with StepTable(tmp_path / "train.csv", steps_done=1) as table:
        table.append({"step": 2, "replaced": 0, "energy": -2.0})
    assert (tmp_path / "train.csv").read_text() == "step,energy,replaced\n1,-1.0,nan\n2,-2.0,0\n"


@pytest.mark.parametrize("name", ["result.json", "train.csv", "config.yaml"])
def test_someone_elses_files_are_not_overwritten(tmp_path, name):
    (tmp_path / name).write_text("molecule: {preset: He}")
    with pytest.raises(InputError, match=name):
        RunDirectory(tmp_path).check_free_for(load("He").settings)


def test_the_production_settings_warn_of_days_on_a_cpu_before_anything_runs(tmp_path, on_a_terminal):
    with started("-m", "qmc_mpi", "run", "CH4", "recipe=production", "-o", tmp_path) as process:
        last = next(line for line in process.stdout if "WARNING" in line or "UHF" in line)
    assert re.search(r"will take about [\d,.]+ days", last)
    assert "days" not in on_a_terminal[1]


def test_inspect_prints_one_json_document_and_neither_compiles_nor_writes(tmp_path):
    done = qmc(
        "inspect",
        "lih",
        "--json",
        "molecule.charge=1",
        "recipe=production",
        ranks=2,
        cwd=tmp_path,
        environment={"JAX_LOG_COMPILES": "1"},
    )
    found = json.loads(done.stdout)
    assert (found["symbols"], found["coordinates_bohr"][1]) == (["Li", "H"], [0, 0, 3.015])
    assert (found["charge"], found["multiplicity"], found["n_up"], found["n_down"]) == (1, 2, 2, 1)
    assert found["nuclear_repulsion"] == pytest.approx(3 / 3.015)
    assert (found["parameters"], found["config"]["sampler"]["walkers"]) == (675_424, 4096)
    assert "Compiling" not in done.stderr
    assert not any(tmp_path.iterdir())


def test_a_reader_that_has_gone_causes_no_traceback():
    with started("-m", "qmc_mpi", "inspect", "He") as process:
        process.stdout.close()
        assert (process.wait(60), process.stderr.read()) == (0, "")


def test_import_and_help_load_neither_jax_nor_mpi():
    script = "import sys, qmc_mpi.cli; qmc_mpi.cli.main(['--help'])\n"
    script += "assert not {'jax', 'mpi4py'} & set(sys.modules)"
    assert "evaluate" in python("-c", script).stdout
