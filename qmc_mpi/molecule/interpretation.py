"""From a geometry and the user's own word to a molecule, with a note of where each choice came from."""

import math
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

from qmc_mpi.errors import InputError
from qmc_mpi.molecule.elements import ATOMIC_NUMBERS, covalent_radius
from qmc_mpi.molecule.geometry import BOHR_IN_ANGSTROM, WARNING, Geometry, Stated
from qmc_mpi.molecule.molecule import Molecule, default_multiplicity

# The tightest bond over the sum of its covalent radii: 0.77 in N2, 1 for a single bond and 1.43 in H2+.
_SHORTEST_BOND, _LONGEST_BOND = 0.7, 1.45


@dataclass
class Interpretation:
    geometry: Geometry
    notes: list[str] = field(default_factory=list)
    multiplicity_assumed: bool = False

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
        charge = self._settled("charge", stated_charges, charge) or 0
        # A stated multiplicity belongs to the stated charge, or to no charge if it fits only that.
        is_outdated = (
            all(each.value != charge for each in stated_charges)
            if stated_charges
            else self._is_neutrals(charge)
        )
        stated = [] if is_outdated else self._multiplicities(charge, quietly=multiplicity is not None)
        chosen = self._settled("multiplicity", stated, multiplicity)
        if chosen is None:
            chosen, rule = default_multiplicity(geometry.symbols, charge)
            self.notes.append(f"Multiplicity {chosen} was assumed ({rule}); molecule.multiplicity sets it.")
            self.multiplicity_assumed = True
        try:
            molecule = Molecule(geometry.symbols, geometry.in_bohr(unit), charge, chosen, input_unit=unit)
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
        return [each for each in self.geometry.stated if each.what == what]

    def _settled(self, what: str, stated: list[Stated], setting: Any) -> Any:
        if setting is not None:
            for each in [each for each in stated if each.value != setting][:1]:
                self.notes.append(f"molecule.{what}={setting} overrides {each.place} ({each.text[:60]!r}).")
            return setting
        for each in stated:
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
        return stated[0].value if stated else None

    def _multiplicities(self, charge: int, *, quietly: bool) -> list[Stated]:
        """Programs mean 2S or 2S+1 by 'spin', and only one of them fits the electron count."""
        if stated := self._stated("multiplicity"):
            return stated
        electrons = sum(ATOMIC_NUMBERS[symbol] for symbol in self.geometry.symbols) - charge
        for each in self._stated("spin"):
            is_unpaired = each.value is not None and each.value % 2 == electrons % 2
            stated.append(each._replace(value=each.value + 1) if is_unpaired else each)
            if each.value is not None and not quietly and len(stated) == 1:
                self.notes.append(
                    f"{WARNING}{each.text[:40]!r} is taken for {'2S' if is_unpaired else '2S+1'}, which fits "
                    f"{electrons} electrons. If it means S, set molecule.multiplicity."
                )
        return stated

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
