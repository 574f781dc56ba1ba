"""A cheap estimate of a molecule's exact energy, against which a run's is judged.

Hartree-Fock and MP2 are extrapolated from two bases, and CCSD(T) corrects MP2 in the smaller one.
"""

import re
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from pyscf import cc, gto, lib, mp
from threadpoolctl import threadpool_limits

from qmc_mpi.molecule.elements import ATOMIC_NUMBERS
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.molecule.pyscf_bridge import basis_shells, mole_in, solved

# By the smaller cardinal number X: Neese and Valeev's (2011) α of exp(-α√X) and β of X^-β.
_EXPONENTS = {2: (4.42, 2.46), 3: (5.46, 3.05)}
_ZETAS = {2: "d", 3: "t", 4: "q"}
# From a basis's most diffuse exponent to the one that is added for an anion.
_DIFFUSE_RATIO = 3.5
# Of the correlation energy, and hartree more for a double-zeta basis. They cover the misses of the atoms and
# molecules in docs/validation.md.
_UNCERTAINTIES, _DOUBLE_ZETA_UNCERTAINTY = {"ccsd(t)": 0.03, "mp2": 0.25}, 2e-3
_MEGABYTES = 700  # which a job script's request leaves room for


class Correlated(NamedTuple):
    method: str
    zetas: str  # such as 'DT'
    hf_energy: float  # hartree, in the limit of the basis
    energy: float
    uncertainty: float


def estimate_energy(
    molecule: Molecule, method: str, seconds: float, *, is_restricted: bool
) -> Correlated | None:
    """None if there are no bases for it, if it fails, or if `auto` cannot afford it in so many `seconds`."""
    moles = {zeta: mole for zeta in _ZETAS if (mole := _mole(molecule, zeta)) is not None}
    methods = ("ccsd(t)", "mp2") if method == "auto" else (method,)
    choices = [(name, zeta) for name in methods for zeta in (3, 2) if {zeta, zeta + 1} <= moles.keys()]
    affordable = [(name, x) for name, x in choices if _seconds(name, moles[x], moles[x + 1]) <= seconds]
    if not (chosen := affordable or choices[-1:] * (method != "auto")):
        return None
    return _extrapolated(molecule, *chosen[0], is_restricted)


@lru_cache(maxsize=64)
def _extrapolated(molecule: Molecule, name: str, zeta: int, is_restricted: bool) -> Correlated | None:
    """Kept for a campaign's other runs of this molecule."""
    with lib.with_omp_threads(1), threadpool_limits(1):
        small, large = (solved(_mole(molecule, x), is_restricted=is_restricted) for x in (zeta, zeta + 1))
        if not (small.converged and large.converged):
            return None
        alpha, beta = _EXPONENTS[zeta]
        hf_energy = _limit(small.e_tot, large.e_tot, np.exp(alpha * ((zeta + 1) ** 0.5 - zeta**0.5)))
        correlation = 0.0
        if molecule.n_electrons > 1:
            second_order = [mp.MP2(field).kernel(with_t2=False)[0] for field in (small, large)]
            correlation = _limit(second_order[0], second_order[1], (1 + 1 / zeta) ** beta)
            correlation += _coupled_clusters(small) - second_order[0] if name == "ccsd(t)" else 0
    if not np.isfinite(correlation):
        return None
    uncertainty = _UNCERTAINTIES[name] * abs(correlation) + abs(hf_energy - large.e_tot) / 2
    uncertainty += _DOUBLE_ZETA_UNCERTAINTY * (zeta == 2 and molecule.n_electrons > 1)
    zetas = (_ZETAS[zeta] + _ZETAS[zeta + 1]).upper()
    return Correlated(name, zetas, float(hf_energy), float(hf_energy + correlation), float(uncertainty))


def _limit(small: float, large: float, shrinking: float) -> float:
    """`shrinking` is the factor by which the error falls from the small basis to the large."""
    return large + (large - small) / (shrinking - 1)


def _coupled_clusters(field: Any) -> float:
    clusters = cc.CCSD(field).run(conv_tol=1e-5, conv_tol_normt=1e-3)
    if not clusters.converged:
        return np.nan
    return clusters.e_corr + (clusters.ccsd_t() if field.mol.nelectron > 2 else 0)


def _seconds(method: str, small: Any, large: Any) -> float:
    """Roughly, on one core."""
    pairs, functions = small.nelectron / 2, small.nao
    clusters = (3 if small.spin else 1) * functions**4 * (2e-8 + 3e-9 * pairs**2 + 1e-10 * pairs**3)
    return (2e-8 + 1e-9 * pairs) * large.nao**4 + (clusters if method == "ccsd(t)" else 0)


def _mole(molecule: Molecule, zeta: int) -> Any:
    basis = {}
    for symbol in dict.fromkeys(molecule.symbols):
        name = _basis_name(molecule, symbol, _ZETAS[zeta])
        if not (shells := name and basis_shells(name, symbol)):
            return None
        basis[symbol] = [*shells, *(_diffuse(shells) if _is_diffuse(molecule) else ())]
    mole = mole_in(molecule, gto.format_basis(basis))
    # PySCF counts all of the process's memory, and goes to disk for what does not fit.
    mole.max_memory = lib.current_memory()[0] + _MEGABYTES
    return mole


def _is_diffuse(molecule: Molecule) -> bool:
    """An anion, or an atom with so high a spin that an electron is in the next shell."""
    return molecule.charge < 0 or (molecule.n_electrons > 1 and not molecule.n_down)


def _basis_name(molecule: Molecule, symbol: str, zeta: str) -> str | None:
    if (table := molecule.pseudopotential_of(symbol)) is None:
        return f"cc-p{'c' if ATOMIC_NUMBERS[symbol] > 2 else ''}v{zeta}z"
    family = re.sub(r"[-_ ]", "", table.source)
    if family.startswith("ccecp"):
        return f"{table.source}-cc-pv{zeta}z"
    return f"bfd-v{zeta}z" if family in ("bfd", "bfdpp") else None


def _diffuse(shells: list[Any]) -> list[Any]:
    least: dict[int, float] = {}
    for ell, *primitives in shells:
        least[ell] = min(least.get(ell, np.inf), *(exponent for exponent, *_ in primitives))
    return [[ell, [exponent / _DIFFUSE_RATIO, 1.0]] for ell, exponent in least.items()]
