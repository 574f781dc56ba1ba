"""A stage's table, with a copy of its rows for TensorBoard."""

import math
from collections.abc import Mapping
from pathlib import Path

from tensorboardX import SummaryWriter

from qmc_mpi.storage.atomic import writing_to
from qmc_mpi.storage.tables import StepTable

_FLUSH_SECONDS = 10


class MirroredTable(StepTable):
    def __init__(self, path: Path, steps_done: int, folder: Path) -> None:
        super().__init__(path, steps_done)
        # Absolute, since the library would take a name such as s3:x for an address.
        with writing_to(folder):
            self._writer = SummaryWriter(
                str(folder.absolute()),
                purge_step=steps_done + 1,
                flush_secs=_FLUSH_SECONDS,
                # A file is named by the second, within which a script can resume a run.
                filename_suffix=f".{steps_done:09d}",
            )

    def __exit__(self, *details: object) -> None:
        super().__exit__(*details)
        self._writer.close()

    def append(self, row: Mapping[str, float]) -> None:
        super().append(row)
        for name, value in row.items():
            if name != "step" and math.isfinite(value):
                self._writer.add_scalar(name, value, int(row["step"]))
