"""A script's potential and observables, against Hooke's atom, whose wavefunction is known in closed form."""

import json
import runpy
import shutil

import jax.numpy as jnp
import numpy as np
import pytest
from processes import ROOT, TINY_RUN, messages, python, result
from scipy.integrate import quad

import qmc_mpi
from qmc_mpi.cli import main
from qmc_mpi.config.loading import load
from qmc_mpi.config.own_parts import OwnParts
from qmc_mpi.hamiltonian import coulomb
from qmc_mpi.parallel.team import Team
from qmc_mpi.reporting.groups import by_seed
from qmc_mpi.reporting.runs import read_runs
from qmc_mpi.reporting.sums import obvious_sums
from qmc_mpi.stages.probing import probe_script
from qmc_mpi.storage.marks import are_alike

SCRIPT = ROOT / "tests/scripts/hooke.py"
JOB = [
    "He",
    "molecule={atoms: He 40 0 -3, unit: bohr}",
    "sampler={walkers: 101, moves: 5, burn_in: 30}",
    "train.steps=0",
    "evaluate={steps: 300, observables: [energy_terms]}",
    "run.precision=float64",
]


def given(*commands, **options):
    return python(SCRIPT, json.dumps(commands, default=str), **options)


def pair_mean(function, start=0, stop=40):
    """Over the distance u between the electrons, whose density is u² (1 + u/2)² exp(-u²/4)."""

    def density(u):
        return u**2 * (1 + u / 2) ** 2 * np.exp(-(u**2) / 4)

    return quad(lambda u: function(u) * density(u), start, stop)[0] / quad(density, 0, 40)[0]


def assert_within_error(value, error, expected, largest_error):
    assert np.max(error) < largest_error
    assert (np.abs(np.subtract(value, expected)) <= 4 * np.array(error) + 1e-12).all(), (
        value,
        error,
        expected,
    )


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """One process gives every command here, since each would compile the same steps."""
    folder = tmp_path_factory.mktemp("hooke")
    run = {name: ["run", *JOB, "-o", folder / name] for name in ("whole", "stopped", "restarted", "edited")}
    done = given(
        ["hooke", "usual", 0, run["whole"]],
        ["hooke", "usual", 0, run["whole"]],
        ["stiffer", "usual", 2, run["whole"]],
        ["none", "usual", 2, ["resume", folder / "whole"]],
        ["stiffer", "none", 2, ["dmc", folder / "whole"]],
        ["hooke", "none", 0, ["dmc", folder / "whole", "dmc={time_step: 0.05, steps: 20, equilibration: 2}"]],
        ["hooke", "usual", 75, run["stopped"]],
        ["hooke", "none", 2, ["resume", folder / "stopped"]],
        ["hooke", "usual", 0, run["stopped"]],
        ["hooke", "usual", 75, run["restarted"]],
        ["hooke", "edited", 0, run["restarted"]],
        ["hooke", "usual", 0, run["edited"]],
        ["hooke", "edited", 0, [*run["edited"], "evaluate.steps=200"]],
        ["stiffer", "none", 0, ["run", *JOB, "run.seed=1", "evaluate.steps=2", "-o", folder / "stiffer"]],
    )
    return folder, done


def test_the_exact_wavefunction_has_the_exact_energy_and_terms_in_vmc_and_dmc(alone):
    found = result(alone[0] / "whole")
    assert found["energy"] == pytest.approx(2, abs=1e-10)
    assert found["variance"] < 1e-18
    assert found["dmc"]["energy"] == pytest.approx(2, abs=1e-10)
    value, error = (found["observables"]["energy_terms"][part] for part in ("value", "error"))
    assert value.keys() == {"kinetic", "potential", "well", "repulsion"}
    # The centre of mass is an oscillator of its own, with half of its 3/4 Ha in the well.
    for name, expected in (("repulsion", lambda u: 1 / u), ("well", lambda u: 3 / 8 + u**2 / 16)):
        assert_within_error(value[name], error[name], pair_mean(expected), 0.01)


def test_observables_agree_with_quadrature_in_the_inputs_frame(alone):
    found = {name: (x["value"], x["error"]) for name, x in result(alone[0] / "whole")["observables"].items()}
    assert_within_error(*found["distance"], pair_mean(lambda u: u), 0.02)
    assert_within_error(*found["pairs"], [pair_mean(lambda _: 1, u, u + 1) for u in range(8)], 0.01)
    assert_within_error(*found["offsets"], np.zeros((2, 3)), 0.03)
    # By sampling the oscillators' Gaussian directly.
    x = np.random.default_rng(0).standard_normal((2, 1_000_000, 3))
    here, there = (1 + np.linalg.norm(x[0] - x[1] - [0, 0, z], axis=1) / 2 for z in (0, 1))
    overlap = (here * there * np.exp(-(2 * x[1, :, 2] + 1) / 4)).mean() / (here**2).mean()
    assert_within_error(*found["displaced"], overlap, 0.01)
    assert np.ptp(found["displaced"][0]) < 1e-12
    assert "pairs: 8 values, in result.json" in alone[1].stdout


@pytest.mark.parametrize(("ranks", "overrides"), [(3, []), (None, ["run.local_devices=2"])])
def test_observables_do_not_depend_on_the_shards(alone, tmp_path, ranks, overrides):
    given(["hooke", "usual", 0, ["run", *JOB, *overrides, "-o", tmp_path]], ranks=ranks)
    assert result(tmp_path)["shards"] == (ranks or 2)
    for name in ("distance", "pairs", "offsets", "displaced"):
        found, expected = (result(x)["observables"][name] for x in (tmp_path, alone[0] / "whole"))
        np.testing.assert_allclose(found["value"], expected["value"], rtol=0, atol=1e-12)


def test_a_stopped_evaluation_goes_on_to_the_same_bits_and_a_finished_one_is_not_repeated(alone):
    folder, done = alone
    assert "Carrying on from evaluation step 9" in done.stdout
    assert result(folder / "stopped")["observables"] == result(folder / "whole")["observables"]
    assert result(folder / "whole")["combined"]["evaluations"] == 1


@pytest.mark.parametrize("name", ["restarted", "edited"])
def test_an_edited_observable_is_measured_afresh_and_its_lost_samples_are_told(alone, name):
    found = result(alone[0] / name)
    squared = found["observables"]["distance"]
    assert_within_error(squared["value"], squared["error"], pair_mean(lambda u: u**2), 0.15)
    assert any(kind.endswith("masked_observable") for kind in found["warning_kinds"])


def test_a_run_goes_on_only_with_its_own_script(alone):
    refusals = [line for line in messages(alone[1]) if "error" in line]
    causes = [
        "not the one that wrote",
        "main(potential=...)",
        "not the one that wrote",
        "a script's distance",
    ]
    assert [cause in line for cause, line in zip(causes, refusals, strict=True)] == [True] * 4


def test_a_report_compares_it_with_no_molecule_and_no_other_potential(alone, tmp_path):
    folders = [str(shutil.copytree(alone[0] / name, tmp_path / name)) for name in ("whole", "stiffer")]
    runs = read_runs(folders)
    assert [run.reference for run in runs] == [None, None]
    assert (len(by_seed(runs)), obvious_sums(by_seed(runs))) == (2, [])
    assert main(["report", *folders, "-o", str(tmp_path / "report")]) == 0
    assert "8 values" in (tmp_path / "report/report.html").read_text()


def test_a_loaded_wavefunction_needs_the_potential_for_its_energy_alone(alone):
    script = runpy.run_path(str(SCRIPT))

    def loaded(name):
        parts = {"network": script["NETWORK"], "potential": script["POTENTIALS"][name]}
        return qmc_mpi.load_wavefunction(alone[0] / "whole", **parts)

    psi = loaded("hooke")
    np.testing.assert_allclose(psi.local_energy(psi.walkers), 2, atol=1e-10)
    with pytest.raises(qmc_mpi.InputError, match="potential="):
        loaded("none").local_energy(psi.walkers)
    with pytest.raises(qmc_mpi.InputError, match="not the one that wrote"):
        loaded("stiffer")


IN_A_FIELD = """
import sys, numpy as np, qmc_mpi
from qmc_mpi.config.loading import parse_overrides
from qmc_mpi.hamiltonian import coulomb

def in_a_field(electrons, nuclei):
    pull = 0.01 * (electrons[:, 2].sum() - nuclei.charges @ nuclei.positions[:, 2])
    return coulomb(electrons, nuclei) | {"field": pull}

base = qmc_mpi.make_settings(**parse_overrides(sys.argv[1:]))
qmc_mpi.run("H 0 0 0; H 0 0 0.7", base, "upright")
settings = qmc_mpi.make_settings(
    base, train={"steps": 0}, run={"start_from": "upright"},
    evaluate={"observables": ["dipole", "energy_terms", "forces"]},
)
for name, potential in (("free", None), ("field", in_a_field)):
    seen = {"sum": lambda psi, electrons: psi.nuclei.positions.sum(0) - electrons.sum(0)}
    qmc_mpi.run("H 3 2 1; H 3.4 2.4 1.4", settings, name, potential=potential, observables=seen)
"""


def test_a_field_keeps_its_direction_when_a_warm_start_turns_the_network(tmp_path):
    python("-c", IN_A_FIELD, *TINY_RUN, "run.precision=float64", cwd=tmp_path)
    free, field = (result(tmp_path / name) for name in ("free", "field"))
    dipole = free["observables"]["dipole"]["value"]
    assert abs(dipole[2]) > 0.01
    np.testing.assert_allclose(field["observables"]["sum"]["value"], dipole, atol=1e-10)
    assert field["observables"]["energy_terms"]["value"]["field"] == pytest.approx(-0.01 * dipole[2])
    assert field["energy"] - free["energy"] == pytest.approx(-0.01 * dipole[2])
    # A neutral molecule feels no net force, but each atom's changes.
    change = np.subtract(*(x["observables"]["forces"]["value"] for x in (field, free)))
    np.testing.assert_allclose(change.sum(0), 0, atol=1e-10)
    assert np.abs(change).max() > 1e-4


def probed(*overrides, **parts):
    own = OwnParts(**parts)
    found = load("Li", [*own.overrides, *overrides])
    return probe_script(Team(), own, found.settings, found.molecule)


def well(electrons, _):
    return (electrons**2).sum()


def test_dmc_corrects_for_a_cusp_only_where_the_potential_makes_one():
    assert probed(potential=coulomb).cusp_charges == (3,)
    assert probed("ansatz.cusp=false", potential=well).cusp_charges == (0,)


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"potential": well}, "ansatz.cusp=false"),
        ({"potential": 2.0}, "must be a function"),
        ({"potential": lambda electrons, _: (electrons**2).sum(1)}, "Sum it over the electrons"),
        ({"potential": lambda electrons, _: electrons[0, 0]}, "electrons of one spin are exchanged"),
        ({"potential": lambda x, _: (1 / jnp.linalg.norm(x - x[:, None], axis=-1)).sum()}, "to itself"),
        ({"potential": lambda electrons, _: np.linalg.norm(electrons)}, r"in line \d+ .* jax.numpy"),
        ({"potential": lambda electrons: 0.0}, r"takes \(electrons, nuclei\)"),
        ({"potential": lambda *_: {"kinetic": 1.0}}, "a built-in one's name"),
        ({"potential": lambda *walker: coulomb(*walker) + 1}, "returns a dict"),
        ({"observables": ["dipole"]}, "evaluate.observables"),
        ({"observables": {"dipole": well}}, "a built-in one's name"),
        ({"observables": {"a/b": well}}, "letters, digits"),
        ({"observables": {"phase": lambda _, x: jnp.exp(1j * x)}}, "imaginary parts"),
        ({"observables": {"both": lambda psi, x: psi(x)}}, "jnp.stack"),
        ({"observables": {"grid": lambda *_: jnp.zeros((30, 30, 30))}}, "27,000 entries"),
    ],
)
def test_a_mistaken_part_is_refused_with_its_remedy(parts, cause):
    with pytest.raises(qmc_mpi.InputError, match=cause) as raised:
        probed(**parts)
    assert len(str(raised.value)) < 380


def test_a_jastrow_factor_needs_the_repulsion():
    assert probed("ansatz.jastrow=true", potential=coulomb).potential_marks
    with pytest.raises(qmc_mpi.InputError, match=r"ansatz\.jastrow=false"):
        probed("ansatz={cusp: false, jastrow: true}", potential=well)


def test_marks_tell_any_change_of_a_cut_off_or_a_name_and_steps_are_not_reused_after_one():
    state = {"name": "box", "edges": np.array([2.0, 50.0])}

    def box(electrons, _):
        return {state["name"]: jnp.histogram(jnp.linalg.norm(electrons, axis=1), state["edges"])[0][0]}

    first, again = (probed("ansatz.cusp=false", potential=box) for _ in range(2))
    assert first == again
    # No probe lies as far out as the second edge.
    state["edges"] = np.array([2.0, 51.0])
    moved = probed("ansatz.cusp=false", potential=box)
    assert moved.digests != first.digests
    assert not are_alike(moved.potential_marks, first.potential_marks)
    assert are_alike(moved.potential_marks | {"traced_by": "a later JAX"}, first.potential_marks)
    state["name"] = "trap"
    renamed = probed("ansatz.cusp=false", potential=box)
    assert renamed.digests != moved.digests
    assert not are_alike(renamed.potential_marks, moved.potential_marks)


def test_a_stored_runs_marks_stay_what_they_are():
    found = probed(potential=coulomb, observables={"z": lambda psi, x: x * psi(x)[1]})
    marks = [
        found.potential_marks["values"]["electron_nucleus"][5],
        found.observable_marks["z"]["values"]["(3, 3)"][2],
    ]
    np.testing.assert_allclose(marks, [-1178.152072492449, 104.30063143003815], rtol=1e-12)


CALCULATOR = """
import sys, ase, numpy as np, qmc_mpi
from qmc_mpi.ase import QmcMpi
from qmc_mpi.config.loading import parse_overrides
from qmc_mpi.hamiltonian import coulomb

def shifted(electrons, nuclei):
    return coulomb(electrons, nuclei) | {"shift": shift}

def energy(length, calculator):
    return ase.Atoms("H2", [(0, 0, 0), (0, 0, length)], calculator=calculator).get_potential_energy()

settings, shift = qmc_mpi.make_settings(**parse_overrides(sys.argv[1:])), 0.0
calculator = QmcMpi(settings, "runs", potential=shifted, observables={"x": lambda *_: 1.0})
first = energy(0.7, calculator)
shift = 100.0
assert 90 < (energy(0.71, calculator) - first) / ase.units.Hartree < 110
shift, calculator = 0.0, QmcMpi(settings, "runs", potential=shifted, observables={"x": lambda *_: 2.0})
assert energy(0.7, calculator) == first
print("x is", calculator.result.observables["x"]["value"])
"""


def test_a_calculator_follows_the_scripts_variables_and_edits(tmp_path):
    assert python("-c", CALCULATOR, *TINY_RUN, cwd=tmp_path).stdout.endswith("x is 2.0\n")


def test_ranks_with_different_observables_are_refused(tmp_path):
    script = (
        "import sys, qmc_mpi, qmc_mpi.cli; own = None if qmc_mpi.start().rank else {'x': lambda *_: 1.0}\n"
        "sys.exit(qmc_mpi.cli.main(observables=own))"
    )
    done = python("-c", script, "run", "He", *TINY_RUN, "-o", tmp_path, ranks=2, status=2, timeout=200)
    assert "differ between ranks 0 and 1" in done.stderr
