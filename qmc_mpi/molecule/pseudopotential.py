"""An element's semi-local pseudopotential or its pseudo-Hamiltonian, as a table."""

from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np

from qmc_mpi.errors import InputError
from qmc_mpi.molecule.elements import ATOMIC_NUMBERS

LOCAL = -1  # the channel that acts on every angular momentum
ANGULAR = -2  # a pseudo-Hamiltonian's function w(r), which multiplies L²
HIGHEST_POWER = 6
_PYSCFS_CHANNELS = range(1, 6)


class Term(NamedTuple):
    """coefficient × r^(power - 2) × exp(-exponent r²), in hartree and bohr."""

    channel: int  # l, LOCAL or ANGULAR
    power: int
    exponent: float
    coefficient: float


Identity = tuple[int, str | tuple[Term, ...]]


@dataclass(frozen=True)
class Pseudopotential:
    symbol: str
    source: str  # PySCF's name, or a file's path
    core: int  # the electrons that it replaces
    terms: tuple[Term, ...]  # without -(Z - core)/r
    # A digest of the file, if the terms are a fit to it. Processors round a fit differently.
    fit_of: str = ""

    def __post_init__(self) -> None:
        # An odd core has a spin of its own, which no multiplicity here could account for.
        if self.core % 2 or not 0 <= self.core < ATOMIC_NUMBERS[self.symbol]:
            raise InputError(
                f"{self.source} gives {self.symbol} a core of {self.core} electrons. Choose a "
                f"pseudopotential with an even number, below {ATOMIC_NUMBERS[self.symbol]}."
            )
        r = np.geomspace(1e-3, 20, 2000)
        masses = 1 + 2 * sum(x.coefficient * r**x.power * np.exp(-x.exponent * r**2) for x in self._angular)
        if np.min(masses) <= 0:
            raise InputError(
                f"the pseudo-Hamiltonian of {self.symbol} in {self.source} has no lowest energy, since "
                f"1 + 2r²w falls to {np.min(masses):.2g}. Take another table."
            )

    @property
    def identity(self) -> Identity:
        """Energies compare only if this does."""
        return self.core, self.fit_of or self.terms

    @property
    def is_pseudo_hamiltonian(self) -> bool:
        return bool(self._angular)

    @property
    def _angular(self) -> list[Term]:
        return [term for term in self.terms if term.channel == ANGULAR]

    @classmethod
    def from_pyscf(cls, symbol: str, source: str, table: Any) -> Self:
        """From [core, [[l, rows by power], ...]]. A row's spin-orbit coefficient is left out."""
        terms = (
            Term(int(channel), power, float(row[0]), float(row[1]))
            for channel, by_power in table[1]
            for power, rows in enumerate(by_power)
            for row in rows
            if row[1]
        )
        return cls(symbol, source, int(table[0]), tuple(sorted(terms)))

    def for_pyscf(self) -> list[Any]:
        """PySCF knows no L², and gets its eigenvalues in as many channels as it takes."""
        terms = [term for term in self.terms if term.channel != ANGULAR]
        for ell, term in product(_PYSCFS_CHANNELS, self._angular):
            terms.append(term._replace(channel=ell, coefficient=ell * (ell + 1) * term.coefficient))
        channels: dict[int, list[list[Any]]] = {}
        for channel, power, *row in terms:
            channels.setdefault(channel, [[] for _ in range(HIGHEST_POWER + 1)])[power].append(row)
        return [self.core, [list(item) for item in channels.items()]]

    @property
    def cusp_charge(self) -> float:
        """The strength of the -1/r that is left for an s electron. It is 0 for ccECP and BFD."""
        return (
            0.0 if self.caution else max(ATOMIC_NUMBERS[self.symbol] - self.core - self._at_nucleus(1), 0.0)
        )

    @property
    def caution(self) -> str | None:
        """Only s electrons matter: the others vanish at the nucleus, which keeps their variance finite."""
        if abs(self._at_nucleus(0)) < 1e-6:
            return None
        return (
            f"The pseudopotential of {self.symbol} in {self.source} grows as 1/r^2 at the nucleus, so the "
            "local energy has infinite variance, and no error bar holds. A new run needs a table without "
            "that term: ccecp or bfd, or else def2-svp, cc-pvdz-pp or stuttgartrsc."
        )

    def _at_nucleus(self, power: int) -> float:
        """The factor of r^(power - 2) that an s electron feels there."""
        return sum(
            term.coefficient for term in self.terms if term.power == power and term.channel in (LOCAL, 0)
        )


def is_qmcpacks(source: str) -> bool:
    return source.lower().endswith(".xml")
