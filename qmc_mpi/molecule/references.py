"""Published non-relativistic energies with fixed nuclei, to set a result beside."""

import math
from itertools import combinations
from typing import NamedTuple

from qmc_mpi.molecule.geometry import parse_atoms
from qmc_mpi.molecule.molecule import Molecule, Position
from qmc_mpi.molecule.presets import PRESETS

# Bohr. On H2's steepest point below, that is 0.4 mHa; near an equilibrium it is nothing.
_SAME_DISTANCE = 5e-4
_FROM_EXPERIMENT = "Chakravorty et al. 1993"


class Reference(NamedTuple):
    energy: float  # hartree
    kind: str  # 'exact', or 'estimate': from experiment or extrapolated, and uncertain by 0.2 to 2 mHa
    source: str


# By preset and multiplicity.
_PRESETS = {
    ("He", 1): Reference(-2.903724377, "exact", "Drake"),
    ("He", 3): Reference(-2.175229378, "exact", "Drake"),
    ("H-", 1): Reference(-0.527751017, "exact", "Drake"),
    ("Li+", 1): Reference(-7.279913413, "exact", "Drake"),
    ("Li", 2): Reference(-7.478060324, "exact", "Puchalski and Pachucki 2006"),
    ("Be", 1): Reference(-14.6673565, "exact", "Pachucki, Komasa and Puchalski"),
    ("B", 2): Reference(-24.653869, "exact", "arXiv:2009.08723"),
    ("C", 3): Reference(-37.8450, "estimate", _FROM_EXPERIMENT),
    ("N", 4): Reference(-54.5892, "estimate", _FROM_EXPERIMENT),
    ("O", 3): Reference(-75.0673, "estimate", _FROM_EXPERIMENT),
    ("F", 2): Reference(-99.7339, "estimate", _FROM_EXPERIMENT),
    ("Ne", 1): Reference(-128.9376, "estimate", _FROM_EXPERIMENT),
    ("H2+", 2): Reference(-0.602634214, "exact", "Madsen and Peek 1971"),
    ("H3+", 1): Reference(-1.343835625, "exact", "Pavanello and Adamowicz"),
    ("HeH+", 1): Reference(-2.978708, "exact", "Pachucki 2012"),
    ("LiH", 1): Reference(-8.070548, "exact", "Cencek and Rychlewski 2000"),
    ("Li2", 1): Reference(-14.9954, "estimate", "Filippi and Umrigar 1996"),
    ("N2", 1): Reference(-109.5423, "estimate", "Filippi and Umrigar 1996"),
    ("H2O", 1): Reference(-76.4389, "estimate", "the customary value"),
    ("H10", 1): Reference(-5.66537, "estimate", "Motta et al. 2017"),
}
# By bond length in bohr.
_H2 = {
    0.8: -1.020056666,
    1.0: -1.124539720,
    1.2: -1.164935243,
    1.4: -1.174475714,
    1.6: -1.168583373,
    2.0: -1.138132957,
    2.4: -1.102422606,
    3.0: -1.057326269,
    4.0: -1.016390253,
    5.0: -1.003785659,
    6.0: -1.000835708,
    8.0: -1.000055605,
    10.0: -1.000008756,
}


def known_reference(molecule: Molecule) -> Reference | None:
    """For this charge, multiplicity and geometry, however it is turned and its atoms are ordered."""
    if molecule.pseudopotentials:
        return None
    if molecule.cell:
        return None
    if len(molecule.symbols) == 1 and molecule.n_electrons == 1:
        return Reference(-(molecule.atomic_numbers[0] ** 2) / 2, "exact", "analytic")
    known = [(*PRESETS[name], multiplicity, found) for (name, multiplicity), found in _PRESETS.items()]
    known += [(f"H 0 0 0; H 0 0 {r}", 0, 1, Reference(e, "exact", "Pachucki 2010")) for r, e in _H2.items()]
    for atoms, charge, multiplicity, reference in known:
        geometry = parse_atoms(atoms)
        state = (sorted(geometry.symbols), charge, multiplicity)
        if state == (sorted(molecule.symbols), molecule.charge, molecule.multiplicity):
            ours, theirs = (_distances(each.symbols, each.coordinates) for each in (molecule, geometry))
            if all(abs(a - b) <= _SAME_DISTANCE for a, b in zip(ours, theirs, strict=True)):
                return reference
    return None


def _distances(symbols: tuple[str, ...], coordinates: tuple[Position, ...]) -> list[float]:
    pairs = combinations(zip(symbols, coordinates, strict=True), 2)
    by_elements = sorted((sorted((a, b)), math.dist(here, there)) for (a, here), (b, there) in pairs)
    return [distance for _, distance in by_elements]
