"""From the crystal and electron_gas sections to a molecule in a cell and back, and what a cell rules out."""

from typing import Any

from qmc_mpi.config.crystal_settings import CrystalSettings, ElectronGasSettings
from qmc_mpi.config.own_parts import OWN_NETWORKS
from qmc_mpi.config.settings import MoleculeSettings, Settings
from qmc_mpi.errors import InputError, refuse_any
from qmc_mpi.molecule.cell import IDENTITY, Cell
from qmc_mpi.molecule.molecule import Molecule

_OF_CELLS = ("structure_factor", "pair_correlation")


def electron_gas(gas: ElectronGasSettings, given: MoleculeSettings, crystal: CrystalSettings) -> Molecule:
    if gas.rs is None or gas.n_up is None or gas.n_down is None:
        raise InputError("an electron gas needs all of electron_gas.rs, .n_up and .n_down. Give the rest.")
    if gas.n_down > gas.n_up:
        raise InputError("electron_gas.n_down is above electron_gas.n_up. Exchange the two.")
    stated = {f"molecule.{key}": True for key in given.model_dump(exclude_none=True)}
    stated |= {
        "crystal.lattice": crystal.lattice is not None,
        "crystal.supercell": crystal.supercell != IDENTITY,
    }
    refuse_any("an electron gas, which fills a cube,", stated)
    count = gas.n_up + gas.n_down
    return Molecule((), (), -count, gas.n_up - gas.n_down + 1, cell=Cell.of_gas(gas.rs, count, crystal.twist))


def cell_sections(molecule: Molecule, twists: tuple[int, ...] | None = None) -> dict[str, Any]:
    """The resolved sections, which are blank for a molecule without a cell."""
    cell, crystal, gas = molecule.cell, CrystalSettings(), ElectronGasSettings()
    if cell and cell.rs:
        crystal = CrystalSettings(twist=cell.twist, twists=twists)
        gas = ElectronGasSettings(rs=cell.rs, n_up=molecule.n_up, n_down=molecule.n_down)
    elif cell:
        rows = cell.primitive.vectors
        crystal = CrystalSettings(lattice=rows, supercell=cell.supercell, twist=cell.twist, twists=twists)
    return {"crystal": crystal, "electron_gas": gas}


def check_suits_cell(molecule: Molecule, settings: Settings) -> None:
    asked, ansatz = settings.evaluate.observables, settings.ansatz
    if molecule.cell is None:
        for name in filter(asked.__contains__, _OF_CELLS):
            raise InputError(f"the observable {name} needs a periodic cell. Leave it out.")
        return
    refuse_any(
        "a periodic cell",
        {
            "a script's network": ansatz.name in OWN_NETWORKS,
            "a script's potential": not settings.potential.is_coulombs,
            "a pseudo-Hamiltonian": any(x.is_pseudo_hamiltonian for x in molecule.pseudopotentials),
            "several states": settings.states.are_several,
            "run.start_from": settings.run.start_from,
            "run.laplacian=loop at a complex twist": settings.run.laplacian == "loop"
            and (molecule.is_complex or settings.crystal.twists),
            "scan.shared": settings.scan.shared,
            "sampler.name=sweep": settings.sampler.name == "sweep",
            "pretrain.method=casscf": settings.pretrain.method == "casscf",
            "pretrain.method=rohf": settings.pretrain.method == "rohf",
            f"reference.method={settings.reference.method}": settings.reference.method not in ("auto", None),
            **{f"ansatz.{x}": getattr(ansatz, x) for x in ("range", "virtuals", "diffuse", "mirrored")},
            **{f"ansatz.{x}": getattr(ansatz, x) for x in ("blocks", "anisotropic")},
            **{f"the observable {x}": x in asked for x in ("forces", "dipole", "density")},
        },
    )
