"""Starts the anchored network in a cell at Hartree-Fock, by a fit of its orbitals' periodic parts."""

from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi import jets
from qmc_mpi.ansatz.anchoring import JASTROW_REACH, NOISE, check_misfit, completed, shells_of_points
from qmc_mpi.ansatz.atomic_basis import atoms_by_element
from qmc_mpi.ansatz.cusp import cusp_shares, log_cusp_factors
from qmc_mpi.ansatz.periodic_anchored import basis_and_features
from qmc_mpi.ansatz.wavefunction import spin_channels
from qmc_mpi.chunks import apply_in_chunks
from qmc_mpi.molecule.bloch_orbitals import BlochOrbitals
from qmc_mpi.molecule.cell import Cell
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.molecule.spin_projection import StartingState

_SPACING = 0.3  # bohr, of the grid between the atoms
_SPHERE = 1.2  # bohr, within which an atom has a grid of its own
_RIDGE, _POINTS_AT_A_TIME = 1e-5, 128


def periodic_parameters(
    parameters: dict[str, np.ndarray], molecule: Molecule, start: StartingState
) -> dict[str, np.ndarray]:
    """`parameters` are the network's random first ones."""
    cell, orbitals, found = molecule.cell, start.orbitals, dict[str, np.ndarray]()
    assert cell is not None and isinstance(orbitals, BlochOrbitals)
    parts, envelopes, slopes = _of_a_gas(cell, orbitals) if cell.rs else _fitted(molecule, cell, orbitals)

    def apart(array: np.ndarray) -> np.ndarray:
        """(..., determinant, orbital), as the network has its real and imaginary parts."""
        return np.concatenate([array.real, array.imag], -2) if cell.has_phases else array.real

    for spin, rows in spin_channels(molecule).items():
        random = parameters[f"orbitals_{spin}/weight"].reshape(len(parts), -1, molecule.n_electrons)
        count = random.shape[1] // (1 + cell.has_phases)
        shares, is_copy = start.for_network(count)[rows[0]], np.arange(random.shape[1])[:, None] % count > 0
        found[f"orbitals_{spin}/weight"] = apart(parts[:, None] * shares) + NOISE * is_copy * random
        found[f"envelopes_{spin}/weight"] = np.broadcast_to(envelopes[:, None], random.shape)
        found[f"slopes_{spin}/weight"] = apart(slopes[:, :, None] * shares)
    # A gas screens a charge over a length that grows as the root of rs.
    return completed(found, parameters, cell.rs**0.5 if cell.rs else JASTROW_REACH)


def _of_a_gas(cell: Cell, orbitals: BlochOrbitals) -> tuple[np.ndarray, ...]:
    real, imaginary = np.hstack([orbitals.up, orbitals.down])[:, None]
    parts = real + 1j * imaginary
    return parts, np.ones(parts.shape), 0.5j * cell.scale * orbitals.wavevectors.T * parts[:, None]


def _fitted(molecule: Molecule, cell: Cell, orbitals: BlochOrbitals) -> tuple[np.ndarray, ...]:
    """The periodic parts and the envelopes (function, orbital), and the slopes (function, axis, orbital)."""
    nuclei, (points, weights) = molecule.nuclei(np.float64), _grid(molecule, cell)

    def sampled(some: jax.Array) -> tuple[Any, ...]:
        parts, slope = jax.linearize(lambda x: orbitals.periodic_parts(nuclei.positions, x), some)
        slopes = jax.vmap(lambda axis: slope(axis + 0 * some), out_axes=1)(jnp.eye(3))
        cusps = jnp.exp(jets.value_of(log_cusp_factors(some, nuclei, cusp_shares(molecule))))
        basis = jets.value_of(basis_and_features(atoms_by_element(molecule), some, nuclei)[0]) * cusps
        return basis, parts, slopes + 1j * orbitals.wavevectors.T * parts[:, None]

    found = jax.jit(lambda every: apply_in_chunks(sampled, every, _POINTS_AT_A_TIME))(points)
    basis, parts, slopes = ((np.sqrt(weights) * np.asarray(x).T).T for x in found)
    # A core orbital's slope is steep, and its electrons are displaced less.
    slopes = slopes / np.maximum((abs(slopes) ** 2).sum((0, 1)) / 3, 0.1) ** 0.25
    densities = abs(parts) ** 2
    envelopes = np.sqrt((densities + densities.mean(1, keepdims=True)) / 2)
    fit = np.linalg.solve(basis.T @ basis + _RIDGE * np.eye(basis.shape[1]), basis.T)
    check_misfit((np.linalg.norm(basis @ (fit @ parts) - parts, axis=0) / densities.sum(0) ** 0.5).max())
    return fit @ parts, fit @ envelopes, np.tensordot(fit, slopes, 1)


def _grid(molecule: Molecule, cell: Cell) -> tuple[np.ndarray, np.ndarray]:
    """Points (P, 3) in the primitive cell, and the volumes that they stand for."""
    lattice, centres = cell.primitive, molecule.centred_coordinates
    radius = min(_SPHERE, lattice.inner_radius)
    counts = np.ceil(np.linalg.norm(lattice.reduced, axis=1) / _SPACING).astype(int)
    # Off every symmetric place, where a nucleus may be.
    even = (
        (np.array([*product(*map(range, counts))]) + np.array([0.31, 0.43, 0.57])) / counts @ lattice.reduced
    )

    def shares(points: np.ndarray) -> np.ndarray:
        """(P, atom + 1): of each atom's grid, and lastly of the even one."""
        vectors = points[:, None] - centres
        squares = ((vectors - lattice.nearest_points(vectors)) ** 2).sum(-1)
        own = np.maximum(1 - (squares / radius**2) ** 2, 0) ** 2
        own /= np.maximum(own.sum(1, keepdims=True), 1)
        return np.column_stack([own, np.maximum(1 - own.sum(1), 0)])

    grids = [
        shells_of_points(x, number, radius)
        for x, number in zip(centres, molecule.atomic_numbers, strict=True)
    ]
    grids.append((even, np.full(len(even), lattice.volume / len(even))))
    weights = [volumes * shares(points)[:, number] for number, (points, volumes) in enumerate(grids)]
    return np.concatenate([points for points, _ in grids]), np.concatenate(weights)
