"""Starts the anchored network at Hartree-Fock, by a least-squares fit of its orbitals on a grid."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import block_diag, polar, qr
from scipy.spatial.distance import cdist

from qmc_mpi import jets
from qmc_mpi.ansatz.anchored import AMPLITUDE_UNIT, basis_of
from qmc_mpi.ansatz.atomic_basis import Element, atoms_by_element, neighbourhoods
from qmc_mpi.ansatz.cusp import cusp_shares, log_cusp_factors
from qmc_mpi.ansatz.jastrow import cusp_slopes
from qmc_mpi.ansatz.wavefunction import spin_channels
from qmc_mpi.errors import InputError
from qmc_mpi.molecule.gaussians import GaussianOrbitals
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.molecule.spin_projection import StartingState

_SHELLS, _DIRECTIONS = 48, 48  # of each atom's grid
_GRID, _WIDE_GRID = 20, 60  # bohr: its radius, and that for diffuse functions
_POINTS_AT_A_TIME, _MOST_SOURCES = 64, 15_000
_ATOMS_AT_A_TIME = 4
_RIDGE = 1e-4
# Of an orbital's norm. Gaussians miss about 0.02 of a true orbital, so some of the misfit is a gain.
_WORST_MISFIT = 0.3
# Bohr. A longer reach would hold a core's two electrons too far apart.
JASTROW_REACH = 0.4
# Of the random coefficients, which tell the copies of a determinant apart.
NOISE = 0.01
# The Jastrow factor will do half the work of the weak excitations, but none of a near degeneracy's.
_WEAK_SHARE, _STRONG_AMPLITUDE = 0.5, 0.2


class _Functions(NamedTuple):
    """Those of the network."""

    atoms: dict[Element, list[int]]
    is_ranged: bool = False


class _Fit(NamedTuple):
    orbitals: np.ndarray  # (function, orbital)
    envelopes: np.ndarray  # likewise, on the basis's first part
    slopes: np.ndarray  # (function, axis, orbital), on that too


def anchored_parameters(
    parameters: dict[str, np.ndarray],
    molecule: Molecule,
    start: StartingState,
    reach: float = JASTROW_REACH,
    *,
    is_ranged: bool = False,
    is_diffuse: bool = False,
) -> dict[str, np.ndarray]:
    """`parameters` are the network's random first ones, and `reach` is the Jastrow factor's."""
    every = np.arange(molecule.n_electrons)[None] if start.picks is None else start.picks
    localizes, found = is_ranged and start.picks is None, {}
    functions = _Functions(atoms_by_element(molecule, diffuse=is_diffuse), is_ranged)
    fitted = _fitted(molecule, functions, start.orbitals, None, every[0], reach, localizes=localizes)
    shared, spins = parameters.get("orbitals_shared/weight"), spin_channels(molecule)
    by_spin = [parameters[f"orbitals_{x}/weight"] for x in spins] if shared is None else np.hsplit(shared, 2)
    for (spin, rows), own in zip(spins.items(), by_spin, strict=True):
        random = own.reshape(len(fitted.orbitals), -1, molecule.n_electrons)
        order = np.arange(random.shape[1])
        shares = start.for_network(len(order))[rows[0]]
        picked = _Fit(*(x[..., every[order % len(every)]] for x in fitted))
        is_copy = order[:, None] >= start.shares.shape[1]
        found[f"orbitals_{spin}/weight"] = picked.orbitals * shares + NOISE * is_copy * random
        found[f"envelopes_{spin}/weight"] = picked.envelopes
        found[f"slopes_{spin}/weight"] = picked.slopes * shares
    # A mirrored network's layer has the up spins' columns, and then the down spins'.
    for name in () if shared is None else ("orbitals", "envelopes", "slopes"):
        found[f"{name}_shared/weight"] = np.concatenate([found[f"{name}_{x}/weight"] for x in spins], -2)
    return completed(found, parameters, reach)


def parameters_with_doubles(
    parameters: dict[str, np.ndarray],
    molecule: Molecule,
    orbitals: GaussianOrbitals,
    amplitudes: np.ndarray,
    *,
    is_diffuse: bool = False,
) -> dict[str, np.ndarray]:
    """Likewise, from `Excitations`. Empty orbitals that they lack stay random, and start with no weight."""
    n_up, functions = molecule.n_up, _Functions(atoms_by_element(molecule, diffuse=is_diffuse))
    fitted = _fitted(molecule, functions, orbitals, n_up, np.r_[:n_up, : molecule.n_down], JASTROW_REACH)
    virtuals = parameters["virtuals/weight"].copy()
    virtuals[:, : fitted.orbitals.shape[1] - n_up] = fitted.orbitals[:, n_up:]
    kept = _WEAK_SHARE + (1 - _WEAK_SHARE) * np.tanh(amplitudes / _STRONG_AMPLITUDE) ** 2
    lacking = np.subtract(parameters["amplitudes"].shape, amplitudes.shape)
    found = {
        "orbitals_shared/weight": fitted.orbitals[:, :n_up],
        "envelopes_shared/weight": fitted.envelopes[:, :n_up],
        "slopes_shared/weight": fitted.slopes[..., :n_up],
        "virtuals/weight": virtuals,
        "amplitudes": np.pad(kept * amplitudes / AMPLITUDE_UNIT, [(0, count) for count in lacking]),
    }
    return completed(found, parameters, JASTROW_REACH)


def completed(
    found: dict[str, np.ndarray], first: dict[str, np.ndarray], reach: float
) -> dict[str, np.ndarray]:
    found = first | found | {name: np.full(1, reach) for name in ("jastrow/like", "jastrow/unlike")}
    return {name: found[name].reshape(old.shape).astype(old.dtype) for name, old in first.items()}


def _fitted(
    molecule: Molecule,
    own: _Functions,
    gaussians: GaussianOrbitals,
    occupied: int | None,
    filled: np.ndarray,
    reach: float,
    *,
    localizes: bool = False,
) -> _Fit:
    """`filled` (N,) are the electrons' orbitals in the leading determinant."""
    (atoms, is_ranged), nuclei = own, molecule.nuclei(np.float64)
    points, weights = _grid(molecule, _WIDE_GRID if any(x.is_diffuse for x in atoms) else _GRID)

    def values(points: jax.Array) -> jax.Array:
        return gaussians.values(jnp.asarray(nuclei.positions), points)

    def sampled(points: jax.Array) -> list[jax.Array]:
        orbitals, slope = jax.linearize(values, points)
        return [orbitals, jax.vmap(lambda axis: slope(axis + 0 * points))(jnp.eye(3))]

    def functions(points: jax.Array) -> list[jax.Array]:
        cusps = jnp.exp(jets.value_of(log_cusp_factors(points, nuclei, cusp_shares(molecule))))
        return [jets.value_of(x) * cusps for x in basis_of(neighbourhoods(atoms, points, nuclei), is_ranged)]

    def in_parts(function: Callable[[jax.Array], Any]) -> Iterator[tuple[slice, list[np.ndarray]]]:
        """A large molecule's functions at all its points would not fit into memory."""
        size, compiled = min(len(points), _ATOMS_AT_A_TIME * _SHELLS * _DIRECTIONS), jax.jit(function)
        for start in range(0, len(points), size):
            part = slice(start, start + size)
            # The last part is filled up, so that it needs no other program.
            found, roots = compiled(np.resize(points[part], (size, 3))), np.sqrt(weights[part, None])
            yield part, [roots * np.asarray(x)[..., : len(roots), :] for x in found]

    orbitals, slopes = (np.concatenate(x, -2) for x in zip(*(x for _, x in in_parts(sampled)), strict=True))
    if localizes:
        turn = block_diag(*map(_localizing, np.split(orbitals, [molecule.n_up], 1), [weights] * 2))
        orbitals, slopes = orbitals @ turn, slopes @ turn
    restoring = np.exp(_mean_repulsion(points, orbitals[:, filled] ** 2, molecule.n_up, reach))[:, None]
    norms = np.linalg.norm(orbitals * restoring, axis=0) / np.linalg.norm(orbitals, axis=0)
    orbitals, slopes = orbitals * restoring / norms, slopes * restoring
    # A core orbital's slope is steep, and its electrons are displaced less.
    slopes /= ((slopes**2).sum((0, 1)) / 3) ** 0.25
    # Each orbital's envelope lies where it does, but has no node.
    densities = orbitals**2
    if localizes:
        # It is padded out by the orbitals that it overlaps, so that far fragments keep to themselves.
        shared = densities.T @ (densities / densities.sum(1, keepdims=True).clip(np.finfo(float).tiny))
        envelopes = np.sqrt((densities + densities @ (shared / shared.sum(0))) / 2)
    else:
        envelopes = np.sqrt((densities + densities[:, :occupied].mean(1, keepdims=True)) / 2)
    overlap: Any = 0
    projections: Any = 0
    for part, grades in in_parts(functions):
        basis, first = np.hstack(grades), grades[0].shape[1]
        overlap += basis.T @ basis
        projections += basis.T @ np.stack([orbitals[part], envelopes[part], *slopes[:, part]])
    stiffened = overlap + _RIDGE * np.eye(len(overlap))
    fitted = np.linalg.solve(stiffened, projections[0])
    misfits = densities.sum(0) + (fitted * (overlap @ fitted - 2 * projections[0])).sum(0)
    check_misfit(np.sqrt(abs(misfits[:occupied]).max()))
    corrections = np.linalg.solve(stiffened[:first, :first], projections[1:, :first])
    return _Fit(fitted, corrections[0], corrections[1:].swapaxes(0, 1))


def check_misfit(misfit: float) -> None:
    if misfit > _WORST_MISFIT:
        raise InputError(
            f"the anchored network's s, p and d functions miss {misfit:.0%} of a Hartree-Fock orbital, which "
            "may be an f orbital or a very diffuse one. Set ansatz.name=ferminet."
        )


def _localizing(orbitals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The rotation of one spin's orbitals (point, orbital), which come weighted, that makes them compact.

    A column of the density matrix dies away from its point. Pivoted QR picks the most independent ones
    (Damle, Lin and Ying, 2015), and the nearest orthogonal matrix keeps the determinant as it is.
    """
    if not orbitals.size:
        return np.eye(0)
    values = (orbitals / np.sqrt(weights.clip(np.finfo(float).tiny))[:, None]).T
    return polar(values[:, qr(values, mode="r", pivoting=True)[1][: len(values)]])[0]


def _mean_repulsion(points: np.ndarray, charges: np.ndarray, n_up: int, reach: float) -> np.ndarray:
    """(P,): what the Jastrow factor takes from log|ψ|, on average, for an electron at each point.

    It spreads the density, most of all a core's, unless the orbitals give that back. `charges` (P, N) are
    each electron's shares of the points.
    """
    chunks = np.array_split(points, len(points) // _POINTS_AT_A_TIME + 1)
    # In a large molecule, a sample of the points carries the charge.
    stride = len(points) // _MOST_SOURCES + 1
    sources = charges[::stride] * charges.sum(0) / charges[::stride].sum(0)
    fields = np.concatenate([reach**2 / (reach + cdist(some, points[::stride])) @ sources for some in chunks])
    slopes = cusp_slopes(np.arange(charges.shape[1]) < n_up)
    # One function serves all electrons, so that the start's spin stays as it is.
    return (charges * (fields @ slopes)).sum(1) / np.maximum(charges.sum(1), np.finfo(float).tiny)


def _grid(molecule: Molecule, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """Points (P, 3) on shells round every nucleus, and the volumes that they stand for."""
    centres, points, weights = molecule.centred_coordinates, [], []
    for atom, number in enumerate(molecule.atomic_numbers):
        own, volumes = shells_of_points(centres[atom], number, radius)
        nearness = ((own[:, None] - centres) ** 2).sum(-1) ** -3
        points.append(own)
        weights.append(volumes * nearness[:, atom] / nearness.sum(1))
    return np.concatenate(points), np.concatenate(weights)


def shells_of_points(centre: np.ndarray, atomic_number: int, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """Likewise round one nucleus."""
    order = np.arange(_SHELLS * _DIRECTIONS).reshape(_SHELLS, -1)
    # A spiral of the golden angle covers a sphere evenly. It goes on turning from shell to shell.
    heights, angles = (2 * (order % _DIRECTIONS) + 1) / _DIRECTIONS - 1, np.pi * (3 - 5**0.5) * order
    rings = np.sqrt(1 - heights**2)
    directions = np.stack([rings * np.cos(angles), rings * np.sin(angles), heights], -1)
    radii = np.geomspace(0.02 / atomic_number, radius, _SHELLS)
    volumes = np.repeat(4 * np.pi * radii**3 * np.log(radii[1] / radii[0]) / _DIRECTIONS, _DIRECTIONS)
    return (centre + radii[:, None, None] * directions).reshape(-1, 3), volumes
