"""Sums and differences of results, with their error bars."""

from collections.abc import Hashable
from dataclasses import dataclass
from numbers import Real
from typing import Any

from qmc_mpi.errors import InputError
from qmc_mpi.reporting.groups import Group
from qmc_mpi.reporting.summary import UNITS
from qmc_mpi.reporting.sums import Estimate, Sum, check_cores_cancel

Factors = dict[Group, float]


class Summable:
    """What can be added to its like, subtracted, and scaled by a number."""

    # So that NumPy's numbers leave a product to this class.
    __array_ufunc__ = None

    def _factors(self) -> Factors:
        raise NotImplementedError

    def __add__(self, other: Any) -> "EnergySum":
        if isinstance(other, Summable):
            return _sum_of([*self._factors().items(), *other._factors().items()])
        # Python's sum() begins at 0.
        return self * 1 if isinstance(other, int) and other == 0 else NotImplemented

    __radd__ = __add__

    def __mul__(self, number: Any) -> "EnergySum":
        if not isinstance(number, Real):
            return NotImplemented
        return _sum_of([(group, factor * float(number)) for group, factor in self._factors().items()])

    __rmul__ = __mul__

    def __truediv__(self, number: Any) -> "EnergySum":
        return self * (1 / number) if isinstance(number, Real) else NotImplemented

    def __neg__(self) -> "EnergySum":
        return self * -1

    def __sub__(self, other: Any) -> "EnergySum":
        return self + -other if isinstance(other, Summable) else NotImplemented


@dataclass(frozen=True, repr=False)
class EnergySum(Summable):
    """In hartree. It is of DMC energies if all its terms have one."""

    _sum: Sum

    @property
    def energy(self) -> float:
        return self._checked().energy

    @property
    def energy_error(self) -> float:
        return self._checked().error

    @property
    def method(self) -> str:
        return self._sum.method

    @property
    def hf_energy(self) -> float | None:
        return self._sum.hartree_fock

    @property
    def reference_energy(self) -> float | None:
        return found.energy if (found := self._sum.reference) else None

    @property
    def warnings(self) -> tuple[str, ...]:
        """The sum's own, and those of its terms."""
        return tuple(self._sum.all_warnings)

    def to(self, unit: str) -> tuple[float, float]:
        """The energy and its error, in Ha, eV or kcal/mol."""
        if unit not in UNITS:
            raise InputError(f"there is no unit {unit!r}. Choose {', '.join(UNITS)}.")
        return UNITS[unit] * self.energy, UNITS[unit] * self.energy_error

    def __repr__(self) -> str:
        try:
            values = "{:.6f} +/- {:.6f} Ha, or {:.2f} +/- {:.2f} kcal/mol".format(
                *self.to("Ha"), *self.to("kcal/mol")
            )
        except InputError as error:
            return str(error)
        return "\n".join(
            [f"{self._sum.text} = {values}, by {self.method}", *(f"WARNING: {x}" for x in self.warnings)]
        )

    def _checked(self) -> Estimate:
        # Not sooner, since a sum may balance only with its last term.
        check_cores_cancel(self._sum.text, self._sum.factors)
        return self._sum.best

    def _factors(self) -> Factors:
        return self._sum.factors


def _sum_of(terms: list[tuple[Group, float]]) -> EnergySum:
    groups: dict[Hashable, Group] = {}
    factors: Factors = {}
    for group, factor in terms:
        same = groups.setdefault(
            tuple((run.measurement, (run.dmc or {}).get("energy")) for run in group.runs), group
        )
        factors[same] = factors.get(same, 0) + factor
    parts = (
        f"{'-' if x < 0 else '+'} {f'{abs(x):g} ' * (abs(x) != 1)}{group.name}"
        for group, x in factors.items()
    )
    return EnergySum(Sum(" ".join(parts).removeprefix("+ "), factors))
