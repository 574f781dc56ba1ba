"""Checkpoints: named arrays in HDF5, with checksums and a format version. docs/files.md lists the names."""

import io
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from qmc_mpi.config.settings import Settings
from qmc_mpi.config.stored import completed
from qmc_mpi.config.validation import validate
from qmc_mpi.errors import InputError
from qmc_mpi.storage.atomic import write_bytes
from qmc_mpi.version import __version__

FORMAT_VERSION = 1


class DamagedCheckpoint(InputError):
    """The file is cut short, or fails a checksum."""


@dataclass(frozen=True)
class Checkpoint:
    stage: str
    step: int  # how many of that stage's steps are done
    settings: Settings
    arrays: dict[str, np.ndarray]  # a scalar is stored with shape (1,), since HDF5 gives scalars no checksum
    notes: dict[str, Any] = field(default_factory=dict)  # what is not an array; stored as JSON
    path: Path | None = None  # where it was read from


def array_group(arrays: Mapping[str, np.ndarray], group: str) -> dict[str, np.ndarray]:
    """The arrays called GROUP/NAME, by NAME."""
    return {name.partition("/")[2]: array for name, array in arrays.items() if name.startswith(f"{group}/")}


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    texts = {
        "stage": checkpoint.stage,
        "settings": checkpoint.settings.model_dump_json(),
        "notes": json.dumps(checkpoint.notes),
        "written_by": __version__,
    }
    # Built in memory, since HDF5 does not recover from a failed write, and would stall other threads
    # during a slow one. The 1.10 layout has checksums on its metadata.
    image = io.BytesIO()
    with h5py.File(image, "w", libver=("v110", "v110")) as file:
        file.attrs["format_version"] = FORMAT_VERSION
        file.attrs["step"] = checkpoint.step
        for name, text in texts.items():
            # Of fixed length, which keeps it under those checksums.
            file.attrs[name] = np.bytes_(text.encode())
        for name, array in checkpoint.arrays.items():
            file.create_dataset(name, data=np.atleast_1d(array), fletcher32=np.size(array) > 0)
    write_bytes(path, image.getbuffer())


def read_checkpoint(path: Path) -> Checkpoint:
    arrays = {}

    def read(name: str, item: object) -> None:
        if isinstance(item, h5py.Dataset):
            arrays[name] = item[()]

    # A file that cannot be read now may be whole, so that is no reason to fall back on an older one.
    try:
        image = io.BytesIO(path.read_bytes())
    except OSError as error:
        raise InputError(
            f"cannot read {path}: {error.strerror}. Try again, or move it away to go on from the "
            "checkpoint before it."
        ) from None
    try:
        with h5py.File(image, "r") as file:
            version = int(file.attrs["format_version"])
            if version > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
                    "Upgrade qmc_mpi."
                )
            file.visititems(read)
            stage, step = file.attrs["stage"].decode(), int(file.attrs["step"])
            settings, notes = (json.loads(file.attrs[name]) for name in ("settings", "notes"))
    except (OSError, KeyError, ValueError, RuntimeError, TypeError, OverflowError):
        raise DamagedCheckpoint(f"{path} is damaged: it is cut short, or fails a checksum.") from None
    try:
        settings = validate(completed(settings, is_dmcs=stage == "dmc"))
        return Checkpoint(stage, step, settings, arrays, notes, path)
    except InputError as error:
        raise InputError(f"{path} was written by a newer release. Upgrade qmc_mpi. In it, {error}") from None
