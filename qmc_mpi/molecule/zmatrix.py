"""Atoms given by bond lengths, angles and dihedrals. ASE places them."""

from collections.abc import Mapping, Sequence

import numpy as np

from qmc_mpi.errors import InputError
from qmc_mpi.molecule.atom_lines import Atom, coordinate, element, is_dummy, read_atom

_FORMS = ("'O'", "'H 1 0.96'", "'H 1 0.96 2 104.5'", "'H 1 0.96 2 104.5 3 120'")


def read_zmatrix(
    rows: Sequence[list[str]], place: str, variables: Mapping[str, str] | None = None
) -> list[Atom]:
    """Angles are in degrees, and `variables` in lower case. Dummy atoms fix angles, and are then left out."""
    from ase.io.zmatrix import parse_zmatrix

    numbers: dict[str, int] = {}
    lines = []
    for count, row in enumerate(rows):
        try:
            lines.append(_in_numbers(row, count, numbers, variables or {}))
        except InputError as error:
            raise InputError(f"{place}, atom {count + 1}: {error}") from None
        if not row[0].isdecimal():
            numbers.setdefault(row[0].lower(), count + 1)
    with np.errstate(all="ignore"):
        positions = parse_zmatrix(lines).positions
    for count in np.flatnonzero(~np.isfinite(positions).all(1)).tolist():
        raise InputError(
            f"{place}, atom {count + 1}: the atoms that it refers to lie on a line, which leaves its "
            "dihedral open. Refer to a dummy atom X beside them."
        )
    atoms = [
        read_atom([row[0], *map(str, position)], f"{place}, atom {count}")
        for count, (row, position) in enumerate(zip(rows, positions.tolist(), strict=True), 1)
        if not is_dummy(row[0])
    ]
    if not atoms:
        raise InputError(f"{place} has only dummy atoms. Add the molecule's own.")
    return atoms


def _in_numbers(
    row: list[str], earlier: int, numbers: Mapping[str, int], variables: Mapping[str, str]
) -> str:
    # Gaussian ends a row with 0 if its last angle is a dihedral.
    label, *fields = row[:7] if row[7:] == ["0"] else row
    if len(fields) != 2 * min(earlier, 3):
        raise InputError(
            f"expected a symbol and three coordinates, or a Z-matrix's row like {_FORMS[min(earlier, 3)]}, "
            f"not {' '.join(row)[:60]!r}."
        )
    numbered = {str(number): number for number in range(1, earlier + 1)}
    atoms = [numbered.get(name) or numbers.get(name.lower()) for name in fields[::2]]
    if None in atoms or len(set(atoms)) < len(atoms):
        raise InputError(f"{' '.join(row)[:60]!r} must refer to different, earlier atoms, counted from 1.")
    values = [_value(text, variables) for text in fields[1::2]]
    if values and values[0] <= 0:
        raise InputError(f"the bond length is {values[0]:g}. Give a positive one.")
    pairs = (f"{atom} {value!r}" for atom, value in zip(atoms, values, strict=True))
    return " ".join(["X" if is_dummy(label) else element(label), *pairs])


def _value(text: str, variables: Mapping[str, str]) -> float:
    if (name := text.lstrip("+-").lower()) in variables:
        return coordinate(variables[name]) * (-1 if text.startswith("-") else 1)
    return coordinate(text)
