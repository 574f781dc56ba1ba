"""Trial wavefunctions. A network is written once, over `Layers` and the functions of `qmc_mpi.jets`."""

from qmc_mpi.ansatz.ferminet import FermiNet
from qmc_mpi.ansatz.wavefunction import Wavefunction
from qmc_mpi.config.settings import AnsatzSettings
from qmc_mpi.molecule import Molecule

NETWORKS = {"ferminet": FermiNet}


def build_wavefunction(settings: AnsatzSettings, molecule: Molecule) -> Wavefunction:
    return Wavefunction(NETWORKS[settings.name](settings), molecule)
