"""A real file system that fills up, or turns read-only."""

import shutil
import subprocess

import pytest
from processes import STAGED_JOB, assert_bit_identical, contents, messages, qmc, refusal

pytestmark = pytest.mark.rig


@pytest.fixture
def disk(rig_program, tmp_path):
    """A folder on a file system of its own, and a function that changes its mount options."""
    mount, folder = rig_program("mount", as_root=True), tmp_path / "disk"
    folder.mkdir()
    subprocess.run([mount, "-t", "tmpfs", "-o", "size=4m", "tmpfs", folder], check=True, timeout=20)
    yield (
        folder,
        lambda options: subprocess.run([mount, "-o", f"remount,{options}", folder], check=True, timeout=20),
    )
    subprocess.run(["umount", "--lazy", folder], check=True, timeout=20)


def test_a_full_or_read_only_disk_gives_one_message_and_loses_nothing(disk, unbroken):
    folder, remount = disk
    directory = folder / "run"
    qmc("run", *STAGED_JOB, "train.steps=10", "-o", directory, ranks=2)
    saved = contents(directory / "checkpoints")

    remount("ro")
    assert "finished" in qmc("resume", directory).stdout
    for command in (
        ["resume", directory, "train.steps=20"],
        ["evaluate", directory],
        ["run", "He", "-o", folder / "new"],
    ):
        assert "Read-only file system" in refusal("-m", "qmc_mpi", *command, ranks=2)

    remount("rw")
    # No room for the lock; for the log; and for a checkpoint.
    for room in (0, 4096, 32768):
        (folder / "ballast").write_bytes(b"")
        (folder / "ballast").write_bytes(bytes(shutil.disk_usage(folder).free - room))
        done = qmc("resume", directory, "train.steps=20", ranks=2, status=2)
        (message,) = messages(done)
        assert "No space left on device. Make room" in message
        assert "Traceback" not in done.stderr
        assert contents(directory / "checkpoints") == saved
    assert ".h5" in message

    (folder / "ballast").unlink()
    qmc("resume", directory, "train.steps=20", ranks=2)
    assert_bit_identical(directory, unbroken)
