"""`report`, on directories whose numbers are made up so that every figure is known, and on real ones."""

import json
import re
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from made_up_runs import made_up, table
from processes import ROOT, contents, qmc, refusal, result
from scipy.signal import lfilter

from qmc_mpi.config.loading import load
from qmc_mpi.errors import InputError
from qmc_mpi.molecule.references import known_reference
from qmc_mpi.reporting import plots
from qmc_mpi.reporting.runs import read_runs
from qmc_mpi.reporting.summary import summarise

HOSTILE = '=1+1 <img src=x onerror="alert(1)"> $\\bad{$ &amp;'


@pytest.fixture
def nitrogen(tmp_path):
    return [made_up(tmp_path / "dimer", "N2", -109.5, 0.003), made_up(tmp_path / "atom", "N", -54.575, 0.002)]


def test_a_molecule_less_its_atoms_comes_in_three_units(nitrogen, tmp_path):
    shown = qmc("report", *nitrogen, cwd=tmp_path).stdout
    # The atom's error counts twice, not the square root of two times.
    assert re.search(r"N2 - 2 N +-0.350000 \+/- 0.005000 +-9.5240 \+/- 0.1361 +-219.628 \+/- 3.138", shown)
    assert re.search(r"dimer +-109.400000 +-100.00 +-109.542300 +\+42.30 +estimate", shown)
    assert "cover sampling only" in shown
    assert "WARNING" not in shown
    (row,) = table(tmp_path / "report/sums.csv")
    assert float(row["energy_kcal_per_mol"]) == pytest.approx(-0.35 * 627.5095)
    for name in plots.CAPTIONS.keys() - {"dmc", "extrapolation", "levels", "spectrum"}:
        assert (tmp_path / f"report/{name}.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("text", "factor"),
    [("N2-2N", 1), ("dimer - atom - atom", 1), ("-2*N + N2", 1), ("N \N{MINUS SIGN} 1/2 dimer", -0.5)],
)
def test_a_sum_is_read_however_it_is_written(nitrogen, text, factor):
    found = summarise(read_runs(nitrogen), [text]).sums[0]
    assert found.best[:2] == pytest.approx((-0.35 * factor, 0.005 * abs(factor)))
    assert not found.warnings


def test_a_sum_that_is_unclear_is_refused_and_one_that_does_not_balance_warns(nitrogen, tmp_path):
    for text in ("N2 - O", "", "N2 -", "N2 N", "2"):
        with pytest.raises(InputError, match="names no run"):
            summarise(read_runs(nitrogen), [text])
    assert "1 N left over" in summarise(read_runs(nitrogen), ["N2 - N"]).warnings[0]
    doublet = made_up(tmp_path / "doublet", "N", -54.5, 0.001, "molecule.multiplicity=2")
    with pytest.raises(InputError, match="'N' fits several"):
        summarise(read_runs([*nitrogen, doublet]), ["N2 - 2 N"])
    assert [each.text for each in summarise(read_runs([*nitrogen, doublet])).sums] == ["doublet - atom"]


def test_seeds_are_averaged_with_their_scatter_and_a_copy_is_not_a_seed(tmp_path):
    for seed, energy in enumerate((-2.900, -2.902, -2.904)):
        made_up(tmp_path / f"task-{seed}", "He", energy, 0.0003, f"run.seed={seed}")
    made_up(tmp_path / "z-copy", "He", -2.900, 0.0003)
    summary = summarise(read_runs([str(tmp_path), str(tmp_path / "task-0")]))
    seeds, copy = summary.groups
    assert (seeds.energy, seeds.scatter, seeds.error) == pytest.approx((-2.902, 0.002, 0.002 / 3**0.5))
    assert copy.scatter is None
    assert summary.tables[2].rows == [
        ["task-0 (mean of 3)", "0, 1, 2", "-2.902000 +/- 0.001155", "2.00", "4.00", "0.30"]
    ]


def test_a_sum_of_means_has_the_seeds_scatter_in_its_error_but_never_less_than_the_sampling(tmp_path):
    for seed, energy in enumerate((-109.1, -109.5)):
        made_up(tmp_path / f"dimer-{seed}", "N2", energy, 0.003, f"run.seed={seed}")
        made_up(tmp_path / f"atom-{seed}", "N", -54.5, 0.05, f"run.seed={seed}")
    (found,) = summarise(read_runs([str(tmp_path)])).sums
    assert found.best.error == pytest.approx(np.hypot(0.2, 2 * 0.05 / 2**0.5))


def test_only_energies_of_the_same_cores_are_subtracted(tmp_path):
    for name, tables in (("full", "null"), ("cc", "{Li: ccecp}"), ("bfd", "{Li: bfd}")):
        for system, energy in (("LiH", -8.0), ("Li", -7.4)):
            made_up(tmp_path / f"{name}_{system}", system, energy, 0.001, f"molecule.ecp={tables}")
    made_up(tmp_path / "H", "H", -0.5)
    made_up(tmp_path / "soft_H", "H", -0.5, 0.001, "molecule.ecp=ccecp")
    runs = read_runs([str(tmp_path)])
    assert [each.text for each in summarise(runs).sums] == [
        f"{name}_LiH - {name}_Li - H" for name in ("bfd", "cc", "full")
    ]
    for text, cause in {
        "cc_LiH - full_LiH": "Li has ccecp in cc_LiH but all electrons in full_LiH",
        "cc_LiH - bfd_Li - H": "Li has ccecp in cc_LiH but bfd in bfd_Li",
        "cc_LiH - cc_Li - soft_H": "H has all electrons in cc_LiH but ccecp in soft_H",
        "cc_LiH - H": "1 Li with ccecp in cc_LiH is left over",
    }.items():
        with pytest.raises(InputError, match=f"cores do not cancel, since {cause}"):
            summarise(runs, [text])
    # The error of the pseudopotential in a binding energy.
    assert summarise(runs, ["cc_LiH - cc_Li - full_LiH + full_Li"]).sums[0].best.energy == 0


def test_a_directorys_name_goes_before_a_formula_and_nested_runs_are_found(tmp_path):
    made_up(tmp_path / "He", "He", -2.900, 0.0003)
    made_up(tmp_path / "more/b", "He", -2.902, 0.0004, "run.seed=1")
    found = summarise(read_runs([str(tmp_path)]), ["b - He"]).sums[0]
    assert found.best[:2] == pytest.approx((-0.002, 0.0005))


def test_two_scripts_networks_are_not_seeds_of_one(tmp_path):
    for seed in (0, 1):
        path = tmp_path / str(seed)
        made_up(path, "He", -2.9, 0.001, f"run.seed={seed}", "ansatz.name=custom")
        (path / "result.json").write_text(json.dumps(result(path) | {"parameters": 100 + seed}))
    summary = summarise(read_runs([str(tmp_path)]))
    assert len(summary.groups) == 2
    assert "differ in network" in summary.warnings[0]


def test_runs_that_were_not_made_alike_are_pointed_out(nitrogen, tmp_path):
    other = made_up(tmp_path / "other", "N2", -109.4, 0.001, "ansatz.width=8", steps=30)
    runs = read_runs([*nitrogen, other])
    runs[2] = replace(runs[2], molecule=load("N2", ["molecule.ecp=ccecp"]).molecule)
    traits = [re.match("The runs differ in (.*?),", text)[1] for text in summarise(runs).warnings]
    assert traits == ["network", "training length", "pseudopotential"]
    assert runs[2].reference is None


@pytest.mark.parametrize("steps", [0, 1, 25])
def test_a_running_job_is_reported_as_far_as_it_is(tmp_path, steps):
    made_up(tmp_path, "H2", None, steps=steps)
    with (tmp_path / "train.csv").open("a") as file:
        file.write(f"{steps + 1},-1.1,0.")
    (run,) = read_runs([str(tmp_path)])
    assert run.state == (f"training, step {steps} of 40" if steps else "before training")
    assert (run.is_provisional, run.energy) == (True, pytest.approx(-1) if steps > 1 else None)
    assert len(plots.draw_plots([run])) == (4 if steps else 0)


def test_users_text_stays_text(tmp_path, monkeypatch):
    paths = [made_up(tmp_path / name, "He", -2.9, 0.001) for name in (HOSTILE, "_hidden")]
    stored = result(tmp_path / HOSTILE) | {"warnings": ["<script>\x1b[2J"]}
    (tmp_path / HOSTILE / "result.json").write_text(json.dumps(stored))
    assert "\x1b" not in qmc("report", *paths, "-o", tmp_path / "out").stdout

    parser, tags, texts = HTMLParser(), [], []
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    parser.feed((tmp_path / "out/report.html").read_text())
    assert HOSTILE in texts
    assert not {"script", "link", "a"} & {name for name, _ in tags}
    assert [dict(given)["src"][:15] for name, given in tags if name == "img"] == ["data:image/png;"] * 5
    assert table(tmp_path / "out/runs.csv")[0]["run"] == "'" + HOSTILE

    figures = []
    monkeypatch.setattr(plots.Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    plots.draw_plots(read_runs(paths))
    labels = figures[-1].axes[0].get_legend().get_texts()
    assert [(text.get_text()[-14:], text.get_parse_math()) for text in labels] == [
        (HOSTILE[-14:], False),
        ("_hidden", False),
    ]


def test_real_runs_old_and_new_are_reported_and_left_as_they_are(unbroken, tmp_path):
    directories = [unbroken, ROOT / "tests/stored/format_1/run"]
    before = list(map(contents, directories))
    qmc("report", *directories, "-o", tmp_path, ranks=2)
    assert list(map(contents, directories)) == before
    for row, directory in zip(table(tmp_path / "runs.csv"), directories, strict=True):
        assert all(
            float(row[key]) == result(directory)[key] for key in ("energy", "energy_error", "hf_energy")
        )


def test_what_is_no_run_or_cannot_be_written_is_refused(nitrogen, tmp_path):
    assert "holds no run" in refusal("-m", "qmc_mpi", "report", tmp_path / "absent")
    assert "another folder with -o" in refusal(
        "-m", "qmc_mpi", "report", *nitrogen, "-o", tmp_path / "atom/train.csv"
    )


def test_a_reference_needs_the_same_state_and_shape_in_any_frame():
    def energy(atoms, *overrides):
        found = known_reference(
            load("H", [f"molecule.atoms={atoms}", "molecule.unit=bohr", *overrides]).molecule
        )
        return found and found.energy

    assert energy(f"H 1 1 1; Li 1 {1 + 3.015 * np.cos(1)} {1 + 3.015 * np.sin(1)}") == -8.070548
    assert energy("Li 0 0 0; H 0 0 3.1") is None
    assert energy("Li 0 0 0; H 0 0 3.015", "molecule.multiplicity=3") is None
    assert energy("Li 0 0 0", "molecule.charge=2") == -4.5


def test_plots_come_as_vector_files_that_say_how_they_are_smoothed(tmp_path):
    made_up(tmp_path, "H2O", -76.4, steps=2000)
    qmc("report", tmp_path, "--format=svg", "--format=PDF")
    assert (tmp_path / "report/energy.pdf").read_bytes().startswith(b"%PDF")
    drawing = (tmp_path / "report/energy.svg").read_text()
    assert "means of 20 steps" in drawing
    assert "H2O" in drawing
    qmc("report", tmp_path)
    assert not list(tmp_path.glob("report/*.svg"))


def test_a_plot_shows_the_start_and_counts_no_compilation(tmp_path, monkeypatch):
    made_up(tmp_path, "He", -2.9, steps=20)
    (run,) = read_runs([str(tmp_path)])
    run.training["energy"][0] = 5
    run.training["seconds"][[0, 12]] = 30
    figures = []
    monkeypatch.setattr(plots.Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    plots.draw_plots([run])
    whole, close_up = figures[1].axes
    assert whole.get_ylim()[1] > 5 > close_up.get_ylim()[1]
    assert whole.get_lines()[0].get_xdata()[-1] == pytest.approx(2.0) == run.training_seconds


def test_the_band_is_the_scatter_of_the_means_even_if_steps_are_correlated():
    rng = np.random.default_rng(0)
    noise = lfilter([1], [1, -0.8], rng.standard_normal((200, 10_000)))
    scatter = noise.reshape(200, 100, 100).mean(2).std()
    bands = [plots.band(each + 20 * np.exp(-np.arange(10_000) / 3000)) for each in noise]
    assert np.sqrt(np.mean(np.square(bands))) == pytest.approx(scatter, rel=0.05)


def test_the_page_says_when_and_where_a_run_was_made(unbroken, tmp_path):
    qmc("report", unbroken, "-o", tmp_path)
    day = result(unbroken)["date"][:10]
    assert re.search(
        rf"<td>{day} .*<td>cpu</td><td>mpi</td><td>2</td><td>\d+ (s|min)",
        (tmp_path / "report.html").read_text(),
    )
