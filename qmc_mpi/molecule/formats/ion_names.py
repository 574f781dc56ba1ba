"""The charge in a formula such as OH-, Fe3+ or [SO4]^2-, or in a common ion's name."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ase.data import atomic_names, atomic_numbers
from ase.formula import Formula

_NAMED = {
    -1: "hydride H, fluoride F, chloride Cl, bromide Br, iodide I, hydroxide OH, cyanide CN, superoxide O2, "
    "amide NH2, azide N3, nitrite NO2, nitrate NO3, formate HCO2, bicarbonate HCO3, acetate CH3CO2, "
    "methoxide CH3O, borohydride BH4, perchlorate ClO4, bifluoride HF2",
    -2: "peroxide O2, carbonate CO3, sulfate SO4, sulphate SO4, sulfite SO3",
    -3: "phosphate PO4",
    1: "hydronium H3O, oxonium H3O, ammonium NH4, nitrosonium NO, nitronium NO2, methylium CH3, zundel H5O2",
}
_WORD = re.compile(r"[a-z\d()\[\]]{1,60}")
# After a formula, and perhaps a radical's dot: 2+, ^2+, ^{2+}, (2+), ' 2+', +2 or ++.
_CHARGE = re.compile(
    r"[.•·]?(?:\^?[({]?| \(| (?=\d|[-+]+$))(?:(?P<before>\d{1,2})(?=[-+](?!\d)))?(?P<signs>\++|-+)"
    r"(?P<after>\d?)[)}]?(?![\w+>=]|\.\d|(?<=-)-)"
)
_OXIDATION_STATES = {"(i)": 1, "(ii)": 2, "(iii)": 3, "(iv)": 4, "(v)": 5, "(vi)": 6, "(vii)": 7}


class Ion(NamedTuple):
    start: int
    end: int
    charge: int | None  # None if the formula has only some of the atoms, or more


def as_formulas(text: str, symbols: Sequence[str]) -> str:
    """With SMILES's [OH-] as [OH]-, and a lone atom's 'iron (II)' as 'fe(ii)'."""
    text = re.sub(r"\[([a-z\d]+)([-+]+\d?)\]", r"[\1]\2", text)
    if len(symbols) > 1:
        return text
    symbol, name = symbols[0].lower(), atomic_names[atomic_numbers[symbols[0]]].lower()
    return re.sub(rf"\b(?:{name}|{symbol})\b(?: (?=\([ivx]+\)))?", symbol, text)


def ions_in(text: str, symbols: Sequence[str]) -> Iterator[Ion]:
    """`text` is in lower case, so the molecule's `symbols` tell CO from Co, and O2 with - from O with 2-."""
    atoms = Counter(symbols)
    # Fe III is Fe2+ to a spectroscopist, and Fe3+ to many chemists.
    if len(symbols) == 1 and (spectrum := re.search(rf"\b{symbols[0].lower()} [ivx]{{2,5}}\b", text)):
        yield Ion(*spectrum.span(), None)
    for word in _WORD.finditer(text):
        start = word.start() + (word[0].startswith("(") and word[0].count("(") > word[0].count(")"))
        readings = [
            Ion(start, match.end(), _charge(match) if found == atoms else None)
            for end in range(word.end(), max(start, word.end() - 3), -1)
            if (match := _CHARGE.match(text, end)) and (found := _atoms_of(text[start:end], atoms))
        ]
        whole = [ion for ion in readings if ion.charge is not None]
        # 'C-1' and 'H2O-2' are labels, and C++ is a language.
        is_label = any(re.search(r"[^^({ ]-\d$|^c\+\+$", text[start : ion.end]) for ion in readings)
        if is_label and whole and text[start : whole[0].end] != "c++":
            yield whole[0]._replace(charge=None)
        elif not is_label:
            yield from (whole or readings)[:1]
        for numeral, charge in _OXIDATION_STATES.items():
            if len(symbols) == 1 and word[0] == symbols[0].lower() + numeral:
                yield Ion(*word.span(), charge)
        for charge, names in _NAMED.items():
            for name, formula in map(str.split, names.split(",")):
                if word[0].strip("()") == name and Formula(formula).count() == atoms:
                    yield Ion(*word.span(), charge)


def _atoms_of(formula: str, atoms: Counter[str]) -> dict[str, int] | None:
    """None unless it is a formula of these elements."""
    spelt = {symbol.lower(): symbol for symbol in sorted(atoms, key=len, reverse=True)} | {"d": "H"}
    either = "|".join(spelt)
    if not re.fullmatch(rf"(?:[(\[]|(?:{either}|[)\]])\d{{0,3}})+", formula):
        return None
    plain = re.sub(either, lambda match: spelt[match[0]], formula).translate(str.maketrans("[]", "()"))
    try:
        return Formula(plain).count()
    except (ValueError, IndexError):
        return None


def _charge(match: re.Match[str]) -> int:
    size = int(match["before"] or match["after"] or len(match["signs"]))
    return size if match["signs"][0] == "+" else -size
