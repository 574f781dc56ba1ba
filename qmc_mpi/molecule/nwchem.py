"""Pseudopotentials and basis sets in NWChem's format.

PySCF's own reader hands a field that is no number to eval(), and can take one element's table for another's.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from qmc_mpi.errors import InputError
from qmc_mpi.molecule.atom_lines import number
from qmc_mpi.molecule.pseudopotential import ANGULAR, HIGHEST_POWER, LOCAL, Pseudopotential, Term

_LETTERS = "spdfghik"
_CHANNELS = {"ul": LOCAL, "l2": ANGULAR} | {letter: ell for ell, letter in enumerate(_LETTERS[:6])}


class _Block(NamedTuple):
    place: str
    section: str  # 'ecp', 'basis' or 'so'; empty in a file that has no such headers
    symbol: str
    words: list[str]  # after the symbol, in lower case
    rows: list[tuple[str, list[float]]]  # each with its place


def parse_pseudopotential(text: str, symbol: str, source: str) -> Pseudopotential | None:
    """None if the text has none for this element. Spin-orbit terms, and terms that are zero, are left out."""
    core, terms, seen, fit_of = None, [], set(), ""
    for block in _of_kind("ecp", text, symbol, source):
        if (name := block.words[0]) in seen:
            raise InputError(f"{block.place}: {symbol} has a second '{name}'. Keep one table an element.")
        seen.add(name)
        if (
            name == "nelec"
            and re.fullmatch(r"\d{1,3}", "".join(block.words[1:]), re.ASCII)
            and not block.rows
        ):
            core = int(block.words[1])
        elif name == "fit" and not block.rows:
            fit_of = "".join(block.words[1:])
        elif name in _CHANNELS and block.rows:
            terms += [_term(_CHANNELS[name], *row) for row in block.rows]
        else:
            raise InputError(
                f"{block.place}: expected '{symbol} nelec COUNT', or a channel (ul, s, p, ...) and its terms."
            )
    if not seen:
        return None
    terms = [term for term in terms if term.coefficient]
    if core is None or not terms:
        lacking = f"line '{symbol} nelec COUNT'" if core is None else f"terms for {symbol}"
        raise InputError(f"{source} has no {lacking}. Give the whole table.")
    return Pseudopotential(symbol, source, core, tuple(sorted(terms)), fit_of)


def format_pseudopotential(table: Pseudopotential) -> str:
    """One line, which `parse_pseudopotential` reads back to the last bit."""
    lines = [
        f"{table.symbol} nelec {table.core}",
        *[f"{table.symbol} fit {table.fit_of}"] * bool(table.fit_of),
    ]
    for name, channel in _CHANNELS.items():
        rows = [" ".join(map(repr, term[1:])) for term in table.terms if term.channel == channel]
        lines += [f"{table.symbol} {name}", *rows] if rows else []
    return "; ".join(lines)


def without_fitted_terms(formatted: str) -> str:
    """Such a line, less what two fits of one file may differ in."""
    return re.sub(r"( fit \w+);.*", r"\1", formatted)


def without_zero_terms(formatted: str) -> str:
    """A line from `format_pseudopotential` as it is written now. A stored run's may have such terms."""
    table = parse_pseudopotential(formatted, formatted.partition(" ")[0], "molecule.ecp_tables")
    return format_pseudopotential(table) if table else formatted


def parse_basis(text: str, symbol: str, source: str) -> list[Any]:
    """The element's shells as PySCF takes them: [l, [exponent, coefficient, ...], ...]. Empty if none."""
    shells: list[Any] = []
    for block in _of_kind("basis", text, symbol, source):
        name, rows = block.words[0], [row for _, row in block.rows]
        widths = {len(row) for row in rows}
        is_table = len(widths) == 1 and min(widths) > 1 and all(row[0] > 0 for row in rows)
        if is_table and name in ("sp", "l") and widths == {3}:
            shells += [[ell, *([row[0], row[1 + ell]] for row in rows)] for ell in (0, 1)]
        elif is_table and name in list(_LETTERS):
            shells.append([_LETTERS.index(name), *rows])
        else:
            raise InputError(
                f"{block.place}: expected a shell (S, P, SP, ...), and under it equal rows of a positive "
                "exponent and its coefficients."
            )
    return sorted(shells, key=lambda shell: shell[0])


def _term(channel: int, place: str, row: list[float]) -> Term:
    if len(row) not in (3, 4) or row[0] not in range(HIGHEST_POWER + 1) or row[1] <= 0:
        raise InputError(
            f"{place}: expected a power from 0 to {HIGHEST_POWER}, a positive exponent and a coefficient."
        )
    return Term(channel, int(row[0]), row[1], row[2])


def _of_kind(kind: str, text: str, symbol: str, source: str) -> Iterator[_Block]:
    """Without headers, an element's blocks are a basis's up to its 'nelec' or 'ul'."""
    is_in_table = False
    for block in _blocks(text, symbol, source):
        is_in_table |= block.words[0] in ("nelec", "ul")
        if (block.section or ("ecp" if is_in_table else "basis")) == kind:
            yield block


def _blocks(text: str, symbol: str, source: str) -> list[_Block]:
    """This element's. The rows of the others are not read, so a slip there does no harm."""
    blocks: list[_Block] = []
    section, is_open = "", False
    for index, line in enumerate(text.split("\n"), 1):
        place = f"{source}, line {index}"
        for words in filter(None, (part.lower().split() for part in line.partition("#")[0].split(";"))):
            if is_open and blocks[-1].symbol != symbol and not words[0][0].isalpha():
                continue
            values = [x for x in map(number, words) if x is not None and abs(x) < 1e30]
            if words[0] in ("ecp", "basis", "so", "end"):
                section, is_open = words[0].removeprefix("end"), False
            elif len(values) == len(words) and is_open:
                blocks[-1].rows.append((place, values))
            elif re.fullmatch("[a-z]{1,2}|uu[a-z]", words[0]) and len(words) > 1:
                blocks.append(_Block(place, section, words[0].capitalize(), words[1:], []))
                is_open = True
            else:
                raise InputError(
                    f"{place}: {' '.join(words)[:40]!r} is not NWChem's format. Expected a line such as "
                    "'C nelec 2' or 'C S', or numbers under one."
                )
    return [block for block in blocks if block.symbol == symbol]
