"""What `inspect` shows."""

from typing import Any

from qmc_mpi.ansatz import build_wavefunction
from qmc_mpi.config.loading import Calculation
from qmc_mpi.config.yaml_text import format_yaml


def facts(calculation: Calculation, own_network: Any = None) -> dict[str, Any]:
    molecule = calculation.molecule
    return {
        "formula": molecule.formula,
        "symbols": molecule.symbols,
        "coordinates_bohr": molecule.coordinates,
        "charge": molecule.charge,
        "multiplicity": molecule.multiplicity,
        "multiplicity_assumed": calculation.multiplicity_assumed,
        "n_up": molecule.n_up,
        "n_down": molecule.n_down,
        "nuclear_repulsion": molecule.nuclear_repulsion,
        "parameters": build_wavefunction(calculation.settings.ansatz, molecule, own_network).n_parameters,
        "notes": calculation.notes,
        "config": calculation.settings.model_dump(mode="json"),
    }


def describe(calculation: Calculation, own_network: Any = None) -> str:
    found = facts(calculation, own_network)
    atoms = zip(found["symbols"], found["coordinates_bohr"], strict=True)
    settings = {name: section for name, section in found["config"].items() if name != "molecule"}
    lines = [
        calculation.molecule.description,
        *calculation.notes,
        "Coordinates in bohr:",
        *(f"  {symbol:2} {x:14.8f} {y:14.8f} {z:14.8f}" for symbol, (x, y, z) in atoms),
        f"Nuclear repulsion: {found['nuclear_repulsion']:.8f} Ha",
        f"Parameters: {found['parameters']:,}",
        "",
        format_yaml(settings).rstrip(),
    ]
    return "\n".join(lines)
