"""Which Gaussian basis each element gets in Hartree-Fock."""

import re
from collections.abc import Mapping
from typing import Any

from qmc_mpi.molecule.elements import ATOMIC_NUMBERS
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.molecule.pseudopotential import is_qmcpacks

# A name, a file, 'auto', or one of those by element.
Basis = str | Mapping[str, str]

EVEN_TEMPERED = "even-tempered"


def candidates(molecule: Molecule, basis: Basis, symbol: str, *, diffuse: bool) -> list[str]:
    """Names or a file, of which the first that has the element is taken."""
    asked = basis if isinstance(basis, str) else basis.get(symbol, "auto")
    if asked != "auto":
        return [asked]
    double_zeta = "aug-cc-pvdz" if diffuse else "cc-pvdz"
    if (table := molecule.pseudopotential_of(symbol)) is None:
        return [double_zeta]
    if is_qmcpacks(table.source):
        # The file holds no basis. Up to zinc, ccECP's core is the last noble gas's, but neon's at most.
        number = ATOMIC_NUMBERS[symbol]
        is_ccecps = number <= 30 and table.core == max(core for core in (0, 2, 10) if core < number)
        return [f"ccecp-{double_zeta}"] * is_ccecps + [EVEN_TEMPERED]
    name = re.sub(r"[-_ ]", "", table.source)
    if name.startswith("ccecp"):
        own = f"{table.source}-{double_zeta}"
    else:
        # Other families, and files, hold their basis beside the pseudopotential.
        own = "bfd-vdz" if name in ("bfd", "bfdpp") else table.source
    return [own, EVEN_TEMPERED]


def for_correlation(molecule: Molecule, basis: Basis) -> Basis:
    """From Na to Ar, most correlation is the 2s and 2p electrons', for which cc-pVDZ has no functions."""
    found = {x: basis if isinstance(basis, str) else basis.get(x, "auto") for x in molecule.symbols}
    for symbol, name in found.items():
        if name == "auto" and 10 < ATOMIC_NUMBERS[symbol] <= 18 and not molecule.pseudopotential_of(symbol):
            found[symbol] = "cc-pcvdz"
    return found


def even_tempered(symbol: str) -> list[Any]:
    """Uncontracted, so that it suits any pseudopotential. Exponents from 0.02 to 200 per bohr²."""
    highest = sum(ATOMIC_NUMBERS[symbol] > last for last in (0, 4, 56))
    return [[ell, [0.02 * 2.5**k, 1.0]] for ell in range(highest + 1) for k in range(ell, 11 - ell // 2)]


def described(chosen: Mapping[str, str]) -> str:
    names = set(chosen.values())
    return names.pop() if len(names) == 1 else ", ".join(f"{name} on {x}" for x, name in chosen.items())
