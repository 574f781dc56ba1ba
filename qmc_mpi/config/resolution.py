"""From settings as given to a calculation: its molecule read, and every choice made."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from qmc_mpi.config.crystal_settings import CrystalSettings, ElectronGasSettings
from qmc_mpi.config.crystals import cell_sections, check_suits_cell, electron_gas
from qmc_mpi.config.pseudopotentials import each_source, located, saved_tables, with_pseudopotentials
from qmc_mpi.config.settings import MoleculeSettings, Settings
from qmc_mpi.config.sizing import sized_for
from qmc_mpi.config.yaml_text import parse_yaml
from qmc_mpi.errors import InputError
from qmc_mpi.molecule.crystal_reading import CrystalInterpretation
from qmc_mpi.molecule.formats import read_geometry
from qmc_mpi.molecule.formats.documents import from_document, is_molecule
from qmc_mpi.molecule.formats.frames import Frame, chosen_frame
from qmc_mpi.molecule.geometry import WARNING, Geometry, format_atoms, parse_atoms
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.molecule.presets import find_preset
from qmc_mpi.text_files import read_text

SOURCES = ("atoms", "file", "preset")
YAML_SUFFIXES = (".yaml", ".yml", ".json")


@dataclass(frozen=True)
class Calculation:
    settings: Settings  # resolved: the geometry is inline and in bohr, with charge and multiplicity
    molecule: Molecule
    multiplicity_assumed: bool
    notes: tuple[str, ...]  # what was read, assumed or left unread, for the user to see

    @property
    def molecules(self) -> tuple[Molecule, ...]:
        """All that its network must serve."""
        return (self.molecule,)

    @property
    def warnings(self) -> list[str]:
        return warnings_among(self.notes)


def warnings_among(notes: tuple[str, ...]) -> list[str]:
    return [note.removeprefix(WARNING) for note in notes if note.startswith(WARNING)]


def resolve(settings: Settings) -> Calculation:
    molecule, is_assumed = read_system(settings)
    check_suits_cell(molecule, settings)
    if settings.starts_from_hartree_fock and settings.pretrain.method == "rhf" and molecule.multiplicity > 1:
        raise InputError(
            f"pretrain.method=rhf needs a singlet, not multiplicity {molecule.multiplicity}. Use uhf or rohf."
        )
    if settings.evaluate.target_error and not settings.evaluate.steps:
        raise InputError("evaluate.target_error needs an evaluation, but evaluate.steps is 0. Raise it.")
    origin = settings.run.start_from and os.path.realpath(os.path.expanduser(settings.run.start_from))
    run = settings.run.model_copy(update={"start_from": origin})
    pretrain = settings.pretrain.model_copy(update={"basis": each_source(located, settings.pretrain.basis)})
    below = tuple(os.path.realpath(os.path.expanduser(path)) for path in settings.states.below)
    states = settings.states.model_copy(update={"below": below})
    settings = settings.model_copy(
        update=as_system(molecule, settings) | {"states": states, "pretrain": pretrain, "run": run}
    )
    return Calculation(sized_for([molecule], settings), molecule, is_assumed, molecule.notes)


def as_system(molecule: Molecule, settings: Settings | None = None) -> dict[str, Any]:
    """All the sections that describe it, with the grid of twists that `settings` have."""
    twists = settings.crystal.twists if settings else None
    return {"molecule": as_settings(molecule)} | cell_sections(molecule, twists)


def read_system(settings: Settings, geometry: Geometry | None = None) -> tuple[Molecule, bool]:
    """As `read_molecule`, for any kind of system."""
    if settings.electron_gas != ElectronGasSettings():
        return electron_gas(settings.electron_gas, settings.molecule, settings.crystal), False
    return read_molecule(settings.molecule, geometry, settings.crystal)


def as_settings(molecule: Molecule) -> MoleculeSettings:
    if molecule.is_gas:
        return MoleculeSettings()
    atoms = format_atoms(molecule.symbols, molecule.coordinates)
    return MoleculeSettings(
        atoms=atoms,
        unit="bohr",
        charge=molecule.charge,
        multiplicity=molecule.multiplicity,
        **saved_tables(molecule),
    )


def read_molecule(
    given: MoleculeSettings, geometry: Geometry | None = None, crystal: CrystalSettings | None = None
) -> tuple[Molecule, bool]:
    """Also whether its multiplicity was assumed. A `geometry` stands in for atoms, file and preset."""
    if geometry is None and sum(getattr(given, source) is not None for source in SOURCES) != 1:
        raise InputError("give exactly one of molecule.atoms, molecule.file and molecule.preset.")
    if given.frame is not None and given.file is None:
        raise InputError("molecule.frame applies to molecule.file alone. Leave it out.")
    unit, charge = given.unit, given.charge
    if given.preset is not None:
        if unit == "angstrom":
            raise InputError("molecule.unit does not apply to a preset. Leave it out.")
        preset = find_preset(given.preset)
        geometry, unit = parse_atoms(preset.atoms), "bohr"
        charge = preset.charge if charge is None else charge
    elif given.file is not None and geometry is None:
        geometry = _read_file(Path(os.path.expanduser(given.file)), given.frame)
    interpretation = CrystalInterpretation(geometry or parse_atoms(given.atoms or ""))
    crystal = crystal or CrystalSettings()
    if crystal.lattice or interpretation.geometry.lattice:
        cell = crystal.lattice, crystal.supercell, crystal.twist
        molecule = interpretation.crystal(unit, charge, given.multiplicity, *cell)
    elif crystal != CrystalSettings():
        raise InputError("the crystal section has no lattice. Add crystal.lattice, or leave the section out.")
    else:
        molecule = interpretation.molecule(unit, charge, given.multiplicity)
    molecule = replace(molecule, notes=tuple(interpretation.notes))
    molecule = with_pseudopotentials(molecule, given, interpretation.geometry.pseudopotentials)
    return molecule, molecule.multiplicity_assumed


def _read_file(path: Path, frame: int | None) -> Geometry:
    if path.suffix.lower() not in YAML_SUFFIXES:
        return read_geometry(path, frame)
    if not is_molecule(document := parse_yaml(read_text(path), str(path))):
        raise InputError(f"{path} is no molecule of DeepQMC or JaQMC. Give a geometry file.")
    return chosen_frame([Frame(1, lambda: from_document(document, str(path)))], frame, path)
