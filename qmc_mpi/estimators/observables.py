"""From an evaluation's series to result.json's observables, and the reasons to doubt them."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from qmc_mpi.config.relaxing import MOST_ATOMS
from qmc_mpi.estimators.periodic import pair_correlations, potential_corrections, structure_factors
from qmc_mpi.estimators.reblocking import covariance_of_means, reblock
from qmc_mpi.estimators.spin_hold import allowance_for
from qmc_mpi.estimators.trust import Columns, Doubt
from qmc_mpi.molecule.molecule import Molecule

# Of S². A state with 2.5% of the next multiplicity, or less, departs by this much.
SPIN_TOLERANCE = 0.05


def estimate_observables(
    asked: Collection[str], series: Columns, molecule: Molecule, *, is_coulombs: bool
) -> dict[str, Any]:
    """S² is always among them, unless the evaluation was stored without it."""
    found = {}
    spins = series.get("spin_squared", np.zeros(0))
    if len(spins := spins[np.isfinite(spins)]) >= 2:
        found["spin_squared"] = _estimate(spins) | {"unit": "hbar^2", "expected": _pure_spin(molecule)}
    if "forces" in asked:
        forces = _forces(series)
        found["forces"] = _estimate(forces) | {"unit": "Ha/bohr"}
        if len(molecule.symbols) <= MOST_ATOMS:
            found["forces"]["covariance"] = covariance_of_means(forces.reshape(len(forces), -1)).tolist()
    if "dipole" in asked:
        # Electrons are measured from the centroid, and an ion's dipole depends on the origin.
        nuclei = np.array(molecule.valence_charges) @ np.array(molecule.coordinates)
        centroids = molecule.n_electrons * np.mean(molecule.coordinates, 0)
        found["dipole"] = _estimate(nuclei - centroids - series["dipole/electrons"]) | {"unit": "e*bohr"}
    if "energy_terms" in asked:
        terms = {name: _estimate(x) for name, x in _energy_terms(series, molecule, is_coulombs).items()}
        found["energy_terms"] = {
            key: {name: terms[name][key] for name in terms} for key in ("value", "error")
        }
        found["energy_terms"]["unit"] = "Ha"
    if "density" in asked:
        found["density"] = _estimate(series["density/inside"]) | {"unit": "electrons"}
    if "structure_factor" in asked:
        wavenumbers, factors = structure_factors(molecule, series["structure_factor/waves"])
        found["structure_factor"] = _estimate(factors) | {"unit": "", "wavenumbers": wavenumbers.tolist()}
        corrections = potential_corrections(molecule, wavenumbers[0], factors[:, 0])
        estimate = {"value": None, "error": None} if corrections is None else _estimate(corrections)
        found["finite_size_correction"] = estimate | {"unit": "Ha"}
    if "pair_correlation" in asked:
        distances, values = pair_correlations(molecule, series["pair_correlation/counts"])
        found["pair_correlation"] = _estimate(values) | {"unit": "", "distances": distances.tolist()}
    return found


def estimate_own(marks: Mapping[str, Any], series: Columns) -> dict[str, Any]:
    """A script's observables, each with the marks by which it is recognised."""
    found = {}
    for name in marks:
        means = series[f"own/{name}/value"][series[f"own/{name}/samples"] > 0]
        estimate = _estimate(means) if len(means) >= 2 else {"value": None, "error": None}
        found[name] = estimate | {"unit": "", "marks": marks[name]}
    return found


def observable_doubts(
    found: dict[str, Any], series: Columns, molecule: Molecule, reach: float | None = None
) -> list[Doubt]:
    doubts, tolerance = [], SPIN_TOLERANCE + allowance_for(molecule.n_down, reach)
    if (spin := found.get("spin_squared")) and spin["value"] - spin["expected"] > tolerance:
        text = (
            f"S^2 is {spin['value']:.3f} +/- {spin['error']:.3f}, not the {spin['expected']:g} of "
            f"multiplicity {molecule.multiplicity}: a state of higher spin is mixed in, or has taken over."
        )
        doubts.append(Doubt("spin_contamination", text))
    if "forces" in found and (lost := int(series["samples"].sum() - series["forces/samples"].sum())):
        text = (
            f"{lost} samples of the forces were not finite and were masked, which can bias them. "
            "Run 'qmc-mpi evaluate DIR run.precision=float64'."
        )
        doubts.append(Doubt("masked_forces", text))
    for name in (name for name, each in found.items() if "marks" in each):
        if lost := int(series["samples"].sum() - series[f"own/{name}/samples"].sum()):
            text = (
                f"{lost} samples of {name} were not finite and were masked, which can bias it. Look in the "
                "script for a division by zero or an overflow."
            )
            doubts.append(Doubt("masked_observable", text))
    if "density" in found and (outside := molecule.n_electrons - found["density"]["value"]) > 0.01:
        text = f"{outside:.3f} electrons lie outside the density's box. Raise evaluate.density_margin."
        doubts.append(Doubt("density_outside", text))
    return doubts


def _estimate(series: np.ndarray) -> dict[str, Any]:
    """(step, ...) -> the mean and its reblocked error, entry by entry."""
    errors = [reblock(column).error for column in series.reshape(len(series), -1).T]
    return {"value": series.mean(0).tolist(), "error": np.reshape(errors, series.shape[1:]).tolist()}


def _pure_spin(molecule: Molecule) -> float:
    return (molecule.multiplicity**2 - 1) / 4


def _forces(series: Columns) -> np.ndarray:
    """A step centres its energies on its own mean, so the covariance between steps is added here."""
    energies, weights = (series[name] - series[name].mean(0) for name in ("energy", "forces/weight"))
    return -(series["forces/slope"] + energies[:, None, None] * weights)


def _energy_terms(series: Columns, molecule: Molecule, is_coulombs: bool) -> dict[str, np.ndarray]:
    prefix = "energy_terms/"
    parts = {name.removeprefix(prefix): x for name, x in series.items() if name.startswith(prefix)}
    del parts["samples"]
    if is_coulombs:
        # The nuclei's term is known exactly, and a step has it only in the run's precision.
        exact = np.full(len(series["energy"]), molecule.nuclear_repulsion)
        pseudo = {"pseudopotential": parts["pseudopotential"]} if molecule.pseudopotentials else {}
        parts = {name: parts[name] for name in ("electron_nucleus", "electron_electron")}
        parts |= {"nucleus_nucleus": exact} | pseudo
    potential = np.sum([*parts.values()], 0)
    kinetic = series["energy"] - potential
    terms = {"kinetic": kinetic, "potential": potential} | parts
    # The virial theorem needs a Coulomb potential.
    if is_coulombs and not molecule.pseudopotentials and not molecule.cell:
        # To first order in the fluctuations, so that this series' mean is the ratio of the means.
        ratio = -potential.mean() / kinetic.mean()
        terms["virial_ratio"] = ratio - (potential + ratio * kinetic) / kinetic.mean()
    return terms
