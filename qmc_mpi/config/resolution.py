"""From settings as given to a calculation: its molecule read, and every choice made."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from qmc_mpi.config.pseudopotentials import each_source, located, saved_tables, with_pseudopotentials
from qmc_mpi.config.settings import MoleculeSettings, Section, Settings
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

S = TypeVar("S", bound=Section)
SOURCES = ("atoms", "file", "preset")
YAML_SUFFIXES = (".yaml", ".yml", ".json")
_FEW_ELECTRONS, _DETERMINANTS_FOR_FEW = 6, 4


@dataclass(frozen=True)
class Calculation:
    settings: Settings  # resolved: the geometry is inline and in bohr, with charge and multiplicity
    molecule: Molecule
    multiplicity_assumed: bool
    notes: tuple[str, ...]  # what was read, assumed or left unread, for the user to see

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
    settings = settings.model_copy(
        update={"molecule": as_settings(molecule), "pretrain": pretrain, "run": run}
    )
    return Calculation(sized_for(molecule, settings), molecule, is_assumed, molecule.notes)


def sized_for(molecule: Molecule, settings: Settings) -> Settings:
    """With few electrons, more determinants cost the anchored network little."""
    ansatz, start = settings.ansatz, settings.pretrain
    if ansatz.name != "anchored" or molecule.n_electrons > _FEW_ELECTRONS:
        return settings
    ansatz = _unless_stated(ansatz, "determinants", max(ansatz.determinants, _DETERMINANTS_FOR_FEW))
    # In beryllium, boron, carbon and their like, 2s² mixes strongly with 2p², which training is slow to find.
    has_2s_pair = len(molecule.symbols) == 1 and molecule.n_down >= 2 and not molecule.pseudopotentials
    if has_2s_pair and ansatz.determinants >= _DETERMINANTS_FOR_FEW:
        start = _unless_stated(start, "method", "casscf")
    return settings.model_copy(update={"ansatz": ansatz, "pretrain": start})


def has_added_determinants(molecule: Molecule, settings: Settings) -> bool:
    """Whether they are as many as `sized_for` gives to a network that would otherwise have one."""
    ansatz, is_small = settings.ansatz, molecule.n_electrons <= _FEW_ELECTRONS
    return ansatz.name == "anchored" and is_small and ansatz.determinants == _DETERMINANTS_FOR_FEW


def _unless_stated(section: S, key: str, value: object) -> S:
    if key in section.model_fields_set:
        return section
    changed = section.model_copy(update={key: value})
    changed.model_fields_set.discard(key)
    return changed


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
