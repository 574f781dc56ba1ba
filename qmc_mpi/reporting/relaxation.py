"""What a relaxation writes: relax.json, and its geometries as extended XYZ in ASE's units."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from qmc_mpi.config.settings import RelaxSettings
from qmc_mpi.estimators.descent import FEWEST_GUESSES, SOFTEST, Descent
from qmc_mpi.estimators.trust import FEWEST_STEPS
from qmc_mpi.molecule.geometry import BOHR_IN_ANGSTROM
from qmc_mpi.molecule.internals import bonds_and_angles, measured
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.reporting.states import ELECTRONVOLTS

# They tell of a short retraining, whose effect on the geometry the scatter of the steps measures.
_OF_RETRAINING = ("still_falling", "disagrees_with_training")


class Step(NamedTuple):
    name: str  # of its run directory
    molecule: Molecule
    result: Mapping[str, Any]


def tolerances(internals: Sequence[tuple[int, ...]], asked: RelaxSettings) -> np.ndarray:
    return np.array([asked.tolerance if len(atoms) == 2 else asked.angle_tolerance for atoms in internals])


def relaxation_fields(steps: Sequence[Step], descent: Descent, asked: RelaxSettings) -> dict[str, Any]:
    """Until the forces are noise, there is no energy, bond or angle to give."""
    best, averaged = steps[-1].molecule.at(descent.target), steps[len(steps) - len(descent.guesses) :]
    found: dict[str, Any] = {
        "converged": False,
        "steps": len(steps),
        "averaged": [step.name for step in averaged],
        "symbols": best.symbols,
        "coordinates": best.coordinates,
        "bonds": [],
        "angles": [],
        "energy": None,
        "energy_error": None,
        "warnings": _warnings(averaged, descent),
    }
    if not averaged:
        return found
    internals = bonds_and_angles(best)
    errors = descent.errors(internals)
    for atoms, value, error in zip(internals, measured(internals, descent.target), errors, strict=True):
        entry = {"atoms": [atom + 1 for atom in atoms], "value": float(value), "error": float(error)}
        found["bonds" if len(atoms) == 2 else "angles"].append(entry)
    energies, bars = (np.array([x.result[key] for x in averaged]) for key in ("energy", "energy_error"))
    variance = max((bars**2).mean(), energies.var() * len(energies) / max(len(energies) - 1, 1))
    return found | {
        "converged": len(averaged) >= FEWEST_GUESSES and bool((errors <= tolerances(internals, asked)).all()),
        "energy": float(energies.mean()),
        "energy_error": float(np.sqrt(variance / len(energies))),
    }


def _warnings(averaged: Sequence[Step], descent: Descent) -> list[str]:
    by_kind: dict[str, str] = {}
    for name, _, result in averaged:
        for kind, text in zip(result["warning_kinds"], result["warnings"], strict=True):
            # A training that is too short to be judged is always worth a word.
            if kind not in _OF_RETRAINING or result["train_steps"] < FEWEST_STEPS:
                by_kind[text if kind == "input" else kind] = f"{name}: {text}"
    found = list(by_kind.values())
    if descent.is_on_saddle:
        found.append("Hartree-Fock takes this geometry for a saddle point. Start again from a distorted one.")
    elif descent.softest < SOFTEST:
        found.append(
            f"Its softest motion has a stiffness of only {descent.softest:.2g} Ha/bohr^2. Along it, the "
            "minimum may be further off than the error bars say. Check with a scan, or another start."
        )
    return found


def xyz_frame(molecule: Molecule, result: Mapping[str, Any] | None = None) -> str:
    """With a `result`, also its energy and its forces."""
    columns = np.array(molecule.coordinates) * BOHR_IN_ANGSTROM
    comment = f"charge={molecule.charge} multiplicity={molecule.multiplicity} Properties=species:S:1:pos:R:3"
    if result:
        forces = np.array(result["observables"]["forces"]["value"]) * ELECTRONVOLTS / BOHR_IN_ANGSTROM
        energies = " ".join(f"{key}={result[key] * ELECTRONVOLTS:.6f}" for key in ("energy", "energy_error"))
        columns, comment = np.hstack([columns, forces]), f"{comment}:forces:R:3 {energies}"
    rows = (
        f"{symbol:<2}" + "".join(f" {x:14.8f}" for x in row)
        for symbol, row in zip(molecule.symbols, columns, strict=True)
    )
    return "\n".join([str(len(columns)), comment, *rows, ""])
