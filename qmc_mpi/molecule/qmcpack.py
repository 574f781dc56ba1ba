"""Pseudopotentials and pseudo-Hamiltonians in QMCPACK's XML form.

Their tables of r·V are fitted with Gaussians, which PySCF can integrate and a run can store in a line.
"""

from collections.abc import Iterator
from hashlib import sha256
from itertools import product
from xml.etree import ElementTree

import numpy as np

from qmc_mpi.errors import InputError
from qmc_mpi.molecule.elements import ATOMIC_NUMBERS
from qmc_mpi.molecule.pseudopotential import ANGULAR, LOCAL, Pseudopotential, Term

_LETTERS = "spdfghijk"
_HIGHEST_CHANNEL = 5
_HARTREES = {"hartree": 1.0, "rydberg": 0.5}
# Hartree × bohr, of r·V: the largest error of a fit, and what a fit aims for.
_TOLERANCE, _AIM = 1e-5, 2e-7
_FITTED_POINTS = 2000
_STEP_BEYOND, _FARTHEST = 0.005, 14  # bohr


def parse_qmcpack(text: str, symbol: str, source: str) -> Pseudopotential | None:
    """None if the file is another element's."""
    try:
        root = ElementTree.fromstring(text.strip())
        header, semilocal = _child(root, "header"), _child(root, "semilocal")
        if header.attrib["symbol"].strip().capitalize() != symbol:
            return None
        valence, local = float(header.attrib["zval"]), semilocal.get("l-local")
        if not (valence.is_integer() and valence > 0):
            raise ValueError(f"zval is {valence:g}, not a number of electrons")
        tables = [(_channel(each), _table(root, each, semilocal)) for each in semilocal.findall("vps")]
        if not tables or sorted(ell for ell, _ in tables) != list(range(len(tables))):
            raise ValueError("its channels must be s, p and so on, each once")
        tables = sorted(tables, key=lambda each: each[0])
        tables += [(ANGULAR, _table(root, each, each)) for each in root.findall("L2")[:1]]
        radii = tables[0][1][0]
        if not all(np.array_equal(own, radii) for _, (own, _) in tables):
            raise ValueError("its channels have different grids")
        parts = _parts({ell: values for ell, (_, values) in tables}, local)
    except (ElementTree.ParseError, KeyError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(
            f"{source} is no table in QMCPACK's form: {cause[:120]}. Give the whole file."
        ) from None
    parts[LOCAL] = parts[LOCAL] + valence
    terms = [term for channel, x in parts.items() for term in _fitted(channel, radii, x, valence, source)]
    if not terms:
        raise InputError(f"{source} holds only the Coulomb potential. Leave it out of molecule.ecp.")
    digest = sha256("".join(text.split()).encode()).hexdigest()[:16]
    return Pseudopotential(
        symbol, source, ATOMIC_NUMBERS[symbol] - int(valence), tuple(sorted(terms)), digest
    )


def _child(parent: ElementTree.Element, name: str) -> ElementTree.Element:
    if (found := parent.find(name)) is None:
        raise KeyError(name)
    return found


def _channel(vps: ElementTree.Element) -> int:
    name = vps.attrib["l"].strip().lower()
    return _LETTERS.index(name) if name in list(_LETTERS) else int(name)


def _table(
    root: ElementTree.Element, holder: ElementTree.Element, described: ElementTree.Element
) -> tuple[np.ndarray, np.ndarray]:
    """Radii in bohr, and r·V in hartree × bohr."""
    function = _child(holder, "radfunc")
    grid = _child(root if function.find("grid") is None else function, "grid")
    values = np.array((_child(function, "data").text or "").lower().replace("d", "e").split(), float)
    kind, form = grid.attrib["type"], described.get("format", "r*V")
    unit, first, last = (
        described.get("units", "hartree").lower(),
        *(float(grid.attrib[x]) for x in ("ri", "rf")),
    )
    if kind not in ("linear", "log") or grid.get("units", "bohr") != "bohr" or not 0 <= first < last < 1e4:
        raise ValueError("its grid must be linear or log, and in bohr")
    if form not in ("r*V", "V") or unit not in _HARTREES:
        raise ValueError("it must hold r*V or V, in hartree or rydberg")
    if len(values) != int(grid.attrib["npts"]) or len(values) < 100 or not np.isfinite(values).all():
        raise ValueError(
            f"a channel has {len(values)} numbers, where it needs npts finite ones, and 100 at least"
        )
    radii = (np.linspace if kind == "linear" else np.geomspace)(first, last, len(values))
    return radii, _HARTREES[unit] * values * (radii if form == "V" else 1)


def _parts(tables: dict[int, np.ndarray], local: str | None) -> dict[int, np.ndarray]:
    """By the channels of `Term`."""
    ells = [ell for ell in tables if ell != ANGULAR]
    # Any two channels lie on a line, so it takes three to tell a pseudo-Hamiltonian.
    if len(ells) > 2 and ANGULAR not in tables:
        slope = (tables[1] - tables[0]) / 2
        if all(abs(tables[0] + ell * (ell + 1) * slope - tables[ell]).max() < _TOLERANCE for ell in ells):
            return {LOCAL: tables[0], ANGULAR: slope}
    if (own := 0 if local is None and len(ells) == 1 else int(local or -1)) not in ells:
        raise ValueError("l-local must name one of its channels")
    parts = {ell: x if ell == ANGULAR else x - tables[own] for ell, x in tables.items()}
    if any(abs(x).max() > _AIM for ell, x in parts.items() if ell > _HIGHEST_CHANNEL):
        raise ValueError("it has non-local channels beyond h")
    return parts | {LOCAL: tables[own]}


def _fitted(channel: int, radii: np.ndarray, values: np.ndarray, valence: float, source: str) -> list[Term]:
    """The fewest terms that meet the aim, or else the best."""
    if abs(values).max() < _AIM:
        return []
    # The 1/r term decides the cusp, so one that cancels the core's must do so exactly.
    at_nucleus = values[0] - radii[0] * (values[1] - values[0]) / (radii[1] - radii[0])
    at_nucleus = next((x for x in (0.0, valence) if abs(at_nucleus - x) < _TOLERANCE), at_nucleus)
    # Beyond its grid a table is zero, and so must the fit be.
    beyond = np.arange(radii[-1] + _STEP_BEYOND, _FARTHEST, _STEP_BEYOND)
    radii, values = np.append(radii, beyond), np.append(values, 0 * beyond)
    best: tuple[float, list[Term]] = (np.inf, [])
    for fit in _fits(channel, radii, values, float(at_nucleus)):
        if (best := min(best, fit))[0] < _AIM:
            break
    if best[0] > _TOLERANCE:
        raise InputError(
            f"{source}: Gaussians miss its r·V by {best[0]:.1g} Ha·bohr, so it is not smooth, or does not "
            f"end as -{valence:g}/r. Take another table, or give its Gaussians in NWChem's format."
        )
    return best[1]


def _fits(
    channel: int, radii: np.ndarray, values: np.ndarray, at_nucleus: float
) -> Iterator[tuple[float, list[Term]]]:
    """Each with its largest error, from ever denser exponents between 0.15 and 300 per bohr²."""
    pole, some = Term(channel, 1, 4.0, at_nucleus), slice(None, None, len(radii) // _FITTED_POINTS + 1)
    rest = values - at_nucleus * np.exp(-pole.exponent * radii**2)
    for count in (12, 16, 20, 28, 40):
        kinds = list(product((2, 3, 4), np.geomspace(0.15, 300, count).round(4).tolist()))
        functions = np.stack([radii ** (power - 1) * np.exp(-x * radii**2) for power, x in kinds], 1)
        norms = np.linalg.norm(functions[some], axis=0).clip(1e-30)
        found = np.linalg.lstsq(functions[some] / norms, rest[some], rcond=1e-9)[0] / norms
        terms = [
            pole,
            *(Term._make((channel, *kind, x)) for kind, x in zip(kinds, found.tolist(), strict=True)),
        ]
        yield abs(functions @ found - rest).max(), [term for term in terms if term.coefficient]
