"""Tells whether a PDB file or a molfile leaves its hydrogens out, as both formats may."""

import math
from collections.abc import Sequence

from qmc_mpi.errors import InputError
from qmc_mpi.molecule.elements import ATOMIC_NUMBERS, LONGEST_BOND, SYMBOLS, covalent_radius
from qmc_mpi.molecule.geometry import Geometry

# A molfile fills an atom up to this many bonds with hydrogens.
_VALENCES = {
    "B": 3,
    "C": 4,
    "N": 3,
    "O": 2,
    "F": 1,
    "Si": 4,
    "P": 3,
    "S": 2,
    "Cl": 1,
    "Se": 2,
    "Br": 1,
    "I": 1,
}
# Sums of Pauling's bond orders. The methyl radical, NO and a nitro group's oxygen lie just above them, and
# the bare atoms of benzene, diazene and sulfuric acid just below.
_LOWEST_ORDERS = {1: 0.5, 2: 1.62, 3: 1.9, 4: 3.3}
_PAULING_LENGTH = 0.3  # angstrom


def check_by_bonds(geometry: Geometry, bonds: Sequence[float], charges: Sequence[int], place: str) -> None:
    """`bonds` are each atom's summed bond orders and unpaired electrons."""
    for index, (symbol, charge) in enumerate(zip(geometry.symbols, charges, strict=True)):
        # An ion binds like the atom with as many electrons.
        like = SYMBOLS[(ATOMIC_NUMBERS[symbol] - charge - 1) % len(SYMBOLS)]
        # Carbon monoxide is often written without its formal charges.
        is_monoxide = sorted(geometry.symbols) == ["C", "O"] and bonds[index] == 3
        if symbol in _VALENCES and bonds[index] <= _VALENCES.get(like, 0) - 1 and not is_monoxide:
            raise _left_out(geometry, index, place)


def check_by_distances(geometry: Geometry, charges: Sequence[int], place: str) -> None:
    """For a file without bond orders. One that has some hydrogens may still lack those on carbon."""
    elements = set(geometry.symbols)
    for index, symbol in enumerate(geometry.symbols):
        if symbol not in _VALENCES or charges[index] or ("H" in elements and symbol not in ("C", "N", "O")):
            continue
        lowest = _LOWEST_ORDERS[_VALENCES[symbol]]
        if "H" in elements and symbol != "C":
            lowest = 1  # a crystal's water is a lone oxygen
        elif elements == {"O"}:
            lowest = 1.03  # ozone's end atoms have more, and hydrogen peroxide's 1
        elif len(geometry.symbols) == 2 and elements & {"O", "S"}:
            lowest = min(lowest, 2.1)  # CO and SiO have more, and formaldehyde less
        if sum(_bond_order(geometry, index, other) for other in range(len(geometry.symbols))) < lowest:
            raise _left_out(geometry, index, place)


def _bond_order(geometry: Geometry, one: int, other: int) -> float:
    single = covalent_radius(geometry.symbols[one]) + covalent_radius(geometry.symbols[other])
    length = math.dist(geometry.coordinates[one], geometry.coordinates[other])
    if one == other or length > LONGEST_BOND * single:
        return 0
    # A halogen's bond is single, however short.
    is_halogen = _VALENCES.get(geometry.symbols[other]) == 1
    return 1 if is_halogen else max(1, math.exp((single - length) / _PAULING_LENGTH))


def _left_out(geometry: Geometry, index: int, place: str) -> InputError:
    return InputError(
        f"{place}: atom {index + 1} ({geometry.symbols[index]}) has too few bonds, so hydrogens were left "
        "out, as this format allows. Save it with all its hydrogens (in Open Babel, with -h). If these atoms "
        "are the whole molecule, give them as XYZ."
    )
