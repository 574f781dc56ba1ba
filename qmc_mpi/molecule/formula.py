"""A molecule's formula, as chemists write it."""

from collections import Counter
from collections.abc import Iterable

from qmc_mpi.molecule.elements import ATOMIC_NUMBERS

# IUPAC's order of the elements that follow the metals. Noble gases go before all.
_LATE = ("B", "Si", "C", "Sb", "As", "P", "N", "H", "Te", "Se", "S", "Xe", "Kr", "I", "Br", "Cl", "O", "F")
_CUSTOMARY = {"HO": "OH", "CHN": "HCN", "NH3O": "NH2OH", "HClO": "HOCl", "NHO": "HNO"}


def formula_of(symbols: Iterable[str]) -> str:
    counts = Counter(symbols)
    if "C" in counts and "H" in counts:
        text = hill_formula(counts.elements())
    elif counts.keys() & {"N", "P"} and counts["O"] >= 2 and "H" in counts:
        # An acid, such as HNO3.
        text = _written(counts, sorted(counts, key=lambda symbol: (symbol != "H", _place(symbol))))
    elif counts["O"] == counts["H"] == 1 and len(counts) == 3 and len(counts.keys() & {*_LATE}) == 2:
        text = _written(counts, [*counts.keys() - {"O", "H"}, "O", "H"])
    else:
        text = _written(counts, sorted(counts, key=_place))
    return _CUSTOMARY.get(text, text)


def hill_formula(symbols: Iterable[str]) -> str:
    counts = Counter(symbols)
    leading = ("C", "H") if "C" in counts else ()
    return _written(counts, sorted(counts, key=lambda symbol: (symbol not in leading, symbol)))


def formula_in_order(symbols: Iterable[str]) -> str:
    """With the elements in the order in which they first come."""
    counts = Counter(symbols)
    return _written(counts, counts)


def _place(symbol: str) -> tuple[int, int]:
    return _LATE.index(symbol) if symbol in _LATE else -1, -ATOMIC_NUMBERS[symbol]


def _written(counts: Counter[str], order: Iterable[str]) -> str:
    return "".join(symbol + (str(counts[symbol]) if counts[symbol] > 1 else "") for symbol in order)
