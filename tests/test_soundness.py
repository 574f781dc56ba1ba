"""New runs whose results would mean nothing are refused, and stored ones carry on."""

import shutil

import pytest
from processes import ROOT, TINY_RUN, qmc, refusal, result

from qmc_mpi.config.loading import load
from qmc_mpi.config.soundness import check_sound
from qmc_mpi.errors import InputError

SINGULAR = ["molecule.atoms=Na 0 0 0; H 0 0 1.9", "molecule.ecp={Na: lanl2dz}"]
SERIES = "scan={bond: [1, 2], lengths: [1.9, 2.0]}"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["run", "He", "sampler.walkers=1"], "trains nothing"),
        (["run", "H", *SINGULAR], "ccecp or bfd"),
        (["scan", "H", *SINGULAR, SERIES], "1/r^2"),
        (["batch", "H", *SINGULAR, "--scheduler=slurm"], "1/r^2"),
    ],
)
def test_it_is_refused_before_anything_is_written(tmp_path, words, cause):
    assert cause in refusal("-m", "qmc_mpi", *words, cwd=tmp_path)
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize("family", ["lanl2dz", "sbkjc", "crenbl"])
def test_every_singular_family_is_refused(family):
    with pytest.raises(InputError, match=f"I in {family} grows as 1/r"):
        check_sound(load("H", ["molecule.atoms=I 0 0 0", f"molecule.ecp={family}"]), None)


@pytest.mark.parametrize("family", ["ccecp", "bfd", "def2-svp", "cc-pvdz-pp"])
def test_the_families_that_the_refusal_names_pass(family):
    check_sound(load("H", ["molecule.atoms=I 0 0 0", f"molecule.ecp={family}"]), None)


def test_one_walker_may_measure_but_no_run_may_change_to_training_with_it():
    untrained = load("He", ["sampler.walkers=1", "train.steps=0"])
    check_sound(untrained, None)
    for stored in (untrained, load("He")):
        with pytest.raises(InputError, match="trains nothing"):
            check_sound(load("He", ["sampler.walkers=1"]), stored.settings)


def test_a_stored_scan_with_both_faults_goes_on_to_its_next_point(tmp_path):
    directory = shutil.copytree(ROOT / "tests/stored/unsound_scan", tmp_path / "scan")
    qmc("scan", "H", *SINGULAR, SERIES, *TINY_RUN, "sampler.walkers=1", "-o", directory)
    assert "singular_pseudopotential" in result(directory / "forward-001")["warning_kinds"]
