"""The figures that a scan or a relaxation is made for: bond lengths, frequencies, depths and barriers."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from ase.data import atomic_masses_common

from qmc_mpi.estimators.differences import Steps
from qmc_mpi.estimators.wells import barrier_points, fitted_well
from qmc_mpi.molecule.geometry import BOHR_IN_ANGSTROM
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.reporting.states import ELECTRONVOLTS
from qmc_mpi.reporting.tables import KCAL_PER_MOL, Table, with_error

# Of one hartree, and of one dalton in electron masses; CODATA 2018.
_WAVENUMBERS, _DALTON = 219474.6313632, 1822.888486209
# Each unit's decimals, and the second unit that is shown beside it, with its size and its decimals.
_SHOWN: dict[str, tuple[int, tuple[str, float, int] | None]] = {
    "bohr": (4, ("angstrom", BOHR_IN_ANGSTROM, 4)),
    "degrees": (2, None),
    "1/cm": (1, None),
    "kcal/mol": (3, ("eV", ELECTRONVOLTS / KCAL_PER_MOL, 4)),
    "Ha": (6, None),
}
# Of a well's depth: the most that the last slope times the length may be. What is left to gain is then
# a sixth of that if it dies away as R⁻⁶.
_LEVEL = 0.05


class Feature(NamedTuple):
    name: str
    value: float
    error: float
    unit: str
    remark: str = ""


def curve_features(
    geometries: Sequence[Molecule], numbers: Sequence[int], steps: Steps, bond: Sequence[int] = ()
) -> list[Feature]:
    """`numbers` are those of the points between which the `steps` lead. `bond` is the scanned one."""
    is_diatomic, found, order = len(geometries[0].symbols) == 2, [], list(range(len(geometries)))
    if bond or is_diatomic:
        first, second = bond or (1, 2)
        lengths = np.round(
            [math.dist(x.coordinates[first - 1], x.coordinates[second - 1]) for x in geometries], 9
        )
        # Lengths may have been given in any order. The way still leads from the first to the last.
        order = np.argsort(lengths).tolist()[:: 1 if lengths[0] < lengths[-1] else -1]
        found = [*_of_a_well(geometries[0], lengths, steps)] if is_diatomic else []
    if points := barrier_points(steps, order):
        for name, foot in (("barrier", points[0]), ("reverse barrier", points[2])):
            height, error = (KCAL_PER_MOL * x for x in steps.between(foot, points[1]))
            remark = f"point {numbers[points[1]]} above point {numbers[foot]}"
            found.append(Feature(name, height, error, "kcal/mol", remark))
    return found


def _of_a_well(molecule: Molecule, lengths: np.ndarray, steps: Steps) -> Iterator[Feature]:
    if (well := fitted_well(lengths, steps)) is None:
        return
    yield Feature("bond length", *well.length, "bohr", f"degree {well.degree} through {well.points} points")
    masses = atomic_masses_common[list(molecule.atomic_numbers)]
    frequency = _WAVENUMBERS * math.sqrt(well.curvature.value * (1 / masses).sum() / _DALTON)
    error = frequency * well.curvature.error / well.curvature.value / 2
    yield Feature("harmonic frequency", frequency, error, "1/cm", "of the commonest isotopes")
    before, last = np.unique(lengths, return_index=True)[1][-2:]
    slope = abs(steps.between(before, last)[0]) / (lengths[last] - lengths[before])
    is_level = lengths[last] > 2 * well.length.value and slope * lengths[last] < _LEVEL * well.depth.value
    depth, error = (KCAL_PER_MOL * x for x in well.depth)
    remark = f"below {lengths[last]:g} bohr"
    if is_level:
        yield Feature("well depth", depth, error, "kcal/mol", remark)
    else:
        yield Feature("depth so far", depth, error, "kcal/mol", f"{remark}, where the curve is not yet level")


def relaxation_features(relaxed: Mapping[str, Any]) -> list[Feature]:
    """From relax.json."""
    if relaxed["energy"] is None:
        return []
    remark, symbols = "" if relaxed["converged"] else "not converged", relaxed["symbols"]
    found = [
        Feature(
            f"{kind} " + "-".join(f"{symbols[atom - 1]}{atom}" for atom in each["atoms"]),
            float(each["value"]),
            float(each["error"]),
            unit,
            remark,
        )
        for kind, unit in (("bond", "bohr"), ("angle", "degrees"))
        for each in relaxed[f"{kind}s"]
    ]
    return [*found, Feature("energy", float(relaxed["energy"]), float(relaxed["energy_error"]), "Ha", remark)]


def features_table(by_series: Mapping[str, Sequence[Feature]]) -> Table:
    def cells(each: Feature) -> list[str]:
        decimals, second = _SHOWN[each.unit]
        also = (
            second and f"{with_error(second[1] * each.value, second[1] * each.error, second[2])} {second[0]}"
        )
        return [
            each.name,
            f"{with_error(each.value, each.error, decimals)} {each.unit}",
            also or "",
            each.remark,
        ]

    rows = [[name, *cells(each)] for name, features in by_series.items() for each in features]
    return Table("Structure", ["of", "quantity", "value", "or", "remark"], rows)
