"""Element symbols and covalent radii."""

from ase.data import chemical_symbols, covalent_radii

from qmc_mpi.errors import InputError

SYMBOLS = tuple(chemical_symbols[1 : chemical_symbols.index("Rn") + 1])
ATOMIC_NUMBERS = {symbol: index + 1 for index, symbol in enumerate(SYMBOLS)}

# Angstrom, in place of ASE's, by which H2 and F2 are hardly bonded. A bond scan's points depend on them.
_OWN_RADII = {"H": 0.37, "He": 0.32, "F": 0.62, "Na": 1.6, "K": 2.0, "Ca": 1.7}

# Times the sum of the covalent radii.
LONGEST_BOND = 1.25


def element_symbol(text: str) -> str:
    """The symbol that `text` names, in any letter case or as an atomic number."""
    if text.isascii() and text.isdigit() and len(text) <= 3 and 1 <= int(text) <= len(SYMBOLS):
        return SYMBOLS[int(text) - 1]
    if text.capitalize() in ATOMIC_NUMBERS:
        return text.capitalize()
    raise InputError(f"unknown element {text[:20]!r}. Use a symbol from H to Rn, such as 'Li'.")


def covalent_radius(symbol: str) -> float:
    """Angstrom."""
    return _OWN_RADII.get(symbol, float(covalent_radii[ATOMIC_NUMBERS[symbol]]))


def is_main_group(symbol: str) -> bool:
    blocks = (("Sc", "Zn"), ("Y", "Cd"), ("La", "Hg"))
    return not any(ATOMIC_NUMBERS[a] <= ATOMIC_NUMBERS[symbol] <= ATOMIC_NUMBERS[b] for a, b in blocks)
