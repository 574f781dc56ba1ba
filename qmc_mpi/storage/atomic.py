"""Writes a file so that it is either whole or absent, whenever the job is killed."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from qmc_mpi.errors import WriteFailed


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Words a failure of the file system."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            remedy = "Make room, or move the run directory, and run the command again"
        else:
            remedy = "Use a directory, or a copy of the run's, that you can write to"
        raise WriteFailed(
            f"cannot write to {path}: {error.strerror or error}. {remedy}. Earlier checkpoints are unchanged."
        ) from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a temporary path to write to; that file is then synced and renamed to `path`."""
    staging = path.with_name(f".{path.name}.partial")
    try:
        yield staging
        _sync(staging)
        staging.replace(path)
    finally:
        with suppress(OSError):
            staging.unlink()
    # The rename must outlive a crash before anything older is deleted. Not every file system can do this.
    with suppress(OSError):
        _sync(path.parent)


def write_bytes(path: Path, data: bytes | memoryview) -> None:
    with writing_to(path), replacing(path) as staging:
        staging.write_bytes(data)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
