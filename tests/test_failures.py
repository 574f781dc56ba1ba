"""Bad input gives one short message."""

import pytest
from processes import FAULTY, contents, refusal

from qmc_mpi.config.loading import load
from qmc_mpi.storage.run_directory import RunDirectory


@pytest.mark.parametrize("ranks", [None, 3])
@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["sampler.walker=8"], "Did you mean 'sampler.walkers'?"),
        (["molecule.atoms=Qq 0 0 0"], "unknown element 'Qq'"),
        (["molecule.charge=1", "molecule.multiplicity=1"], "multiplicity 1 is impossible with charge 1"),
        (["molecule.atoms=H 0 0 1; H 0 0 1.0"], "atoms 1 (H) and 2 (H) coincide"),
        (["--steps", "3"], "unknown option --steps"),
    ],
)
def test_bad_input_is_refused_once(tmp_path, ranks, overrides, cause):
    assert cause in refusal("-m", "qmc_mpi", "run", "He", "-o", tmp_path / "run", *overrides, ranks=ranks)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("ranks", "overrides", "cause"),
    [
        (3, ["sampler.walkers=2"], "sampler.walkers is 2, fewer than the 3 ranks"),
        (
            None,
            ["evaluate.walkers=1", "run.local_devices=2"],
            "evaluate.walkers is 1, fewer than the 2 devices",
        ),
        (2, ["pretrain.basis=nonsense"], "no basis 'nonsense'"),
        (2, ["run.local_devices=2"], "applies to pmap"),
        (None, ["run.device=gpu"], "cannot start the device"),
    ],
)
def test_a_bad_set_up_is_refused_once(tmp_path, ranks, overrides, cause):
    assert cause in refusal("-m", "qmc_mpi", "run", "He", "-o", tmp_path / "run", *overrides, ranks=ranks)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("ranks", [None, 2])
def test_a_different_run_is_not_overwritten(tmp_path, ranks):
    RunDirectory(tmp_path).create(load("He", ["run.seed=1"]).settings)
    (tmp_path / "train.csv").write_text("step,energy\n1,-2.9\n")
    before = contents(tmp_path)
    message = refusal("-m", "qmc_mpi", "run", "He", "-o", tmp_path, ranks=ranks)
    assert "holds a different run (run.seed is 1 there, not 0)" in message
    assert contents(tmp_path) == before


def test_several_ranks_without_mpi4py_do_not_run_as_copies(tmp_path):
    assert "MPI cannot be used" in refusal(FAULTY, "no_mpi", "run", "He", "-o", tmp_path, ranks=2)


def test_a_misspelt_key_is_named_even_if_the_launch_cannot_be_joined(tmp_path):
    arguments = ["run", "He", "-o", tmp_path, "run.backend=serial", "run.sede=1"]
    assert "Did you mean 'run.seed'?" in refusal(FAULTY, "no_mpi", *arguments, ranks=2)


def test_a_launcher_from_another_mpi_is_refused(tmp_path):
    foreign = {"JSM_NAMESPACE_RANK": "0", "JSM_NAMESPACE_SIZE": "2"}
    message = refusal("-m", "qmc_mpi", "run", "He", "-o", tmp_path, environment=foreign)
    assert "started 2 processes, but MPI sees 1" in message
