"""The charge, multiplicity and unit that a comment line states: in keys, in words or as '0 2'."""

import math
import re
from collections.abc import Iterable, Iterator

from qmc_mpi.molecule.atom_lines import number, with_plain_minus
from qmc_mpi.molecule.geometry import Stated

_KEYS = {
    "charge": r"(?:(?:total|tot|net|molecular)[ _]?)?charge|chrg",
    "multiplicity": r"(?:spin[ _-]?)?(?:multiplicity|mult)|multi|2s\+1",
    "unpaired": r"(?:n_?|num_)?unpaired(?:[ _]electrons)?|(?<=--)uhf|uhf(?! \d)",
    "spin": r"spin",
}
# The value must end its word, so that 'UHF 6-31G' states nothing.
_KEYED = re.compile(
    r"(?<![\w/])(?<!nuclear )(?<!partial )(?<!mulliken )(?<!charge and )(?:"
    + "|".join(f"(?P<{key}>{pattern})" for key, pattern in _KEYS.items())
    + r""")["']?(?: ?[=:] ?| (?:is |of )?)["']?(?P<value>[-+]?\d+(?:[./]\d+)?[-+]?)(?![\w*+/-]|\.\d)"""
)
_PAIR = re.compile(r"(?:[#!] ?|\* ?xyz )?([-+]?\d{1,3})(?: ?[,;] ?| )(1\d|[1-9])[,; ]*")
_MULTIPLICITIES = ("singlet", "doublet", "triplet", "quartet", "quintet", "sextet", "septet", "octet")
_WORDS = {word: ("multiplicity", index + 1) for index, word in enumerate(_MULTIPLICITIES)} | {
    word: ("charge", index - 2)
    for index, word in enumerate(("dianion", "anion", "neutral", "cation", "dication"))
}
_WORD = re.compile(rf"(?<![\w/-])({'|'.join(_WORDS)})(?![\w/-])")
_ANGSTROM, _ATOMIC = r"[aå]ngstr(?:o|oe|ö)ms?|angs?|å", r"a\.u\.?|au|atomic units"
_UNIT = re.compile(rf"(?<![\w/])(bohrs?|{_ANGSTROM}|{_ATOMIC})(?![\w/^*-])")
_UNIT_KEY = re.compile(r"""(?<!\w)(?:length_)?units?["']? ?[=:] ?["']?([\w.]+)(?![\w./])["']?(?! [{u])""")
_AFTER_A_NUMBER = re.compile(r"(?:^|[^\w.])[-+]?[\d.]+(?:e[-+]?\d+)? ?[(\[]?$")
_ABOUT_LENGTHS = re.compile(r"(?:^|(?:coord\w*|geometry|positions?|units?|^in)(?: are)?(?: in)?:? [(\[]?)$")
_HINTS = {
    "charge": re.compile(
        r"(?<![a-z])(?:charged?|chr?g|(?:di|tri|tetra)?(?:an|cat)ion(?:ic)?|q ?=)(?![a-z])|\w\+(?: |$)"
    ),
    "multiplicity": re.compile(
        rf"(?<![a-z])(?:multiplicity|mult|spin|uhf \d(?!\S)|2?[sm] ?=|{'|'.join(_MULTIPLICITIES)})(?![a-z])"
        r"|(?<!\S)[-+]?\d,? [1-9](?!\S)"
    ),
    "unit": re.compile(r"(?<!/)bohr|units? ?[=:] ?a\.?u"),
}
# With these, a word may be about another state than this one.
_PROSE = re.compile(r"\b(?:from|at|to|vs|geometry)\b")
_OF_ANOTHER_QUANTITY = re.compile(r"(?:\b(?:per|from|e) |\b(?![xyz]\()\w+\()$")
_ENTRY = re.compile(r"""(?<!\S)([\w.-]{1,100}) ?= ?("(?:[^"\\]|\\.)*"|'[^']*'|\[[^\]=]*\]|\S+)""")


def entries(comment: str) -> dict[str, str]:
    """Extended XYZ's KEY=VALUE pairs, with the keys in lower case."""
    return {key.lower(): value.strip("\"'") for key, value in _ENTRY.findall(" ".join(comment.split()))}


def in_comment(comment: str, place: str) -> tuple[list[Stated], bool]:
    """Also whether it seems to state something else, which could not be read."""
    text = " ".join(with_plain_minus(comment).lower().split())
    if pair := _PAIR.fullmatch(text):
        keys = zip(("charge", "multiplicity"), pair.groups(), strict=True)
        return [from_key(key, value, place)._replace(text=text) for key, value in keys], False
    if "properties" in (given := entries(text)):
        # Other values are data, such as a file's name or the units of the forces.
        found = in_entries(given.items(), place)
        text = " ".join(given.get(key, "") for key in ("comment", "name", "title"))
    else:
        found = list(_keyed(text, place))
        found += (words := _in_words(text, place, besides=_kinds(found)))
        if _kinds(words) - {"unit"} and _PROSE.search(text):
            return found, True
    return found, any(hint.search(text) for kind, hint in _HINTS.items() if kind not in _kinds(found))


def in_entries(given: Iterable[tuple[str, object]], place: str) -> list[Stated]:
    found = []
    for name, value in given:
        for key, pattern in _KEYS.items():
            if re.fullmatch(pattern, str(name).lower()):
                found.append(from_key(key, str(value), place)._replace(text=f"{name}={value}"))
        unit = unit_named(str(value))
        if name in ("unit", "units", "length_unit") and (unit or value in ("nm", "pm")):
            found.append(Stated("unit", unit, place, f"{name}={value}"))
    return found


def from_key(key: str, value: str, place: str) -> Stated:
    """`key` is one of charge, multiplicity, unpaired and spin."""
    signed = value[-1] + value[:-1] if value.endswith(("+", "-")) else value
    top, slash, bottom = signed.partition("/")
    found = number(top)
    if found is not None and slash:
        found = found / 2 if bottom == "2" else None
    if key == "spin" and found is not None and (found == 0 or found % 1 == 0.5):
        key, found = "unpaired", 2 * found
    whole = int(found) if found is not None and abs(found) < 1e6 and found % 1 == 0 else None
    if key == "unpaired":
        return Stated("multiplicity", None if whole is None else whole + 1, place, value)
    return Stated(key, whole, place, value)


def from_atoms(charges: Iterable[float], moments: Iterable[float], place: str) -> list[Stated]:
    """From ASE's initial charges and magnetic moments, which are all zero unless someone has set them."""
    found = []
    for key, name, values in (("charge", "charges", list(charges)), ("unpaired", "magmoms", list(moments))):
        if any(values):
            total = sum(values) if key == "charge" else abs(sum(values))
            rounded = f"{total:.2f}" if math.isfinite(total) else "nan"
            found.append(from_key(key, rounded, place)._replace(text=f"initial_{name} add up to {rounded}"))
    return found


def unit_named(word: str) -> str | None:
    word = word.lower()
    if re.fullmatch(rf"bohrs?|{_ATOMIC}", word):
        return "bohr"
    return "angstrom" if re.fullmatch(rf"{_ANGSTROM}|a", word) else None


def _kinds(found: Iterable[Stated]) -> set[str]:
    return {"multiplicity" if stated.what == "spin" else stated.what for stated in found}


def _keyed(text: str, place: str) -> Iterator[Stated]:
    for match in _KEYED.finditer(text):
        key = next(key for key in _KEYS if match[key])
        yield from_key(key, match["value"], place)._replace(text=match[0])
    for match in _UNIT_KEY.finditer(text):
        is_an_energys = "energ" in text and re.fullmatch(_ATOMIC, match[1])
        if ((unit := unit_named(match[1].rstrip("."))) or match[1] in ("nm", "pm")) and not is_an_energys:
            yield Stated("unit", unit, place, match[0])


def _in_words(text: str, place: str, besides: set[str]) -> list[Stated]:
    """Words that contradict one another, as in 'anion at the neutral geometry', state nothing."""
    found = [
        Stated(_WORDS[word][0], _WORDS[word][1], place, word) for word in dict.fromkeys(_WORD.findall(text))
    ]
    for match in _UNIT.finditer(text):
        before = text[max(0, match.start() - 40) : match.start()]
        # In 'R = 1.4 bohr' the unit is that number's. 'a.u.' is as often an energy's, and 'Au' is gold.
        is_vague = re.fullmatch(_ATOMIC, match[1]) and not (
            _ABOUT_LENGTHS.search(before) and (before or match[1] != "au") and "energ" not in text
        )
        if not is_vague and not _AFTER_A_NUMBER.search(before) and not _OF_ANOTHER_QUANTITY.search(before):
            found.append(Stated("unit", unit_named(match[1]), place, match[1]))
    values = {kind: {stated.value for stated in found if stated.what == kind} for kind in _kinds(found)}
    return [stated for stated in found if stated.what not in besides and len(values[stated.what]) == 1]
