"""The charge, multiplicity and unit that a file states in keys, such as charge=-1."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence

from qmc_mpi.errors import InputError
from qmc_mpi.molecule.atom_lines import number
from qmc_mpi.molecule.geometry import Stated

_KEYS = {
    "charge": r"(?:(?:total|tot|net|molecular)[ _]?)?charge|chrg",
    "multiplicity": r"(?:spin[ _-]?)?(?:multiplicity|mult)|multi|2s ?\+ ?1",
    "total_spin": r"total_spin",
    "unpaired": r"(?:n_?|num_)?unpaired(?:[ _]electrons)?|(?<=--)uhf|uhf(?! \d)",
    "spin": r"spin",
}
# The value must end its word, so that 'UHF 6-31G' states nothing.
_KEYED = re.compile(
    r"(?<![\w/])(?<!nuclear )(?<!partial )(?<!mulliken )(?<!charge and )(?:"
    + "|".join(f"(?P<{key}>{pattern})" for key, pattern in _KEYS.items())
    + r""")["']?(?: ?[=:] ?| (?:is |of )?)["']?(?P<value>[-+]?\d+(?:[./]\d+)?[-+]?)(?![\w*+/-]|\.\d)"""
)
ANGSTROM, ATOMIC_UNITS = r"[aå]ngstr(?:o|oe|ö)ms?|angs?|å", r"a\.u\.?|au|atomic units"
_UNIT_KEY = re.compile(r"""(?<!\w)(?:length_)?units?["']? ?[=:] ?["']?([\w.]+)(?![\w./])["']?(?! [{u])""")
# A quoted text, or else an apostrophe or a bracket within a word, which ASE would take to open one.
_STRAY_OPENING = re.compile(r"""("(?:[^"\\]|\\.)*"|(?<![^\s=])'[^']*')|(?<=[^\s=\[{,\\])(['\[{])""")


def entries(comment: str, place: str) -> dict[str, str]:
    """Extended XYZ's KEY=VALUE pairs, with the keys in lower case."""
    if not re.search(r"(?:properties|lattice|pbc)\W* ?=", comment, re.IGNORECASE):
        return {}
    from ase.io.extxyz import key_val_str_to_dict

    try:
        pairs = key_val_str_to_dict(_STRAY_OPENING.sub(lambda x: x[1] or f"\\{x[2]}", comment))
    except (ValueError, IndexError, RecursionError) as error:
        raise InputError(f"{place}: ASE cannot read these keys ({error!s:.100}). Correct them.") from None
    return {key.lower(): str(value) for key, value in pairs.items()}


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
    """`key` is one of charge, multiplicity, total_spin, unpaired and spin."""
    signed = value[-1] + value[:-1] if value.endswith(("+", "-")) else value
    top, slash, bottom = signed.partition("/")
    found = number(top)
    if found is not None and slash:
        found = found / 2 if bottom == "2" else None
    if key == "total_spin":
        # MACE's name for 2S+1.
        key = "multiplicity" if found and found % 1 == 0 else "spin"
    if key == "spin" and found is not None and (found == 0 or found % 1 == 0.5):
        key, found = "unpaired", 2 * found
    whole = int(found) if found is not None and abs(found) < 1e6 and found % 1 == 0 else None
    if key == "unpaired":
        return Stated("multiplicity", None if whole is None else whole + 1, place, value)
    return Stated(key, whole, place, value)


def from_pair(pair: Sequence[str], place: str, text: str) -> list[Stated]:
    """The charge and the multiplicity, as in '0 2'."""
    keys = zip(("charge", "multiplicity"), pair, strict=True)
    return [from_key(key, value, place)._replace(text=text.strip()) for key, value in keys]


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
    if re.fullmatch(rf"bohrs?|{ATOMIC_UNITS}", word):
        return "bohr"
    return "angstrom" if re.fullmatch(rf"{ANGSTROM}|a", word) else None


def kinds(found: Iterable[Stated]) -> set[str]:
    return {"multiplicity" if stated.what == "spin" else stated.what for stated in found}


def keyed(text: str, place: str) -> Iterator[Stated]:
    for match in _KEYED.finditer(text):
        key = next(key for key in _KEYS if match[key])
        yield from_key(key, match["value"], place)._replace(text=match[0])
    for match in _UNIT_KEY.finditer(text):
        is_an_energys = "energ" in text and re.fullmatch(ATOMIC_UNITS, match[1])
        if ((unit := unit_named(match[1].rstrip("."))) or match[1] in ("nm", "pm")) and not is_an_energys:
            yield Stated("unit", unit, place, match[0])
