"""The functions from which the anchored network makes its orbitals: exponentials times solid harmonics.

They depend on the elements alone and move with their nuclei, so a trained network serves other geometries.
Stored runs hold only the coefficients, which mean nothing with other exponents.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import block_diag

from qmc_mpi import jets
from qmc_mpi.ansatz.periodic import fading, shortest
from qmc_mpi.jets import Value
from qmc_mpi.jets.functions import spread
from qmc_mpi.molecule import Nuclei
from qmc_mpi.molecule.molecule import Molecule

_SLOWEST_DECAY, _RATIO = 0.5, 1.6  # 1/bohr, and from each exponent to the next
# Added to the overlap's eigenvalues, so that float32 does not lose a function to cancellation.
_OVERLAP_FLOOR = 1e-5
# The five real d harmonics, as quadratic forms (x, y, z) -> (x, y, z), each with the mean square 1/15.
_D_FORMS = np.array(
    [
        [[0, 1, 0], [0, 0, 0], [0, 0, 0]],
        [[0, 0, 0], [0, 0, 1], [0, 0, 0]],
        [[0, 0, 1], [0, 0, 0], [0, 0, 0]],
        np.diag([1, -1, 0]) / 2,
        np.diag([-1, -1, 2]) / math.sqrt(12),
    ]
)

# By angular momentum: the (exponent, function) matrix that makes orthonormal functions.
Mixings = dict[int, np.ndarray]


class Element(NamedTuple):
    atomic_number: int
    charge: float  # less the electrons that a pseudopotential replaces
    has_cusp: bool
    is_in_anion: bool  # whose last electron is bound weakly
    is_diffuse: bool = False  # it has functions for Rydberg orbitals


class Neighbourhood(NamedTuple):
    """The electrons as seen from the m nuclei of one element."""

    element: Element
    vectors: Value  # (N, m, 3)
    depths: Value  # (N, m, 1): distances, rounded off to start from zero with no slope
    fading: Value | None = None  # (N, m, 1). In a cell they are the nearest images, and all must end in time.


def atoms_by_element(molecule: Molecule, *, diffuse: bool = False) -> dict[Element, list[int]]:
    found: dict[Element, list[int]] = {}
    for atom, number in enumerate(molecule.atomic_numbers):
        element = Element(
            number,
            float(molecule.valence_charges[atom]),
            molecule.cusp_charges[atom] > 0,
            molecule.charge < 0,
            diffuse and atom in molecule.diffuse_atoms,
        )
        found.setdefault(element, []).append(atom)
    return found


def neighbourhoods(atoms: dict[Element, list[int]], electrons: Value, nuclei: Nuclei) -> list[Neighbourhood]:
    found = []
    for element, own in atoms.items():
        vectors = jets.electron_nucleus(electrons, jnp.asarray(nuclei.positions)[np.array(own)])
        vectors = shortest(nuclei.cell.primitive, vectors) if nuclei.cell else vectors
        distances = jets.norm(vectors)
        depths = jets.elementwise(partial(_depth, element), distances)
        ending = jets.stored(fading(nuclei.cell, distances)) if nuclei.cell else None
        found.append(Neighbourhood(element, jets.stored(vectors), jets.stored(depths), ending))
    return found


def basis_values(around: list[Neighbourhood]) -> Value:
    """(N, function), by element, then by angular momentum, and then by atom."""
    return _joined([block for seen in around for block in _blocks(seen, _radial_functions(seen.element))])


def coarse_and_fine(around: list[Neighbourhood]) -> list[Value]:
    """Two arrays (N, function) that span the same. The first alone spans every second exponent."""
    coarse, fine = zip(*(_blocks(seen, _two_grades(seen.element)) for seen in around), strict=True)
    return [_joined(coarse), _joined(fine)]


def _joined(blocks: Sequence[Value]) -> Value:
    return jets.stored(jets.concatenate(blocks))


def _blocks(seen: Neighbourhood, groups: list[Mixings]) -> list[Value]:
    """(N, atom × function) for each group.

    An atom's functions are products of a radial factor, and of monomials: 1, then x, y and z, and then
    their nine products.
    """
    element, vectors, depths, ending = seen
    harmonics, dtype = block_diag(1, np.eye(3), _D_FORMS.reshape(5, 9).T), jets.value_of(depths).dtype
    shells = [shell for group in groups for shell in group.items()]
    radial = np.hstack([np.repeat(mixing, 2 * ell + 1, 1) for ell, mixing in shells])
    angular = np.hstack([np.tile(harmonics[:, ell**2 : (ell + 1) ** 2], x.shape[1]) for ell, x in shells])
    decays = jets.stored(jets.exp(depths * -_exponents(element).astype(dtype)))
    decays = decays if ending is None else jets.stored(decays * ending)
    monomials = spread(vectors, angular[1:4]) + angular[0].astype(dtype)
    if angular[4:].any():
        monomials += spread(jets.stored(_outer(vectors, vectors)), angular[4:])
    block = jets.stored(jets.stored(spread(decays, radial)) * jets.stored(monomials))
    ends = np.cumsum([0, *(sum((2 * ell + 1) * x.shape[1] for ell, x in each.items()) for each in groups)])
    return [jets.stored(jets.per_feature(partial(_flat_columns, *span), block)) for span in pairwise(ends)]


def _depth(element: Element, r: Any, xp: Any = jnp) -> Any:
    """With a cusp it is r + (exp(-Zr) - 1)/Z, so that the cusp factor alone has a slope at the nucleus."""
    if element.has_cusp:
        return r + xp.expm1(-element.charge * r) / element.charge
    softening = _softening(element)
    return (r**2 + softening**2) ** 0.5 - softening


def _softening(element: Element) -> float:
    """Bohr. Within it, a pseudo-atom's functions turn into Gaussians.

    It must follow the core's size. Missing that shape hardly raises the energy, but doubles the variance.
    """
    number = element.atomic_number
    if number - element.charge > 2 or number in (3, 4):
        return 1.0
    return 0.35 if number <= 2 else 0.6 if number <= 10 else 0.45


def _ranges(element: Element) -> list[tuple[float, float]]:
    """For each angular momentum, the lowest and the highest exponent."""
    number, z = element.atomic_number, element.charge
    if element.has_cusp:
        ranges = [(0, max(2.5 * z, 3.5)), (0.7, max(1.3 * z, 2.5)), (1.2, 3.5)]
    else:
        tightest = max(5 * z, 9)
        ranges = [(0, tightest), (0.7, tightest if number > 2 else 4), (1.9, 6)]
    if number > 18:
        # Their d orbitals may be occupied, and those of the early transition metals are diffuse.
        ranges[2] = (0.7, z if element.has_cusp else tightest)
    if element.is_diffuse:
        # Hydrogen and helium get d functions too, but only wide ones.
        return [(0, ranges[0][1]), (0, ranges[1][1]), (0.3, ranges[2][1] if number > 2 else 1)]
    if element.is_in_anion:
        ranges[1] = (0.3, ranges[1][1])
    return ranges[: 2 if number <= 2 else 3]


def _exponents(element: Element) -> np.ndarray:
    last = int(math.log(_ranges(element)[0][1] / _SLOWEST_DECAY, _RATIO))
    return _SLOWEST_DECAY * _RATIO ** np.arange(
        -2 if element.is_in_anion or element.is_diffuse else 0, 1 + last
    )


def _primitives(element: Element) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """For each angular momentum: all exponentials on a weighted grid, and the mixing that picks its own."""
    exponents = _exponents(element)
    radii, step = np.geomspace(1e-4, 60, 400), math.log(60 / 1e-4) / 399
    decays = np.exp(-_depth(element, radii, np)[:, None] * exponents)
    for ell, (lowest, highest) in enumerate(_ranges(element)):
        chosen = np.eye(len(exponents))[:, (lowest <= exponents) & (exponents <= highest)]
        weighted = decays * np.sqrt(4 * np.pi / (1, 3, 15)[ell] * step * radii ** (2 * ell + 3))[:, None]
        yield ell, weighted, chosen / np.linalg.norm(weighted @ chosen, axis=0)


def _orthonormal(weighted: np.ndarray, mixing: np.ndarray) -> np.ndarray:
    """Löwdin's choice, which does not depend on the signs that LAPACK gives the eigenvectors."""
    values, vectors = np.linalg.eigh((weighted @ mixing).T @ (weighted @ mixing))
    return mixing @ (vectors / np.sqrt(values + _OVERLAP_FLOOR)) @ vectors.T


@cache
def _radial_functions(element: Element) -> list[Mixings]:
    return [{ell: _orthonormal(weighted, chosen)} for ell, weighted, chosen in _primitives(element)]


@cache
def _two_grades(element: Element) -> list[Mixings]:
    coarse, fine = Mixings(), Mixings()
    for ell, weighted, chosen in _primitives(element):
        coarse[ell], others = _orthonormal(weighted, chosen[:, 1::2]), chosen[:, ::2]
        shared = coarse[ell] @ (weighted @ coarse[ell]).T @ (weighted @ others)
        fine[ell] = _orthonormal(weighted, others - shared)
    return [coarse, fine]


def _outer(left: Value, right: Value) -> Value:
    """(N, m, a) and (N, m, b) -> (N, m, ab)."""
    product = jets.per_feature(lambda x: x[..., None], left) * jets.per_feature(
        lambda x: x[..., None, :], right
    )
    return jets.per_feature(lambda array: array.reshape(*array.shape[:2], -1), product)


def _flat_columns(start: int, end: int, array: jax.Array) -> jax.Array:
    return array[..., start:end].reshape(len(array), -1)
