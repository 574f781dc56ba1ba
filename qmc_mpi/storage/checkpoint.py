"""Checkpoints: named arrays in HDF5, with checksums and a format version. docs/files.md lists the names."""

import json
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from qmc_mpi.config.settings import Settings
from qmc_mpi.config.validation import validate
from qmc_mpi.errors import InputError
from qmc_mpi.storage.atomic import replacing
from qmc_mpi.version import __version__

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Checkpoint:
    stage: str
    step: int  # how many of that stage's steps are done
    settings: Settings
    arrays: dict[str, np.ndarray]  # a scalar is stored with shape (1,), since HDF5 gives scalars no checksum


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    texts = {
        "stage": checkpoint.stage,
        "settings": checkpoint.settings.model_dump_json(),
        "written_by": __version__,
    }
    # The 1.10 layout has checksums on its metadata. Locking fails on many cluster file systems.
    with replacing(path) as staging, h5py.File(staging, "w", libver=("v110", "v110"), locking=False) as file:
        file.attrs["format_version"] = FORMAT_VERSION
        file.attrs["step"] = checkpoint.step
        for name, text in texts.items():
            # Of fixed length, which keeps it under those checksums.
            file.attrs[name] = np.bytes_(text.encode())
        for name, array in checkpoint.arrays.items():
            file.create_dataset(name, data=np.atleast_1d(array), fletcher32=np.size(array) > 0)


def read_checkpoint(path: Path) -> Checkpoint:
    arrays = {}

    def read(name: str, item: object) -> None:
        if isinstance(item, h5py.Dataset):
            arrays[name] = item[()]

    try:
        with h5py.File(path, "r", locking=False) as file:
            version = int(file.attrs["format_version"])
            if version > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
                    "Upgrade qmc_mpi."
                )
            file.visititems(read)
            settings = validate(json.loads(file.attrs["settings"]))
            return Checkpoint(file.attrs["stage"].decode(), int(file.attrs["step"]), settings, arrays)
    except (OSError, KeyError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{path} is damaged or unreadable ({error}). Restore it, or move it away to go on from the "
            "checkpoint before it."
        ) from None
