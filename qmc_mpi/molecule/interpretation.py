"""From a geometry and the user's own word to a molecule, with a note of where each choice came from."""

import math
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

from qmc_mpi.errors import InputError
from qmc_mpi.molecule.elements import ATOMIC_NUMBERS, covalent_radius
from qmc_mpi.molecule.geometry import BOHR_IN_ANGSTROM, WARNING, Geometry, Stated
from qmc_mpi.molecule.ground_terms import GroundTerm, ground_term
from qmc_mpi.molecule.molecule import Molecule

# The tightest bond over the sum of its covalent radii: 0.77 in N2, 1 for a single bond and 1.43 in H2+.
_SHORTEST_BOND, _LONGEST_BOND = 0.7, 1.45


@dataclass
class Interpretation:
    geometry: Geometry
    notes: list[str] = field(default_factory=list)

    def molecule(self, unit: str | None, charge: int | None, multiplicity: int | None) -> Molecule:
        """The arguments are the settings, which override what the input states."""
        geometry = self.geometry
        self.notes += geometry.notes
        if geometry.unread_comment and None in (unit, charge, multiplicity):
            self.notes.append(
                f"{WARNING}The comment {geometry.unread_comment[:80]!r} may not be understood. Check "
                "molecule.charge, molecule.multiplicity and molecule.unit."
            )
        unit = self._settled("unit", self._stated("unit"), unit) or "angstrom"
        stated_charges = self._stated("charge")
        is_charge_assumed = charge is None and not stated_charges
        charge = self._settled("charge", stated_charges, charge) or 0
        if is_charge_assumed:
            self._check_no_doubt("charge", charge)
        # A stated multiplicity belongs to the stated charge, or to no charge if it fits only that.
        is_outdated = (
            all(each.value != charge for each in stated_charges)
            if stated_charges
            else self._is_neutrals(charge)
        )
        coordinates = geometry.in_bohr(unit)
        term = ground_term(geometry.symbols, coordinates, charge)
        stated = [] if is_outdated else self._stated("multiplicity") or self._from_spins(charge, term)
        chosen = self._settled("multiplicity", stated, multiplicity)
        # An open 'spin' may mean more than it is taken for, so Hartree-Fock checks that too.
        is_open = multiplicity is None and any(each.what == "spin" and each.caution for each in stated)
        is_assumed = chosen is None or (is_open and not term.is_known)
        if chosen is None:
            chosen = term.multiplicity
            if not is_outdated:
                self._check_no_doubt("multiplicity", chosen)
            self.notes.append(
                f"Multiplicity {chosen} was assumed ({term.rule}); molecule.multiplicity sets it."
            )
        try:
            molecule = Molecule(
                geometry.symbols,
                coordinates,
                charge,
                chosen,
                input_unit=unit,
                multiplicity_assumed=is_assumed,
            )
        except InputError as error:
            if stated and multiplicity is None and str(error).startswith("multiplicity"):
                raise InputError(f"{stated[0].place} states {stated[0].text[:40]!r}, but {error}") from None
            raise
        self._describe_lengths(unit)
        return molecule

    def _is_neutrals(self, charge: int) -> bool:
        protons = sum(ATOMIC_NUMBERS[symbol] for symbol in self.geometry.symbols)
        return charge % 2 == 1 and any(
            (each.value or 0) % 2 != protons % 2 for each in self._stated("multiplicity")
        )

    def _stated(self, what: str) -> list[Stated]:
        return [each for each in self.geometry.stated if each.what == what and not each.is_doubted]

    def _check_no_doubt(self, what: str, default: int) -> None:
        for each in self.geometry.stated:
            if each.is_doubted and each.what == what and each.value != default:
                raise InputError(
                    f"{each.place}: {each.text[:80]!r} leaves the {what} open. Set molecule.{what}."
                )

    def _settled(self, what: str, stated: list[Stated], setting: Any) -> Any:
        if setting is not None:
            for each in [each for each in stated if each.value != setting][:1]:
                self.notes.append(f"molecule.{what}={setting} overrides {each.place} ({each.text[:60]!r}).")
            return setting
        for each in stated:
            if each.value is None and each.caution:
                raise InputError(f"{each.place}: {each.caution}")
            if each.value is None:
                raise InputError(
                    f"{each.place}: {each.text[:60]!r} is no usable {what}. Set molecule.{what}."
                )
            if each.value != stated[0].value:
                raise InputError(
                    f"{each.place}: {each.text[:60]!r} contradicts {stated[0].text[:60]!r}. "
                    f"Set molecule.{what}."
                )
        for each in stated[:1]:
            self.notes.append(f"Read {what} {each.value} from {each.place} ({each.text[:60]!r}).")
            if each.caution:
                self.notes.append(WARNING + each.caution)
        return stated[0].value if stated else None

    def _from_spins(self, charge: int, term: GroundTerm) -> list[Stated]:
        electrons = sum(ATOMIC_NUMBERS[symbol] for symbol in self.geometry.symbols) - charge
        return [_as_multiplicity(each, electrons, term) for each in self._stated("spin")]

    def _describe_lengths(self, unit: str) -> None:
        atoms = list(zip(map(covalent_radius, self.geometry.symbols), self.geometry.coordinates, strict=True))
        if len(atoms) < 2:
            return
        pairs = [(math.dist(here, there), a + b) for (a, here), (b, there) in combinations(atoms, 2)]
        self.notes.append(
            f"The coordinates are taken to be in {unit}; the closest atoms are {min(pairs)[0]:.4g} apart."
        )
        in_angstrom = min(distance / radii for distance, radii in pairs)
        as_read, otherwise = (in_angstrom, in_angstrom * BOHR_IN_ANGSTROM)[:: 1 if unit == "angstrom" else -1]
        # Hydrogen has no multiple bonds.
        fits = (0.9 if set(self.geometry.symbols) == {"H"} else _SHORTEST_BOND) < otherwise < _LONGEST_BOND
        # A triple bond in bohr, read in angstrom, is 1.4; a stretched single bond may well be 1.3.
        if as_read < _SHORTEST_BOND or (as_read > 1.35 and fits):
            other = "bohr" if unit == "angstrom" else "angstrom"
            remedy = f"If they are in {other}, set molecule.unit={other}." if fits else "Check their unit."
            self.notes.append(
                f"{WARNING}In {unit}, the coordinates make the tightest bond {as_read:.2g} times a usual "
                f"single bond. {remedy}"
            )


def _as_multiplicity(spin: Stated, electrons: int, term: GroundTerm) -> Stated:
    """Programs mean 2S or 2S+1 by a whole 'spin', and one of them fits the electrons. People also mean S."""
    if spin.value is None:
        return spin
    is_unpaired = spin.value % 2 == electrons % 2
    value, as_total = spin.value + is_unpaired, 2 * spin.value + 1
    if electrons % 2 or as_total > electrons + 1:
        return spin._replace(value=value)
    meaning = f"{spin.text[:40]!r} gives multiplicity {value} as {'2S' if is_unpaired else '2S+1'}"
    if term.multiplicity == as_total:
        caution = f"{meaning}, and the ground state's {as_total} as S. Set molecule.multiplicity."
        return spin._replace(value=None, caution=caution)
    return spin._replace(
        value=value, caution=f"{meaning}. If it means S, set molecule.multiplicity={as_total}."
    )
