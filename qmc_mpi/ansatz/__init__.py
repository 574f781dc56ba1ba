"""Trial wavefunctions. A network is written once, over `Layers` and the functions of `qmc_mpi.jets`."""

from collections.abc import Callable
from typing import Any

from qmc_mpi.ansatz.anchored import Anchored
from qmc_mpi.ansatz.atomic_basis import atoms_by_element
from qmc_mpi.ansatz.bloch import Bloch
from qmc_mpi.ansatz.ferminet import FermiNet
from qmc_mpi.ansatz.lapnet import LapNet
from qmc_mpi.ansatz.layers import Layers
from qmc_mpi.ansatz.orbitals import electron_features, enveloped_orbitals
from qmc_mpi.ansatz.periodic_anchored import PeriodicAnchored
from qmc_mpi.ansatz.plain import PlainFunction, PlainWavefunction
from qmc_mpi.ansatz.psiformer import Psiformer
from qmc_mpi.ansatz.ranged import RangedWavefunction
from qmc_mpi.ansatz.shared import SharedWavefunction
from qmc_mpi.ansatz.wavefunction import Network, Wavefunction
from qmc_mpi.config.method_settings import AnsatzSettings
from qmc_mpi.molecule.molecule import Molecule

__all__ = ["Layers", "PlainFunction", "electron_features", "enveloped_orbitals"]

NETWORKS: dict[str, Callable[[AnsatzSettings], Network]] = {
    "ferminet": FermiNet,
    "psiformer": Psiformer,
    "lapnet": LapNet,
}


def build_wavefunction(
    settings: AnsatzSettings, molecule: Molecule, own: Network | PlainFunction | None = None
) -> Wavefunction:
    """`own` is the user's, which takes the place of the named network."""
    network = _of_one_geometry(settings, molecule, own)
    return SharedWavefunction(network, settings, len(molecule.symbols)) if settings.geometries else network


def _of_one_geometry(
    settings: AnsatzSettings, molecule: Molecule, own: Network | PlainFunction | None
) -> Wavefunction:
    if molecule.cell:
        return _in_a_cell(settings, molecule, molecule.cell.has_phases)
    if settings.name == "anchored":
        anchored = Anchored(settings, atoms_by_element(molecule, diffuse=settings.diffuse))
        # A lone electron has no pairs.
        if settings.range and molecule.n_electrons > 1:
            return RangedWavefunction(anchored, molecule)
        return Wavefunction(anchored, molecule, jastrow=True, cusp=True)
    network: Any = NETWORKS[settings.name](settings) if own is None else own
    if settings.name == "function":
        return PlainWavefunction(network, molecule)
    return Wavefunction(network, molecule, jastrow=settings.jastrow, cusp=settings.cusp)


def _in_a_cell(settings: AnsatzSettings, molecule: Molecule, has_phases: bool) -> Wavefunction:
    size = settings.model_copy(update={"determinants": settings.determinants * (1 + has_phases)})
    is_anchored = settings.name == "anchored"
    inner = PeriodicAnchored(size, atoms_by_element(molecule)) if is_anchored else NETWORKS[size.name](size)
    factors = {"jastrow": is_anchored or settings.jastrow, "cusp": is_anchored or settings.cusp}
    return Wavefunction(Bloch(inner) if has_phases else inner, molecule, **factors)
