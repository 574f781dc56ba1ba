"""What a result says of its periodic cell."""

from collections.abc import Mapping
from typing import Any

from qmc_mpi.molecule.molecule import Molecule


def cell_fields(molecule: Molecule, result: Mapping[str, Any]) -> dict[str, Any]:
    assert molecule.cell is not None
    found: dict[str, Any] = {"primitive_cells": molecule.copies, "electrons": molecule.n_electrons}
    found |= {
        "volume": molecule.cell.simulation.volume,
        "twist": [*molecule.cell.twist],
        "rs": molecule.cell.rs,
    }
    for unit, count in (("primitive_cell", molecule.copies), ("electron", molecule.n_electrons)):
        for name, key in ((f"energy_per_{unit}", "energy"), (f"energy_per_{unit}_error", "energy_error")):
            found[name] = result[key] and result[key] / count
    return found


def cell_lines(result: Mapping[str, Any]) -> list[str]:
    if not (cell := result.get("cell")) or result["energy"] is None:
        return []
    unit = "electron" if cell["rs"] else "primitive_cell"
    energy, error = cell[f"energy_per_{unit}"], cell[f"energy_per_{unit}_error"]
    return [f"  That is the simulation cell's. Per {unit.replace('_', ' ')}: {energy:.6f} +/- {error:.6f} Ha"]
