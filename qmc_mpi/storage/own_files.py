"""Tells the files that a command wrote in a folder from a user's, so that it replaces only its own."""

import hashlib
import json
import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path

from qmc_mpi.storage.atomic import write_bytes, write_text, writing_to


def set_aside(path: Path) -> Path:
    """Renames it to the first free name of the form STEM-earlier-N.SUFFIX."""
    spares = (path.with_stem(f"{path.stem}-earlier-{number}") for number in count(1))
    with writing_to(path):
        return path.rename(next(spare for spare in spares if not os.path.lexists(spare)))


class OwnFiles:
    """A hidden file in the folder lists the SHA-256 of what was written. An edited file is the user's."""

    def __init__(self, folder: Path, command: str) -> None:
        self.folder, self.ledger = folder, folder / f".qmc-mpi-{command}.json"
        self._digests: dict[str, list[str]] = {}
        with suppress(OSError, ValueError, TypeError):
            listed = dict(json.loads(self.ledger.read_bytes()))
            self._digests = {name: [*map(str, digests)] for name, digests in listed.items()}

    def claim(self, name: str, data: bytes) -> None:
        """Counts a file with this content as written here."""
        self._digests.setdefault(name, []).append(_digest(data))

    def in_the_way(self, files: Mapping[str, bytes]) -> list[Path]:
        """What would be lost if these were written."""
        taken = [name for name in files if os.path.lexists(self.folder / name)]
        return [self.folder / name for name in taken if not self._is_own(name, _digest(files[name]))]

    def write(self, files: Mapping[str, bytes], outdated: Collection[str] = ()) -> None:
        """Nothing may be `in_the_way`. Of the `outdated` names, those that were written here are deleted."""
        with writing_to(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
        for name, data in files.items():
            self.claim(name, data)
        # With the old contents and the new, so that a kill leaves no file that looks like a user's.
        self._save()
        for name in filter(self._is_own, outdated):
            with writing_to(self.folder / name):
                (self.folder / name).unlink()
        for name, data in files.items():
            write_bytes(self.folder / name, data)
        self._digests = {name: [_digest(data)] for name, data in files.items()}
        self._save()

    def write_beside_others(
        self, files: Mapping[str, bytes], outdated: Collection[str] = ()
    ) -> dict[Path, Path]:
        """For a job, which must not stop for this. Renames what is in the way, and returns the new names."""
        moved = {path: set_aside(path) for path in self.in_the_way(files)}
        self.write(files, outdated)
        return moved

    def _is_own(self, name: str, *others: str) -> bool:
        path = self.folder / name
        with suppress(OSError):
            is_plain = path.is_file() and not path.is_symlink()
            return is_plain and _digest(path.read_bytes()) in (*self._digests.get(name, ()), *others)
        return False

    def _save(self) -> None:
        write_text(self.ledger, json.dumps(self._digests, indent=2) + "\n")


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
