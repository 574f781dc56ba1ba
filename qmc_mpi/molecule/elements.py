"""Element symbols, covalent radii, and the ground-state spin of a free atom or ion."""

from qmc_mpi.errors import InputError

_PERIODS = """
H He
Li Be B C N O F Ne
Na Mg Al Si P S Cl Ar
K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge As Se Br Kr
Rb Sr Y Zr Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe
Cs Ba La Ce Pr Nd Pm Sm Eu Gd Tb Dy Ho Er Tm Yb Lu Hf Ta W Re Os Ir Pt Au Hg Tl Pb Bi Po At Rn
"""
SYMBOLS = tuple(_PERIODS.split())
ATOMIC_NUMBERS = {symbol: index + 1 for index, symbol in enumerate(SYMBOLS)}

# Angstrom, for H to Ca. Good enough to tell a bond in bohr from one in angstrom.
_RADII = (0.37, 0.32, 1.28, 0.96, 0.84, 0.76, 0.71, 0.66, 0.62, 0.58)
_MORE_RADII = (1.6, 1.41, 1.21, 1.11, 1.07, 1.05, 1.02, 1.06, 2.0, 1.7)

# (n, l) in the order of filling.
_SUBSHELLS = sorted(
    ((n, ell) for n in range(1, 8) for ell in range(n)), key=lambda shell: (sum(shell), shell)
)
# Neutral atoms that depart from that order: electrons moved from the outer s to the d below it.
_S_TO_D = {"Cr": 1, "Cu": 1, "Nb": 1, "Mo": 1, "Ru": 1, "Rh": 1, "Pd": 2, "Ag": 1, "Pt": 1, "Au": 1}


def element_symbol(text: str) -> str:
    """The symbol that `text` names, in any letter case or as an atomic number."""
    if text.isascii() and text.isdigit() and len(text) <= 3 and 1 <= int(text) <= len(SYMBOLS):
        return SYMBOLS[int(text) - 1]
    if text.capitalize() in ATOMIC_NUMBERS:
        return text.capitalize()
    raise InputError(f"unknown element {text[:20]!r}. Use a symbol from H to Rn, such as 'Li'.")


def covalent_radius(symbol: str) -> float:
    radii = _RADII + _MORE_RADII
    return radii[ATOMIC_NUMBERS[symbol] - 1] if ATOMIC_NUMBERS[symbol] <= len(radii) else 1.3


def hund_multiplicity(symbol: str, charge: int) -> int:
    """2S + 1 by Hund's first rule."""
    remaining = ATOMIC_NUMBERS[symbol] + max(-charge, 0)
    occupation = {}
    for n, ell in _SUBSHELLS:
        occupation[n, ell] = min(remaining, 4 * ell + 2)
        remaining -= occupation[n, ell]
    if symbol in _S_TO_D and charge >= 0:
        outer = max(n for (n, _), count in occupation.items() if count)
        occupation[outer, 0] -= _S_TO_D[symbol]
        occupation[outer - 1, 2] += _S_TO_D[symbol]
    # A cation loses its outermost electrons, which need not be the last ones filled.
    for _ in range(charge):
        occupation[max(shell for shell, count in occupation.items() if count)] -= 1
    return 1 + sum(min(count, 4 * ell + 2 - count) for (_, ell), count in occupation.items())
