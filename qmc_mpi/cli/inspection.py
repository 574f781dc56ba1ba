"""What `inspect` shows."""

from typing import Any

from qmc_mpi.ansatz import build_wavefunction
from qmc_mpi.config.resolution import Calculation
from qmc_mpi.config.yaml_text import format_yaml
from qmc_mpi.workflows.memory import card_bytes, in_words, process_bytes
from qmc_mpi.workflows.transfer import read_origin


def facts(calculation: Calculation, own_network: Any = None, ranks: int = 1) -> dict[str, Any]:
    molecule, settings = calculation.molecule, calculation.settings
    if settings.run.start_from:
        read_origin(calculation, lambda _: None)
    wavefunction = build_wavefunction(settings.ansatz, molecule, own_network)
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
        "ranks": ranks,
        "memory_mb": round(process_bytes(wavefunction, settings, ranks) / 1e6),
        "card_memory_mb": round(card_bytes(wavefunction, settings, ranks) / 1e6),
        "notes": calculation.notes,
        "warnings": calculation.warnings,
        "config": calculation.settings.model_dump(mode="json"),
    }


def describe(calculation: Calculation, found: dict[str, Any]) -> str:
    """`found` are its facts."""
    each = "one process on one core" if found["ranks"] == 1 else f"each of {found['ranks']} ranks on a core"
    atoms = zip(found["symbols"], found["coordinates_bohr"], strict=True)
    settings = {name: section for name, section in found["config"].items() if name != "molecule"}
    lines = [
        calculation.molecule.description,
        *calculation.notes,
        "Coordinates in bohr:",
        *(f"  {symbol:2} {x:14.8f} {y:14.8f} {z:14.8f}" for symbol, (x, y, z) in atoms),
        f"Nuclear repulsion: {found['nuclear_repulsion']:.8f} Ha",
        f"Parameters: {found['parameters']:,}",
        f"Memory: roughly {in_words(1e6 * found['memory_mb'])} for {each}, or "
        f"{in_words(1e6 * found['card_memory_mb'])} of each card",
        "",
        format_yaml(settings).rstrip(),
    ]
    return "\n".join(lines)
