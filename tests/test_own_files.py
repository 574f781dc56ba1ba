"""A command replaces or deletes only what it wrote."""

import pytest
from processes import contents
from test_report import made_up

from qmc_mpi.errors import InputError, WriteFailed
from qmc_mpi.reporting import plots
from qmc_mpi.reporting.whole import make_report
from qmc_mpi.storage import own_files


@pytest.fixture
def report(tmp_path, monkeypatch):
    """Reports a run of this energy into tmp_path/out. A picture's bytes follow from the energy."""
    monkeypatch.setattr(
        plots, "_pictures", lambda panels, *_, **__: {"png": b"\x89PNG%r" % panels[0][0][0].energy}
    )

    def make(energy, steps=40):
        run = made_up(tmp_path / f"run{energy}", "He", energy, steps=steps)
        make_report([run], tmp_path / "out", [], [])
        return tmp_path / "out"

    return make


@pytest.mark.parametrize("name", ["report.html", "energy.png", "runs.csv", "sums.csv"])
@pytest.mark.parametrize("kind", ["the user's", "edited", "a link"])
def test_a_users_file_in_the_way_stops_the_report_before_it_writes(report, tmp_path, name, kind):
    path = tmp_path / "out" / name
    if kind == "the user's":
        path.parent.mkdir()
    else:
        report(-2.8)
    if kind == "a link":
        path.symlink_to(path.rename(tmp_path / "elsewhere"))
    else:
        with path.open("ab") as file:
            file.write(b"mine")
    before = contents(path.parent)
    with pytest.raises(InputError, match=f"has {name}, which report did not write.*another folder with -o"):
        report(-2.9)
    assert contents(path.parent) == before


def test_a_report_replaces_its_own_files_and_deletes_only_its_own_outdated_pictures(report):
    folder = report(-2.8)
    for name in ("dmc.png", "time.png"):
        (folder / name).write_text("mine")
    report(None, steps=0)
    assert {path.name: path.read_text() for path in folder.glob("*.png")} == dict.fromkeys(
        ("dmc.png", "time.png"), "mine"
    )
    assert "before training" in (folder / "runs.csv").read_text()


def test_the_first_releases_report_is_refreshed_and_what_cannot_be_proved_unedited_is_kept(report):
    folder = report(-2.8)
    next(folder.glob(".qmc-mpi*")).unlink()
    (folder / "dmc.png").write_text("mine")
    (folder / "runs.csv").write_text(edited := (folder / "runs.csv").read_text().replace("finished", "good"))
    report(-2.9)
    assert (folder / "energy.png").read_bytes().endswith(b"-2.9")
    assert "-2.900000" in (folder / "report.html").read_text()
    assert ((folder / "runs-earlier-1.csv").read_text(), (folder / "dmc.png").read_text()) == (edited, "mine")

    next(folder.glob(".qmc-mpi*")).unlink()
    (folder / "energy.png").write_text("mine")
    with pytest.raises(InputError, match=r"has energy\.png, which"):
        report(-2.7)


def test_a_report_that_was_cut_short_leaves_nothing_in_the_next_ones_way(report, monkeypatch):
    report(-2.8)
    write = own_files.write_bytes

    def fill_the_disk(path, data):
        if path.name == "runs.csv":
            raise WriteFailed("cannot write")
        write(path, data)

    with monkeypatch.context() as patch, pytest.raises(InputError, match="cannot write"):
        patch.setattr(own_files, "write_bytes", fill_the_disk)
        report(-2.9)
    assert "-2.7" in (report(-2.7) / "runs.csv").read_text()
