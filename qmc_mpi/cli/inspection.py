"""What `inspect` shows."""

from typing import Any

from qmc_mpi.ansatz import build_wavefunction
from qmc_mpi.config.resolution import Calculation
from qmc_mpi.config.yaml_text import format_yaml
from qmc_mpi.parallel.hardware import CORE_CHUNK_BYTES
from qmc_mpi.steps.cost import chunk_sizes
from qmc_mpi.workflows.memory import PROGRAM_BYTES, in_words, memory_need


def facts(calculation: Calculation, own_network: Any = None) -> dict[str, Any]:
    molecule, settings = calculation.molecule, calculation.settings
    wavefunction = build_wavefunction(settings.ansatz, molecule, own_network)
    need = memory_need(wavefunction, settings, chunk_sizes(wavefunction, settings, CORE_CHUNK_BYTES), 1)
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
        "parameters": wavefunction.n_parameters,
        "memory_mb": round((PROGRAM_BYTES + need.likely) / 1e6),
        "notes": calculation.notes,
        "warnings": calculation.warnings,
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
        f"Memory: roughly {in_words(1e6 * found['memory_mb'])} for one process on one core",
        "",
        format_yaml(settings).rstrip(),
    ]
    return "\n".join(lines)
