"""Where the electronic state changes along a scan, as far as Hartree-Fock can tell. On the leader."""

from __future__ import annotations

from functools import lru_cache
from importlib.util import find_spec
from typing import TYPE_CHECKING

from qmc_mpi.config.method_settings import PretrainSettings
from qmc_mpi.config.scanning import Scan
from qmc_mpi.molecule.alignment import turned
from qmc_mpi.molecule.hartree_fock import check_has_pyscf
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.molecule.shapes import path_axes
from qmc_mpi.storage.journal import show

if TYPE_CHECKING:
    from qmc_mpi.molecule.orbital_path import OrbitalPath


def orbital_path(geometries: tuple[Molecule, ...], asked: PretrainSettings) -> OrbitalPath:
    """Along the geometries' `path_axes`."""
    return _solved(geometries, asked.model_dump_json(include={"method", "basis"}))


@lru_cache(maxsize=1)
def _solved(geometries: tuple[Molecule, ...], settings: str) -> OrbitalPath:
    """Once for a scan's check and its network's start."""
    check_has_pyscf()
    from qmc_mpi.molecule.orbital_path import solve_along

    asked = PretrainSettings.model_validate_json(settings)
    return solve_along([*map(turned, geometries, path_axes(geometries))], asked.method, asked.basis)


def state_changes(scan: Scan) -> list[str]:
    """Warnings. A scan of several states follows each of them instead."""
    settings = scan.settings
    if (
        scan.weights
        or settings.states.are_several
        or not (settings.starts_from_hartree_fock and settings.potential.is_coulombs)
    ):
        return []
    # A shared network's path was followed when it was trained.
    if settings.run.start_from and (settings.scan.shared or not find_spec("pyscf")):
        return []
    show("Hartree-Fock is following the path.\n")
    remedy = (
        "One smooth network cannot follow that. Scan the two sides apart."
        if settings.scan.shared
        else "A point that starts from its neighbour may keep the higher one, which the pass 'fresh' shows."
    )
    return [
        f"The state changes between points {number} and {number + 1}: Hartree-Fock fills another orbital. "
        + remedy
        for number in orbital_path(scan.geometries, settings.pretrain).changes
    ]
