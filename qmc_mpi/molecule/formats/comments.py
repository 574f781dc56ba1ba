"""What a comment line says of the charge, the multiplicity and the unit.

What is clear is stated. What may well be a statement is doubted, so that the user is asked. A fainter hint
leaves a warning.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from qmc_mpi.molecule.atom_lines import with_plain_minus
from qmc_mpi.molecule.elements import ATOMIC_NUMBERS
from qmc_mpi.molecule.formats.ion_names import as_formulas, ions_in
from qmc_mpi.molecule.formats.statements import (
    ANGSTROM,
    ATOMIC_UNITS,
    entries,
    from_pair,
    in_entries,
    keyed,
    kinds,
    unit_named,
)
from qmc_mpi.molecule.geometry import Geometry, Stated, doubted

_PAIR = re.compile(r"(?:[#!] ?|\* ?xyz )?([-+]?\d{1,3})(?: ?[,;] ?| )(1\d|[1-9])[,; ]*(?:[#!].*)?")
_MULTIPLICITIES = (
    "singlet",
    "doublet",
    "triplet",
    "quartet",
    "quintet",
    "sextet",
    "septet",
    "octet",
    "nonet",
)
_WORDS = (
    {word: ("multiplicity", index + 1) for index, word in enumerate(_MULTIPLICITIES)}
    | {
        prefix + ion + ending: ("charge", sign * size)
        for prefix, size in (("", 1), ("mono", 1), ("di", 2), ("tri", 3), ("tetra", 4))
        for ion, sign in (("cation", 1), ("anion", -1))
        for ending in ("", "ic")
    }
    | {"neutral": ("charge", 0)}
)
_WORD = re.compile(rf"(?<![a-z/])({'|'.join(_WORDS)})(?![a-z/])")
_FEW_WORDS = r"(?: [a-z']+){0,3}"
_SHAPE = "(?:geom|struct|minim|coord|equilibrium)"
_GEOMETRY = rf"(?:'s)?(?: [a-z]+)? {_SHAPE}"
# Such as 'the final optimised ' or 'b3lyp/6-31g* '.
_OPENING = r"\W*(?:(?:the|an?|final|initial|experimental|cartesian|xyz|[a-z]+ed|\S+/\S+) )*"
# What stands before and after a word that may be about another state, as in 'water at the cation geometry'.
_OF_ANOTHER_STATE = (
    (r"(?:\b(?:at|from|to|into|near|before|after|vs\.?|versus|than|not|no|without)|->) [^,;]*$", ""),
    # 'The geometry of the cation' is about the cation only if nothing else has been named.
    (rf"^(?!{_OPENING}{_SHAPE}).*{_SHAPE}\w*(?: \w+)? (?:of|for) [^,;]*$", ""),
    ("", r" (?:excitation|formation|gap|affinity)"),
    (rf"(?:\b(?:in|on|with|using){_FEW_WORDS} |\w ?[,;:(@] ?)$", _GEOMETRY),
    (r"[a-z]-$", ""),
    ("", r"-[a-z]| ?-+>"),
)
_LOOSE_PAIR = re.compile(r"(?<![^\s(])([-+]?[0-3]),? ([1-7])(?![^\s),;])")
# A group holds the value that it may mean.
_LIKELY = (
    ("charge", r"(?<![\w/])(?:q|chg) ?[=:] ?([-+]?\d)(?![\w.])"),
    ("charge", r"(?<![^\s(])([-+][1-9])(?![^\s),;])"),
    ("charge", r"(?<![a-z/-])(?:(?:de)?protonated|ioni[sz]ed|charged|ion)(?![a-z]|.pair)"),
    ("charge", r"\b(?:fluoride|chloride|bromide|iodide|hydroxide|hydronium|ammonium)-[a-z]"),
    ("charge", r"\b(?:h|he|li|be|ne|hydrogen|helium|lithium)-like\b"),
    ("charge", r"(?:positive|negative)(?: charge|$)|(?:plus|minus)(?![a-z]| \w)"),
    ("charge", r"[a-z]{3}\d*(?:\+|\([-+]\))(?: |$)|[a-z]{3}-$"),
    ("multiplicity", r"(?<![\w/])m ?= ?([1-9])(?![\w.])|\bhigh.spin\b"),
    ("multiplicity", r"(?<![\w/])(?:2?s|s_?z|m_?s) ?= ?[1-9](?:/2)?(?![\w.])"),
    # A term symbol, such as a1Delta or 3B1.
    ("multiplicity", r"(?<![a-z\d.-])[xab]?\^?([1-7])(?:sigma|delta|pi\b|[σδπ]|[ds]g\b|[ab][12][gu]?\b|a')"),
    ("multiplicity", r"(?<![\w.])\^?([13])(?:o2|ch2|nh)\b"),
)
# In its own letter case, since 1s is an orbital.
_ATOMIC_TERM = re.compile(r"(?<![\w.+/-])([1-9])[SPDFGH](?![A-Za-z])")
_SIGN_OF_A_TERM = re.compile(r"((?:sigma|σ)[_ ]?[gu]?)\^?[-+]")
_ELECTRON_COUNT = re.compile(r"\bn_?elec\w* ?[=:] ?(\d{1,4})\b")
# With these, 'cation' and 'anion' give only the sign.
_SIZE_OF_A_CHARGE = re.compile(r"\b(?:doubly|triply|multiply)\b|\b[2-9][-+](?!\w)|\([ivx]{2,4}\)")
_HINTS = {
    "charge": re.compile(r"(?<![a-z])(?:charge|chr?g|(?:di|tri)?(?:an|cat)ion|q ?=)(?![a-z])|\w\+(?: |$)"),
    "multiplicity": re.compile(
        rf"(?<![a-z])(?:multiplicity|mult|spin|uhf \d(?!\S)|2?[sm] ?=|{'|'.join(_MULTIPLICITIES)})(?![a-z])"
        r"|(?<!\S)[-+]?\d,? [1-9](?!\S)"
    ),
    "unit": re.compile(r"(?<!/)bohr|units? ?[=:] ?a\.?u"),
}
_UNIT = re.compile(rf"(?<![\w/])(bohrs?|{ANGSTROM}|{ATOMIC_UNITS})(?![\w/^*-])")
_AFTER_A_NUMBER = re.compile(r"(?:^|[^\w.])[-+]?[\d.]+(?:e[-+]?\d+)? ?[(\[]?$")
_ABOUT_LENGTHS = re.compile(r"(?:^|(?:coord\w*|geometry|positions?|units?|^in)(?: are)?(?: in)?:? [(\[]?)$")
_OF_ANOTHER_QUANTITY = re.compile(r"(?:\b(?:per|from|e) |\b(?![xyz]\()\w+\()$")
_SUPERSCRIPTS = re.compile("[⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻]+")


def in_comment(comment: str, symbols: Sequence[str], place: str) -> tuple[list[Stated], bool]:
    """Also whether it hints at something else, which could not be read."""
    found: list[Stated] = []
    if "properties" in (given := entries(comment, place)):
        # Other values are data, such as a file's name or the units of the forces.
        found = in_entries(given.items(), place)
        comment = " ".join(given.get(key, "") for key in ("comment", "name", "title"))
    plain = unicodedata.normalize("NFKC", _SUPERSCRIPTS.sub(r"^\g<0>", comment))
    if re.search(r"[$^]", plain):
        plain = re.sub(r"[${}]|_(?=\{?\d)", "", plain)  # LaTeX's marks
    text = _SIGN_OF_A_TERM.sub(r"\1", " ".join(with_plain_minus(plain).lower().split()))
    if pair := _PAIR.fullmatch(text):
        return _adding(found, from_pair(pair.groups(), place, text)), False
    found = _adding(found, list(keyed(text, place)))
    words = as_formulas(text.replace("_", " "), symbols)
    found = _adding(found, [*_states(words, symbols, place), *_units(text, place)])
    terms = _ATOMIC_TERM.findall(plain) if len(symbols) == 1 else []
    doubts = [doubted("multiplicity", int(term), place, text) for term in terms]
    found = _adding(found, [*doubts, *_likely(text, symbols, place)])
    return found, any(hint.search(text) for kind, hint in _HINTS.items() if kind not in kinds(found))


def with_titles(geometry: Geometry, titles: Iterable[str], place: str) -> Geometry:
    """With what free text says, where the format's own fields are silent."""
    found = [each for title in titles for each in in_comment(title, geometry.symbols, place)[0]]
    states = [each for each in found if each.what != "unit"]
    return replace(geometry, stated=tuple(_adding(list(geometry.stated), states)))


def _adding(found: list[Stated], weaker: list[Stated]) -> list[Stated]:
    return found + [each for each in weaker if not kinds([each]) & kinds(found)]


def _states(text: str, symbols: Sequence[str], place: str) -> Iterator[Stated]:
    named: list[tuple[int, int, str, int | None]] = []
    for word in _WORD.finditer(text):
        what, value = _WORDS[word[0]]
        named.append((word.start(), word.end(), what, value))
    ions = list(ions_in(text, symbols))
    # A formula goes before a word of its sign, as in 'SO4 2- anion', and either before a part's charge.
    signs = {1 if ion.charge > 0 else -1 for ion in ions if ion.charge}
    named = [each for each in named if each[2] != "charge" or each[3] not in signs]
    if _SIZE_OF_A_CHARGE.search(text):
        named = [(*each[:3], None) if each[2] == "charge" and each[3] in (1, -1) else each for each in named]
    if signs or any(what == "charge" for _, _, what, _ in named):
        ions = [ion for ion in ions if ion.charge is not None]
    named += [(ion.start, ion.end, "charge", ion.charge) for ion in ions]
    for kind in ("charge", "multiplicity"):
        mentions = [(start, end, value) for start, end, what, value in named if what == kind]
        own = {value: text[start:end] for start, end, value in mentions if _is_own(text, start, end)}
        if len(own) == 1 and None not in own:
            yield from (Stated(kind, value, place, words) for value, words in own.items())
        elif mentions and not (kind == "multiplicity" and "singlet-triplet" in text):
            yield doubted(kind, None, place, text)


def _is_own(text: str, start: int, end: int) -> bool:
    before, after = text[max(0, start - 80) : start], text[end : end + 80]
    return not any(re.search(one, before) and re.match(other, after) for one, other in _OF_ANOTHER_STATE)


def _likely(text: str, symbols: Sequence[str], place: str) -> Iterator[Stated]:
    protons = sum(ATOMIC_NUMBERS[symbol] for symbol in symbols)
    for charge, multiplicity in _LOOSE_PAIR.findall(text):
        if (protons - int(charge) + int(multiplicity)) % 2:
            yield doubted("charge", int(charge), place, text)
            yield doubted("multiplicity", int(multiplicity), place, text)
    for count in _ELECTRON_COUNT.findall(text):
        yield doubted("charge", protons - int(count), place, text)
    if re.search("closed.shell", text):
        yield doubted("multiplicity", 1, place, text)
    for kind, pattern in _LIKELY:
        for match in re.finditer(pattern, text):
            yield doubted(kind, int(match[match.lastindex]) if match.lastindex else None, place, text)


def _units(text: str, place: str) -> list[Stated]:
    """Words that contradict one another state nothing."""
    found = []
    for match in _UNIT.finditer(text):
        before = text[max(0, match.start() - 40) : match.start()]
        # In 'R = 1.4 bohr' the unit is that number's. 'a.u.' is as often an energy's, and 'Au' is gold.
        is_vague = re.fullmatch(ATOMIC_UNITS, match[1]) and not (
            _ABOUT_LENGTHS.search(before) and (before or match[1] != "au") and "energ" not in text
        )
        if not is_vague and not _AFTER_A_NUMBER.search(before) and not _OF_ANOTHER_QUANTITY.search(before):
            found.append(Stated("unit", unit_named(match[1]), place, match[1]))
    return found if len({each.value for each in found}) == 1 else []
