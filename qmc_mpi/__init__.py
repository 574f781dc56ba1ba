"""Neural-network quantum Monte Carlo in JAX, data-parallel over MPI.

Importing this package starts neither MPI nor a JAX device. Its names are loaded when they are first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from qmc_mpi.errors import Diverged, InputError, QmcError, Stopped
from qmc_mpi.version import __version__

if TYPE_CHECKING:
    from qmc_mpi.api.arithmetic import EnergySum
    from qmc_mpi.api.building import make_electron_gas, make_molecule, make_settings
    from qmc_mpi.api.commands import Relaxation, campaign, dmc, evaluate, relax, resume, scan
    from qmc_mpi.api.reports import Report, report, status
    from qmc_mpi.api.results import Result, load_result
    from qmc_mpi.api.running import Place, Step, run, start
    from qmc_mpi.api.trained import TrainedWavefunction, load_wavefunction
    from qmc_mpi.config.settings import Settings
    from qmc_mpi.molecule.molecule import Molecule
    from qmc_mpi.reporting.status import RunStatus

__all__ = [
    "Diverged",
    "EnergySum",
    "InputError",
    "Molecule",
    "Place",
    "QmcError",
    "Relaxation",
    "Report",
    "Result",
    "RunStatus",
    "Settings",
    "Step",
    "Stopped",
    "TrainedWavefunction",
    "__version__",
    "campaign",
    "dmc",
    "evaluate",
    "load_result",
    "load_wavefunction",
    "make_electron_gas",
    "make_molecule",
    "make_settings",
    "relax",
    "report",
    "resume",
    "run",
    "scan",
    "start",
    "status",
]


def __getattr__(name: str) -> Any:
    if name in __all__:
        # The last one imports JAX.
        for module in ("building", "results", "reports", "running", "commands", "trained"):
            if hasattr(found := import_module(f"qmc_mpi.api.{module}"), name):
                return getattr(found, name)
    raise AttributeError(f"module 'qmc_mpi' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
