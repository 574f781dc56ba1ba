"""From settings as given to a calculation: its molecule read, and every choice made."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from qmc_mpi.config.pseudopotentials import each_source, located, saved_tables, with_pseudopotentials
from qmc_mpi.config.settings import MoleculeSettings, Settings
from qmc_mpi.config.sizing import sized_for
from qmc_mpi.config.yaml_text import parse_yaml
from qmc_mpi.errors import InputError
from qmc_mpi.molecule.formats import read_geometry
from qmc_mpi.molecule.formats.documents import from_document, is_molecule
from qmc_mpi.molecule.formats.frames import Frame, chosen_frame
from qmc_mpi.molecule.geometry import WARNING, Geometry, format_atoms, parse_atoms
from qmc_mpi.molecule.interpretation import Interpretation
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
    molecule, is_assumed = read_molecule(settings.molecule)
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
        update={"molecule": as_settings(molecule), "states": states, "pretrain": pretrain, "run": run}
    )
    return Calculation(sized_for([molecule], settings), molecule, is_assumed, molecule.notes)


def as_settings(molecule: Molecule) -> MoleculeSettings:
    atoms = format_atoms(molecule.symbols, molecule.coordinates)
    return MoleculeSettings(
        atoms=atoms,
        unit="bohr",
        charge=molecule.charge,
        multiplicity=molecule.multiplicity,
        **saved_tables(molecule),
    )


def read_molecule(given: MoleculeSettings, geometry: Geometry | None = None) -> tuple[Molecule, bool]:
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
    interpretation = Interpretation(geometry or parse_atoms(given.atoms or ""))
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
