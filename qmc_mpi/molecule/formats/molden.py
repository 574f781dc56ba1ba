"""The atoms of a Molden file, with the charge and spin of its occupations. PySCF's reader loses the spin."""

import re
from functools import partial
from pathlib import Path

from qmc_mpi.errors import InputError
from qmc_mpi.molecule.atom_lines import number, read_atom
from qmc_mpi.molecule.elements import ATOMIC_NUMBERS
from qmc_mpi.molecule.formats.frames import Frame
from qmc_mpi.molecule.formats.statements import unit_named
from qmc_mpi.molecule.geometry import WARNING, Geometry, Stated, check_atom_count, doubted, periodic

_SECTION = re.compile(r"^[ \t]*\[([^\]\n]+)\]", re.MULTILINE)
_ORBITAL_HEAD = re.compile(r"(?:^[ \t]*[a-z]+[ \t]*=.*\n)+", re.MULTILINE)


def is_molden(text: str) -> bool:
    return bool(re.search(r"^[ \t]*\[(?:molden format|atoms)\]", text, re.IGNORECASE | re.MULTILINE))


def frames(text: str, path: Path) -> list[Frame]:
    return [Frame(1, partial(_read, text, str(path)))]


def _read(text: str, place: str) -> Geometry:
    _, *parts = _SECTION.split(text.lower())
    sections: dict[str, str] = {}
    for name, body in zip(parts[::2], parts[1::2], strict=True):
        sections[name] = sections.get(name, "") + body + "\n"
    if "cell" in sections:
        raise periodic(place)
    head, *lines = sections.get("atoms", "").split("\n")
    if not (unit := unit_named(head.strip(" \t()"))):
        raise InputError(f"{place}: a Molden file needs a section '[Atoms] AU' or '[Atoms] Angs'. Give XYZ.")
    rows = [line.split() for line in lines if line.strip()]
    check_atom_count(len(rows), place)
    atoms, protons = [], 0.0
    for count, row in enumerate(rows, 1):
        atoms.append(read_atom([row[0], *row[3:]], f"{place}, atom {count}"))
        if not (nuclear_charge := number(row[2])):
            raise InputError(f"{place}, atom {count} has no nuclear charge, like a ghost atom. Remove it.")
        protons += nuclear_charge
    has_cores = protons != sum(ATOMIC_NUMBERS[symbol] for symbol, _ in atoms)
    has_cores |= bool({"core", "pseudo"} & sections.keys())
    notes = [f"{WARNING}{place} was made with pseudopotentials, which it does not hold. Check molecule.ecp."]
    stated = [Stated("unit", unit, place, f"[Atoms] {head.strip()}")]
    stated += _from_occupations(sections.get("mo", ""), protons, place)
    return Geometry.of(atoms, stated, notes if has_cores else [])


def _from_occupations(orbitals: str, protons: float, place: str) -> list[Stated]:
    up, down = list[float](), list[float]()
    for head in _ORBITAL_HEAD.findall(orbitals):
        if match := re.search(r"occup\s*=\s*(\S+)", head):
            (down if re.search(r"spin\s*=\s*beta", head) else up).append(number(match[1]) or 0.0)
    if not 0 < (electrons := sum(up) + sum(down)) < 1e6 or protons > 1e6:
        return []
    text, charge = f"occupations that add up to {electrons:g}", round(protons - electrons)
    if abs(charge) > 1 or abs(protons - electrons - charge) > 0.05:
        # The file may list only some orbitals, or leave out cores without saying so.
        return [doubted("charge", None, place, text)]
    stated = [Stated("charge", charge, place, text)]
    if all(abs(x) < 3 and abs(x - round(x)) < 1e-4 for x in up + down):
        unpaired = abs(round(sum(up) - sum(down))) if down else sum(round(x) == 1 for x in up)
        stated.append(Stated("multiplicity", unpaired + 1, place, f"{unpaired} unpaired electrons"))
    return stated
