"""Checkpoints that are damaged, absent, old or new, and disks that refuse them."""

import random
import shutil

import h5py
import numpy as np
import pytest
from processes import (
    FAULTY,
    PLANTED,
    ROOT,
    STAGED_JOB,
    assert_bit_identical,
    assert_same_energies,
    columns,
    contents,
    messages,
    python,
    qmc,
    refusal,
    result,
)

from qmc_mpi.errors import InputError
from qmc_mpi.storage.checkpoint import DamagedCheckpoint, read_checkpoint
from qmc_mpi.storage.checkpoint_folder import TRAINING_STAGES
from qmc_mpi.storage.run_directory import RunDirectory

STORED = ROOT / "tests/stored/format_1"


def flip_a_bit_of_the_walkers(path):
    with h5py.File(path) as file:
        offset = file["walkers/positions"].id.get_chunk_info(0).byte_offset
    data = bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)


def test_damaged_checkpoints_fall_back_to_the_one_before(finished, unbroken):
    (finished / "result.json").unlink()
    _, middle, newest = sorted((finished / "checkpoints").iterdir())
    newest.write_bytes(newest.read_bytes()[:-100])
    flip_a_bit_of_the_walkers(middle)
    shown = qmc("resume", finished, ranks=2).stdout
    for path in (middle, newest):
        assert (
            f"WARNING: {path} is damaged. Falling back to {finished}/checkpoints/train-0000000012.h5" in shown
        )
        assert path.with_suffix(".h5.damaged").exists()
    assert_bit_identical(finished, unbroken)


def test_evaluate_falls_back_too_and_says_what_it_measured(finished):
    flip_a_bit_of_the_walkers(finished / result(finished)["checkpoint"])
    assert "is damaged" in qmc("evaluate", finished, ranks=2).stdout
    assert result(finished)["train_steps"] == 16
    assert "earlier_checkpoint" in result(finished)["warning_kinds"]


def test_any_flipped_bit_or_cut_is_noticed_or_harmless(unbroken, tmp_path):
    original = unbroken / result(unbroken)["checkpoint"]
    whole, data, path, rng = (
        read_checkpoint(original),
        original.read_bytes(),
        tmp_path / "x.h5",
        random.Random(0),
    )
    noticed = 0
    for _ in range(300):
        flipped = bytearray(data)
        flipped[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        path.write_bytes(flipped)
        try:
            found = read_checkpoint(path)
        except DamagedCheckpoint:
            noticed += 1
        else:  # it fell in padding
            assert (found.stage, found.step, found.settings, found.notes) == (
                "train",
                20,
                whole.settings,
                whole.notes,
            )
            np.testing.assert_equal(found.arrays, whole.arrays)
    assert noticed > 150
    for length in (0, len(data) - 1, *(rng.randrange(len(data)) for _ in range(20))):
        path.write_bytes(data[:length])
        with pytest.raises(DamagedCheckpoint):
            read_checkpoint(path)


def test_a_run_whose_checkpoints_are_all_damaged_is_not_started_afresh(finished):
    (finished / "result.json").unlink()
    for path in (finished / "checkpoints").iterdir():
        path.write_bytes(b"")
    before = contents(finished)
    assert "every checkpoint" in refusal("-m", "qmc_mpi", "run", *STAGED_JOB, "-o", finished)
    assert contents(finished) == before
    with pytest.raises(InputError, match="damaged"):
        RunDirectory(finished).saved.newest(TRAINING_STAGES, None)


def test_with_no_checkpoint_run_starts_afresh_and_the_others_say_so(finished, unbroken):
    for path in set(finished.iterdir()) - {finished / "config.yaml"}:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert "no checkpoint to resume from" in refusal("-m", "qmc_mpi", "resume", finished)
    assert "no checkpoint" in refusal("-m", "qmc_mpi", "resume", finished / "never made")
    assert "no checkpoint from the end of training" in refusal("-m", "qmc_mpi", "evaluate", finished)
    python(PLANTED, "SIGUSR1@burn_in:1:0", "run", *STAGED_JOB, "-o", finished, ranks=2, status=75)
    assert "no checkpoint from the end of training" in refusal("-m", "qmc_mpi", "evaluate", finished)
    untrained = "evaluate.checkpoint=burn_in-0000000002.h5"
    assert "from the burn_in stage" in refusal("-m", "qmc_mpi", "evaluate", finished, untrained)

    done = python(FAULTY, "small_disk", "resume", finished, ranks=2, status=2)
    (message,) = messages(done)
    assert "train-0000000004.h5: File too large. Make room" in message
    assert "Traceback" not in done.stderr
    assert [read_checkpoint(path).stage for path in sorted((finished / "checkpoints").iterdir())] == [
        "burn_in"
    ] * 3
    qmc("run", *STAGED_JOB, "-o", finished, ranks=2)
    assert_bit_identical(finished, unbroken)


@pytest.mark.parametrize("command", ["resume", "evaluate"])
def test_a_newer_format_is_refused_by_name_and_not_passed_over(finished, command):
    with h5py.File(finished / result(finished)["checkpoint"], "r+") as file:
        file.attrs["format_version"] = 2
    assert "has format version 2, and this release reads up to 1" in refusal(
        "-m", "qmc_mpi", command, finished
    )


def test_a_run_stored_in_format_1_is_reported_measured_and_extended(tmp_path):
    directory = shutil.copytree(STORED / "run", tmp_path / "run")
    stored, before = result(directory), contents(directory)
    assert f"Energy: {stored['energy']:.6f}" in qmc("run", directory / "config.yaml", "-o", directory).stdout
    assert contents(directory) == before

    qmc("evaluate", directory)
    assert (result(directory)["evaluation"], result(directory)["combined"]["evaluations"]) == (3, 3)
    assert result(directory).keys() >= stored.keys()
    assert len({result(folder)["energy"] for folder in (directory, *directory.glob("evaluations/*"))}) == 3

    qmc("resume", directory, "train.steps=10")
    assert_same_energies(directory, STORED)
    assert result(directory / "evaluations/002") == stored
    old, new = columns(STORED / "run/train.csv"), columns(directory / "train.csv")
    assert list(new)[: len(old)] == list(old)
    np.testing.assert_equal({name: new[name][:5] for name in old}, old)
