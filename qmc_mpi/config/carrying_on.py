"""A command on a stored run takes from it the settings that the command does not state."""

from dataclasses import replace
from typing import TypeVar

from qmc_mpi.config.identity import ADJUSTABLE, DMC, LAUNCH, SCAN, changed_keys
from qmc_mpi.config.resolution import Calculation
from qmc_mpi.config.scanning import Scan
from qmc_mpi.config.settings import Settings
from qmc_mpi.config.stored import ADDED, FORMER_DEFAULTS

C = TypeVar("C", bound=Calculation)


def carried_on(calculation: C, stored: Settings | None) -> C:
    """What is to be done in a directory that has the `stored` settings, or none."""
    if stored is None:
        return calculation
    asked, there = calculation.settings, stored.flat()
    keys = inherited_keys(asked, stored)
    # Such a run may have assumed another multiplicity than this release would.
    is_earlier = all(there[key] == value for key, value in ADDED.items() if key not in DMC | SCAN)
    is_same_molecule = (stored.molecule.atoms, stored.molecule.charge) == (
        asked.molecule.atoms,
        asked.molecule.charge,
    )
    spin = stored.molecule.multiplicity
    is_reassumed = calculation.multiplicity_assumed and spin != asked.molecule.multiplicity
    if is_earlier and is_same_molecule and is_reassumed and spin:
        keys.append("molecule.multiplicity")
        calculation = _with_multiplicity(calculation, spin)
    if not keys:
        return calculation
    try:
        settings = asked.taking(stored, keys)
    except ValueError:
        # They belong to another network or optimizer, so this is another run, and is refused as one.
        return calculation
    shown = [f"{key}={'null' if there[key] is None else there[key]}" for key in keys if key not in DMC]
    notes = [f"The stored run keeps its own {', '.join(shown)}."] if shown else []
    return replace(calculation, settings=settings, notes=(*calculation.notes, *notes))


def inherited_keys(asked: Settings, stored: Settings) -> list[str]:
    """Those in which the two differ, though `asked` leaves them unstated.

    A setting that makes a run what it is passes only at a former default. Any other value was once asked
    for, so a command without it means another run, such as one with no pseudopotential or another seed.
    """
    former, there, stated = ADDED | FORMER_DEFAULTS, stored.flat(), asked.stated_keys()
    free = (ADJUSTABLE | DMC | SCAN) - LAUNCH
    return [
        key
        for key in changed_keys(stored, asked)
        if key not in stated and (key in free or (key in former and former[key] == there[key]))
    ]


def _with_multiplicity(calculation: C, multiplicity: int) -> C:
    notes = tuple(note for note in calculation.notes if not note.startswith("Multiplicity "))
    molecule = replace(calculation.molecule, multiplicity=multiplicity)
    calculation = replace(calculation, molecule=molecule, multiplicity_assumed=False, notes=notes)
    if isinstance(calculation, Scan):
        geometries = tuple(replace(each, multiplicity=multiplicity) for each in calculation.geometries)
        return replace(calculation, geometries=geometries)
    return calculation
