"""The multiplicity to assume: that of the measured ground term, where one is known."""

import math
import re
from collections.abc import Sequence
from functools import cache
from itertools import combinations
from typing import NamedTuple

from qmc_mpi.molecule.atomic_terms import atomic_multiplicity, is_measured
from qmc_mpi.molecule.elements import LONGEST_BOND, covalent_radius
from qmc_mpi.molecule.geometry import BOHR_IN_ANGSTROM
from qmc_mpi.molecule.molecule import Position, electron_count

# By multiplicity. A sign is a charge of one.
_DIATOMICS = {
    1: "H2 He2 Li2 Be2 C2 N2 F2 Ne2 Na2 Mg2 P2 Cl2 Ar2 K2 Ca2 Cr2 Cu2 Zn2 As2 Br2 Ag2 I2 Au2 LiH BH HF NaH "
    "AlH HCl KH ScH CuH HBr AgH HI AuH LiF LiCl LiNa NaF NaCl KF KCl BF BCl AlF AlCl ScF CuF CuCl ClF CO CS "
    "SiO SiS PN ScN BeO BeS MgO MgS CaO ZnO HeH+ NeH+ ArH+ BeH+ MgH+ CH+ SiH+ NO+ CF+ OH- SH- CN- OF- ClO-",
    2: "BeH CH OH MgH SiH SH CaH NiH ZnH CN NO BO AlO PO NS CP SiN CF SiF CCl OF ClO SF BeF MgF CaF ScO CuO "
    "TiN NiF H2+ He2+ Li2+ LiH+ N2+ O2+ F2+ CO+ NH+ HF+ HCl+ C2- O2- F2- S2- NH-",
    3: "B2 O2 Al2 Si2 S2 Ti2 V2 Ge2 Se2 Sn2 Te2 NH PH AsH SbH CoH NF NCl NBr NI PF PCl PBr AsF SO SeO TeO "
    "SeS BN AlN BP SiC TiO NiO TiS NiS VN CoF OH+ SH+ OF+ SF+ ClO+ CH- SiH- NO- PO- NS- CF-",
    4: "BC AlC BSi TiH FeH VO CoO VS CrN TiF C2+ Si2+ B2- Al2-",
    5: "Sc2 VH CrO FeO CrS FeS",
    6: "CrH MnO MnS CrF FeF CrCl FeCl FeO+",
    7: "MnH MnF MnCl",
}
# One atom, which is written first, with the others bonded to it alone. Each has its multiplicity and the
# range of its angles, in degrees: bending can bring another term below.
_CENTRED = {
    (1, 85, 105): "SiH2 PH2+",
    (1, 85, 125): "OH2 SH2 NH2- CF2 CCl2 NHO O3 SO2 OF2 OHF NH3 PH3 NF3 OH3+ CH3- CH3+ BH3 BF3 CH4 "
    "SiH4 CF4 NH4+ BH4-",
    (1, 160, 180): "BeH2 CO2 CS2 COS CHN NCH NNO C3 N3- NO2+",
    (2, 95, 140): "NH2 BH2 OH2+ NO2 CH3 NH3+",
    (3, 115, 180): "CH2",
    (3, 125, 180): "NH2+",
    (3, 160, 180): "CN2 NCN CCO",
}

Species = tuple[tuple[str, ...], int]  # the symbols and the charge


class GroundTerm(NamedTuple):
    multiplicity: int
    rule: str  # for the user
    is_known: bool  # False if a higher multiplicity may lie lower at this geometry


def ground_term(symbols: tuple[str, ...], coordinates: Sequence[Position], charge: int) -> GroundTerm:
    """`coordinates` are in bohr."""
    electrons = electron_count(symbols, charge)
    if len(symbols) == 1:
        is_known = is_measured(symbols[0], charge)
        rule = "the measured ground term" if is_known else "Hund's rule"
        return GroundTerm(atomic_multiplicity(symbols[0], charge), rule, is_known)
    if len(symbols) == 2 and (found := _diatomics().get((tuple(sorted(symbols)), charge))):
        # It holds along the whole curve, so that a scan follows one state.
        is_known = _are_bonded(symbols, coordinates, 0, 1) or _dissociates_to_ground(symbols, charge, found)
        return GroundTerm(found, "the measured ground term", is_known)
    if 3 <= len(symbols) <= 5 and (found := _centred_multiplicity(symbols, coordinates, charge)):
        return GroundTerm(found, "the measured ground term", True)
    # Two electrons have a nodeless ground state, which is a singlet.
    return GroundTerm(1 + electrons % 2, "the lowest possible", electrons <= 2)


@cache
def _diatomics() -> dict[Species, int]:
    named = ((_species(name), value) for value, names in _DIATOMICS.items() for name in names.split())
    return {(tuple(sorted(symbols)), charge): value for (symbols, charge), value in named}


def _species(name: str) -> Species:
    counts = re.findall(r"([A-Z][a-z]?)(\d?)", name)
    symbols = tuple(symbol for symbol, count in counts for _ in range(int(count or 1)))
    return symbols, name.count("+") - name.count("-")


def _dissociates_to_ground(symbols: tuple[str, ...], charge: int, multiplicity: int) -> bool:
    """Whether the spins of the two ground-state fragments can couple to it. Those of Mg and O cannot."""
    return any(
        abs(a - b) < multiplicity < a + b
        for one, other in (symbols, symbols[::-1])
        for a, b in [(atomic_multiplicity(one, charge), atomic_multiplicity(other, 0))]
    )


def _centred_multiplicity(
    symbols: tuple[str, ...], coordinates: Sequence[Position], charge: int
) -> int | None:
    for centre, symbol in enumerate(symbols):
        others = [atom for atom in range(len(symbols)) if atom != centre]
        pairs = list(combinations(others, 2))
        is_centre = all(_are_bonded(symbols, coordinates, centre, atom) for atom in others)
        if not is_centre or any(_are_bonded(symbols, coordinates, *pair) for pair in pairs):
            continue
        angles = [_angle(coordinates[i], coordinates[centre], coordinates[j]) for i, j in pairs]
        here = (symbol, sorted(symbols), charge)
        for (multiplicity, narrowest, widest), names in _CENTRED.items():
            listed = ((atoms[0], sorted(atoms), its) for atoms, its in map(_species, names.split()))
            if here in listed and narrowest <= min(angles) and max(angles) <= widest:
                return multiplicity
    return None


def _are_bonded(symbols: tuple[str, ...], coordinates: Sequence[Position], i: int, j: int) -> bool:
    radii = covalent_radius(symbols[i]) + covalent_radius(symbols[j])
    return math.dist(coordinates[i], coordinates[j]) * BOHR_IN_ANGSTROM < LONGEST_BOND * radii


def _angle(one: Position, centre: Position, other: Position) -> float:
    a, b, c = math.dist(one, centre), math.dist(other, centre), math.dist(one, other)
    return math.degrees(math.acos(max(-1, min(1, (a * a + b * b - c * c) / (2 * a * b or 1)))))
