"""How a job that this command starts finds a script's own parts."""

import os
import sys
from collections.abc import Sequence

from qmc_mpi.config.own_parts import OwnParts
from qmc_mpi.errors import InputError
from qmc_mpi.parallel.batch.script import OWN_PROGRAM


def program(own: OwnParts) -> Sequence[str]:
    """What Python is to start: a job with a script's own parts needs that script."""
    if not own:
        return OWN_PROGRAM
    module = sys.modules["__main__"]
    if (spec := getattr(module, "__spec__", None)) is not None:
        return ["-m", spec.name]
    if not os.path.isfile(path := getattr(module, "__file__", "")):
        raise InputError("a job needs the script's own parts in a file. Save the script, and start that.")
    return [os.path.abspath(path)]
