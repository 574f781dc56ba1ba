"""What stands beside a sum, its extrapolation to zero variance, and sums of results in Python."""

import numpy as np
import pytest
from made_up_runs import amend, made_up, table

import qmc_mpi
from qmc_mpi.reporting.runs import read_runs
from qmc_mpi.reporting.summary import summarise
from qmc_mpi.reporting.zero_variance import Points, fitted


def walked(path, energy, error, time_step=0.01):
    walk = {"energy": energy, "energy_error": error, "time_step": time_step, "table": "dmc/x/dmc.csv"}
    walk |= dict.fromkeys(
        ("acceptance", "effective_time_step", "weight_spread", "max_age", "steps", "equilibration"), 1
    )
    own = {"extrapolated": False, "time_steps": [walk], "walkers": 8, "seed": 0, "precision": "float32"}
    amend(path, dmc=walk | own)


@pytest.fixture
def water(tmp_path):
    for name, energy, error, exact in (
        ("H2O", -17.24, 0.003, -17.25),
        ("O", -15.88, 0.001, -15.885),
        ("H", -0.5, 0.002, -0.5),
    ):
        made_up(tmp_path / name, name, energy, error, "molecule.ecp=ccecp", "recipe=quick")
        known = {
            "method": "ccsd(t)",
            "zetas": "DT",
            "hf_energy": exact + 0.2,
            "energy": exact,
            "uncertainty": 0.002,
        }
        amend(tmp_path / name, reference=known, parameters_sha256=name)
    return tmp_path


def atomization(folder):
    qmc_mpi.report(folder, sums="O + 2 H - H2O", quiet=True)
    return table(folder / "report/sums.csv")[0]


def test_a_sum_has_hartree_fock_the_reference_and_its_terms_warnings_on_its_row(water):
    amend(water / "O", warnings=["It drifts."])
    row = atomization(water)
    assert (row["method"], row["reference"], row["warnings"]) == ("VMC", "CCSD(T)/DT", "O: It drifts.")
    found = [
        float(row[f"{x}_ha"]) for x in ("energy", "hf_energy", "reference_energy", "reference_uncertainty")
    ]
    assert found == pytest.approx([0.36, 0.765, 0.365, 0.002 * 6**0.5])
    (shown,) = (x for x in summarise(read_runs([str(water)])).tables if x.title == "Differences and sums")
    assert shown.rows[0][-1] == "1 of O"


def test_a_sum_is_of_dmc_once_all_its_terms_have_it(water):
    walked(water / "H2O", -17.25, 0.0004)
    walked(water / "O", -15.882, 0.0003)
    assert atomization(water)["method"] == "VMC"
    walked(water / "H", -0.5, 0.0, time_step=0.02)
    row = atomization(water)
    assert row["method"] == "DMC"
    assert [float(row[x]) for x in ("energy_ha", "error_ha", "vmc_energy_ha")] == pytest.approx(
        [0.368, 0.0005, 0.36]
    )
    assert "different time steps (0.01, 0.02)" in row["warnings"]


def test_results_add_with_their_errors(water):
    molecule, oxygen, hydrogen = (qmc_mpi.load_result(water / name) for name in ("H2O", "O", "H"))
    # One measurement, however often it is loaded.
    for found in (
        oxygen + np.int64(2) * hydrogen - molecule,
        -molecule + sum([oxygen, hydrogen, qmc_mpi.load_result(water / "H")]),
    ):
        assert found.to("Ha") == pytest.approx((0.36, np.sqrt(0.003**2 + 0.001**2 + 0.004**2)))
        assert (found.method, found.warnings, found.reference_energy) == ("VMC", (), pytest.approx(0.365))
    assert str(found / 2).startswith(
        "- 0.5 H2O + 0.5 O + H = 0.180000 +/- 0.002550 Ha, or 112.95 +/- 1.60 kcal/mol"
    )
    assert (molecule - molecule).to("eV") == (0, 0)
    with pytest.raises(qmc_mpi.InputError, match="cores do not cancel"):
        (molecule - 2 * hydrogen).to("Ha")
    with pytest.raises(TypeError):
        molecule + 1.0


def test_the_formula_may_be_written_in_any_customary_order(tmp_path):
    made_up(tmp_path / "a", "H", -56.5, 0.001, "molecule.atoms=H 0 0 1; H 0 1 0; H 1 0 0; N 0 0 0")
    (run,) = read_runs([str(tmp_path)])
    assert run.system == "NH3"
    assert summarise([run], ["2 NH3 - H3N"]).sums[0].best.energy == -56.5


def test_the_published_benzene_networks_extrapolate_as_a_straight_line_does():
    energies, variances = np.array([-232.2321, -232.23994, -232.24422]), np.array([0.3665, 0.1972, 0.1304])
    fit = fitted([Points(energies, np.full(3, 1e-5), variances, np.zeros(3))], [1])
    (slope, intercept), covariance = np.polyfit(variances, energies, 1, cov=True)
    assert fit == pytest.approx((intercept, covariance[1, 1] ** 0.5, slope, covariance[0, 0] ** 0.5))


def test_the_error_of_a_difference_with_one_slope_covers_its_scatter():
    rng, variances = np.random.default_rng(0), np.array([0.4, 0.25, 0.1])

    def noisy(exact, scale):
        energies = exact + 0.05 * scale * variances + 1e-3 * rng.standard_normal(3)
        return Points(
            energies, np.full(3, 1e-3), scale * variances + 0.01 * rng.standard_normal(3), np.full(3, 0.01)
        )

    fits = np.array([fitted([noisy(-2, 2), noisy(-0.9, 0.5)], [1, -2]) for _ in range(400)])
    assert abs(fits[:, 0].mean() + 0.2) < 4 * fits[:, 0].std() / 20
    # It grows with a misfit and never shrinks, so it errs on the safe side.
    assert 1 <= fits[:, 1].mean() / fits[:, 0].std() < 1.25


@pytest.mark.parametrize(("slope", "expected"), [(0.05, "-2.903000 +/-"), (-0.05, "none"), (0.0001, "none")])
def test_only_a_clear_positive_slope_is_extrapolated(tmp_path, slope, expected):
    for width, variance in ((8, 0.4), (16, 0.2), (32, 0.1)):
        made_up(tmp_path / str(width), "He", -2.903 + slope * variance, 1e-4, f"ansatz.width={width}")
        amend(tmp_path / str(width), variance=variance)
    made_up(tmp_path / "other", "He+", -2.0)
    tables = {x.title: x.rows for x in summarise(read_runs([str(tmp_path)]), ["He+ - 8"]).tables}
    alone, difference = tables["Extrapolated to zero variance"]
    assert alone[3].startswith(expected)
    assert difference[3].startswith("0.878000" if slope == 0.05 else "none")


def test_sums_of_two_reports_tell_runs_of_one_name_apart(tmp_path):
    for folder, energy in (("a", -2.90), ("b", -2.89)):
        made_up(tmp_path / folder / "He", "He", energy, 0.003)
    one, other = (qmc_mpi.report(tmp_path / x, sums="He", quiet=True).sums["He"] for x in "ab")
    assert (other - one).to("Ha") == pytest.approx((0.01, 0.003 * 2**0.5))
    assert (one - qmc_mpi.load_result(tmp_path / "a/He")).to("Ha") == (0, 0)
