"""Whole jobs with several states: real ranks, a resume, lower runs, a collapse, and the other commands."""

import csv
import json
import shutil
from functools import partial
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from processes import ROOT, arrays, columns, python, qmc, refusal, result, timeless

import qmc_mpi
from qmc_mpi.ansatz import build_wavefunction
from qmc_mpi.ansatz.psi import Context
from qmc_mpi.ase import QmcMpi
from qmc_mpi.config.loading import load
from qmc_mpi.errors import InputError
from qmc_mpi.estimators.runaway import EnergyWatch
from qmc_mpi.estimators.spectra import warnings_of_lowest
from qmc_mpi.stages import divergence
from qmc_mpi.workflows.preflight import check_would_run

TINY = ["ansatz={name: anchored, width: 4, pair_width: 2, determinants: 2}", "run.precision=float64"]
# Neither two shards nor three divide the walkers, and two do not divide the states.
SIZES = ["sampler={walkers: 35, moves: 2, burn_in: 10}", "train.steps=6", "evaluate.steps=8"]
JOB = [
    "H2",
    *TINY,
    *SIZES,
    "states.count=3",
    "evaluate.observables=[dipole, density]",
    "evaluate.density_spacing=2",
]
PMAP = ("run.backend=pmap", "run.local_devices=2")
long = pytest.mark.accuracy


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    """On two ranks. Tests must not change it."""
    directory = tmp_path_factory.mktemp("states") / "three"
    qmc("run", *JOB, "run={checkpoint_every: 3, keep_every: 3}", "-o", directory, ranks=2)
    return directory


def assert_same_tables(directory, reference, tolerance):
    for table in ("train.csv", "evaluate.csv"):
        found, expected = (columns(folder / table) for folder in (directory, reference))
        assert found.keys() == expected.keys()
        for name in found.keys() - {"seconds"}:
            np.testing.assert_allclose(found[name], expected[name], tolerance, tolerance, err_msg=name)


def test_the_result_lists_distinct_singlets_lowest_first(three):
    found, table = result(three), columns(three / "evaluate.csv")
    ground, *excited = states = found["states"]
    assert [each["energy"] for each in states] == sorted(each["energy"] for each in states)
    assert (found["energy"], found["observables"]) == (ground["energy"], ground["observables"])
    for each in excited:
        assert each["energy"] == pytest.approx(table[f"state{each['number']}_energy"].mean())
        assert each["excitation_energy"] == pytest.approx(0.47, abs=0.1)
        assert abs(each["spin_squared"]) < 0.1
    np.testing.assert_allclose([each["overlaps"] for each in states], np.eye(3), atol=0.25)
    assert not columns(three / "train.csv")["state2_skipped"].any()


@pytest.mark.parametrize(
    ("ranks", "overrides"),
    [(None, ()), pytest.param(3, (), marks=long), pytest.param(None, PMAP, marks=long)],
    ids=["1 rank", "3 ranks", "pmap"],
)
def test_shard_counts_agree(three, tmp_path, ranks, overrides):
    qmc("run", *JOB, *overrides, "-o", tmp_path, ranks=ranks)
    assert_same_tables(tmp_path, three, 1e-8)
    for found, expected in zip(result(tmp_path)["states"], result(three)["states"], strict=True):
        for key in ("overlaps", "transition_dipole"):
            np.testing.assert_allclose(found[key], expected[key], 0, 1e-8, False)


def test_a_resumed_run_equals_an_unbroken_one(three, tmp_path):
    qmc("run", *JOB, "train.steps=3", "evaluate.steps=0", "-o", tmp_path, ranks=2)
    qmc("resume", tmp_path, "train.steps=6", "evaluate.steps=8", ranks=2)
    assert_same_tables(tmp_path, three, 0)
    np.testing.assert_equal(*(arrays(run / result(run)["checkpoint"]) for run in (tmp_path, three)))
    assert result(tmp_path)["states"] == result(three)["states"]


def test_an_evaluation_that_was_stopped_goes_on_to_the_same_result(three, tmp_path):
    whole, broken = (shutil.copytree(three, tmp_path / name) for name in ("whole", "broken"))
    asked = {"evaluate": {"steps": 10}, "run": {"checkpoint_every": 4}}

    def stop(step):
        if step.number == 6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        qmc_mpi.evaluate(broken, on_step=stop, **asked)
    found, expected = (dict(qmc_mpi.evaluate(each, **asked).fields) for each in (broken, whole))
    assert "Carrying on from evaluation step 4" in (broken / "run.log").read_text()
    assert timeless(found) == timeless(expected)


def test_a_state_above_lower_runs_starts_from_the_next_root_and_outlives_them(three, tmp_path):
    lower, upper = shutil.copytree(three, tmp_path / "lower"), tmp_path / "upper"
    job = ["H2", *TINY, *SIZES, "ansatz.width=6", f"states.below={lower}", "-o", upper]
    qmc("run", *job, "train.steps=3", "evaluate.steps=0")
    shutil.rmtree(lower)
    qmc("run", *job)
    states = result(upper)["states"]
    assert sorted(each["directory"] or "" for each in states) == ["", *[str(lower)] * 3]
    np.testing.assert_allclose([each["overlaps"] for each in states], np.eye(4), atol=0.25)
    points = np.random.default_rng(0).normal(size=(3, 2, 3))
    np.testing.assert_array_equal(*(qmc_mpi.load_wavefunction(x, state=0)(points) for x in (upper, three)))
    assert (
        qmc_mpi.load_wavefunction(upper).parameters.keys()
        == qmc_mpi.load_wavefunction(three).parameters.keys()
    )
    assert "is no bound" in refusal("-m", "qmc_mpi", "dmc", upper)
    difference = qmc_mpi.load_result(upper) - qmc_mpi.load_result(three)
    assert any("not the state that it trained" in text for text in difference.warnings)
    assert not qmc_mpi.report(upper, three, output=tmp_path / "report", quiet=True).sums


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["molecule.multiplicity=3"], "another Hamiltonian or spin"),
        (["molecule.atoms=H 0 0 0; H 0 0 1"], "molecule.atoms differs"),
        (["states.below=nowhere"], "holds no run"),
        (["run.start_from=elsewhere"], "leave run.start_from out"),
        (["ansatz.virtuals=4"], "no excited state is"),
        (["recipe=quick", "ansatz.determinants=1"], "two determinants or more"),
    ],
)
def test_an_unfit_lower_run_is_refused_before_the_job(three, overrides, cause):
    with pytest.raises(InputError, match=cause):
        check_would_run(load("H2", [f"states.below={three}", *overrides]), None)


def test_a_calculator_refuses_lower_runs_and_a_queued_job_may_wait_for_them(tmp_path):
    with pytest.raises(InputError, match="runs of one geometry"):
        QmcMpi(qmc_mpi.make_settings(states={"below": ["lower"]}))
    job = ["batch", "H2", "states.below=lower", "--scheduler", "slurm", "--time", "1h"]
    assert "holds no run" in refusal("-m", "qmc_mpi", *job, cwd=tmp_path)
    assert "afterok:1" in qmc(*job, "--directive=--dependency=afterok:1", cwd=tmp_path).stdout


def test_a_ground_states_config_gets_a_network_for_several_and_a_recipe_a_basis_for_them(tmp_path):
    (config := tmp_path / "config.yaml").write_text(
        json.dumps(load("H2O", ["recipe=quick"]).settings.model_dump(mode="json"))
    )
    found, fresh = (load(x, ["recipe=quick", "states.count=2"]).settings for x in (str(config), "H2O"))
    assert found.optimizer == fresh.optimizer
    assert found.ansatz == fresh.ansatz != load(str(config)).settings.ansatz
    assert load("He", ["recipe=ferminet-2020", "states.count=2"]).settings.pretrain.basis == "auto"


def test_a_mirrored_network_is_even_in_the_spins_whatever_its_parameters():
    rng = np.random.default_rng(0)
    for name in ("H2", "LiH"):
        found = load(name, [*TINY, "states.count=2"])
        network = build_wavefunction(found.settings.ansatz, found.molecule)
        parameters = {name: rng.normal(size=x) for name, x in network.parameter_shapes.items()}
        points = rng.normal(size=(found.molecule.n_electrons, 3))
        amplitude = jax.jit(partial(network.amplitude, parameters, Context.of(found.molecule, np.float64)))
        np.testing.assert_allclose(amplitude(points), amplitude(np.roll(points, network.n_up, 0)))
    with pytest.raises(InputError, match="needs several singlet states"):
        load("Li", ["states.count=2", "ansatz.mirrored=true"])


def test_one_of_many_states_that_runs_away_is_noticed():
    found = load("Be", ["states.count=10"])
    job, report = SimpleNamespace(settings=found.settings, molecule=found.molecule), {"skipped_streak": 0}
    for prefix in ("", *(f"state{number}_" for number in range(1, 10))):
        report |= {f"{prefix}clipped_energy": -14.5, f"{prefix}variance": 0.1, f"{prefix}samples": 256}
    calm = divergence.checked(job, EnergyWatch(), 1, report)
    energies = (-14.4, -10, -100)
    wild = [divergence.checked(job, calm, 2, report | {"state4_clipped_energy": x}).wild for x in energies]
    assert wild == [0, 1, 1]


def test_only_the_lowest_states_warnings_reach_its_verdict_and_dmc():
    kinds = ["collapse", "drift", "spin_contamination", "input"]
    states = [{"warning_kinds": ["drift"]}, {"warning_kinds": ["drift", "spin_contamination"]}]
    found = warnings_of_lowest({"warning_kinds": kinds, "warnings": kinds, "states": states})
    assert [doubt.kind for doubt in found] == ["drift", "input"]


def test_an_unfinished_lower_run_is_refused(three, tmp_path):
    (shutil.copytree(three, tmp_path / "run") / "result.json").unlink()
    with pytest.raises(InputError, match="no energy from the end of its training"):
        check_would_run(load("H2", [f"states.below={tmp_path / 'run'}"]), None)


@pytest.mark.parametrize(("penalty", "collapses"), [(0.02, True), ("auto", False)])
def test_only_a_penalty_below_the_gap_lets_a_state_collapse(tmp_path, penalty, collapses):
    sizes = ["sampler={walkers: 64, moves: 3}", "train={steps: 200, average_steps: 1}", "evaluate.steps=30"]
    rate = "optimizer={anneal_steps: null, learning_rate: 0.1, norm_constraint: 0.01}"
    qmc("run", "H", *TINY, *sizes, rate, f"states={{count: 2, penalty: {penalty}}}", "-o", tmp_path)
    found = result(tmp_path)
    assert ("collapse" in found["warning_kinds"]) == ("missing_state" in found["warning_kinds"]) == collapses
    assert found["states"][1]["energy"] == pytest.approx(-0.5 if collapses else -0.125, abs=0.02)


def test_the_report_has_the_table_and_both_pictures(three, tmp_path):
    shown, found = qmc("report", three, "-o", tmp_path).stdout, qmc_mpi.load_result(three).states
    with (tmp_path / "states.csv").open() as file:
        row = [*csv.DictReader(file)][1]
    assert float(row["excitation_ev"]) == pytest.approx(27.2114 * found[1]["excitation_energy"], rel=1e-5)
    assert float(row["wavelength_nm"]) == pytest.approx(1239.84 / float(row["excitation_ev"]), rel=1e-5)
    assert f"{float(row['excitation_ev']):.4f} +/-" in shown
    assert all(f'alt="Plot: {x}"' in (tmp_path / "report.html").read_text() for x in ("levels", "spectrum"))


def test_dmc_takes_the_ground_state_and_says_so(three, tmp_path):
    run = shutil.copytree(three, tmp_path / "run")
    said = qmc("dmc", run, "dmc={steps: 6, equilibration: 2, time_step: 0.01}").stdout
    assert "DMC takes the ground state alone" in said
    assert result(run)["dmc"]["energy"] == pytest.approx(-1.17, abs=0.1)


@long
def test_dmc_takes_a_scripts_network_and_a_short_evaluation_adds_to_every_state(tmp_path):
    script = ROOT / "examples/own_network.py"
    python(script, "run", "H2", *SIZES, "pretrain.steps=4", "states.count=2", "-o", tmp_path)
    python(script, "dmc", tmp_path, "dmc={steps: 6, equilibration: 2, time_step: 0.01}")
    python(script, "evaluate", tmp_path, "evaluate={steps: 4, observables: [dipole]}")
    found = result(tmp_path)
    assert np.isfinite(found["dmc"]["energy"])
    assert [each["observables"]["dipole"]["evaluation"] for each in found["states"]] == [2, 2]
    assert found["observables"] == found["states"][0]["observables"]


def test_a_scan_follows_its_states(tmp_path):
    scan = "scan={bond: [1, 2], lengths: [1.4, 1.5], unit: bohr, steps: 2, passes: [forward]}"
    qmc("scan", *JOB, scan, "-o", tmp_path, ranks=2)
    with (tmp_path / "scan.csv").open() as file:
        first, last = csv.DictReader(file)
    states = result(tmp_path / last["run"])["states"]
    for branch in range(3):
        followed = states[int(last[f"branch{branch}_rank"])]
        assert float(last[f"branch{branch}_energy"]) == followed["energy"]
        assert followed["number"] == result(tmp_path / first["run"])["states"][branch]["number"]
        assert float(last[f"branch{branch}_overlap"]) > 0.9


@long
@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    "overrides",
    [
        ["optimizer.name=spring", "ansatz.name=anchored", "molecule.ecp=ccecp"],
        ["ansatz.range=4"],
        ["pretrain.method=casscf", "pretrain.active_space=[2, 5]", "ansatz.name=anchored"],
        ["ansatz.name=ferminet", "train.steps=800", "evaluate.steps=400"],
        *(
            [f"ansatz={{name: {name}, layers: 1, width: 16}}", "train.steps=800", "evaluate.steps=400"]
            for name in ("psiformer", "lapnet")
        ),
    ],
    ids=lambda overrides: overrides[0],
)
def test_each_network_and_optimizer_keeps_two_states_apart(tmp_path, overrides):
    sizes = ["recipe=quick", "sampler.walkers=128", "train.steps=150", "evaluate.steps=100"]
    qmc("run", "LiH", "states.count=2", *sizes, *overrides, "-o", tmp_path, ranks=2, timeout=1500)
    excited = result(tmp_path)["states"][1]
    assert abs(excited["overlaps"][0]) < 0.1
    assert excited["excitation_energy"] == pytest.approx(0.133, abs=0.03)
