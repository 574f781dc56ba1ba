"""Walkers and their first positions."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.sampling.streams import Stream, host_generator

# The shell of an atom's first, second, ... electron of one spin.
_SHELLS = np.array([1, 2, 2, 2, 2, 3, 3, 3, 3, 4])


class Walkers(NamedTuple):
    positions: Any  # (walker, electron, 3), bohr, up spins first
    ages: Any  # (walker,), int32: rejections since the last accepted move


def initial_walkers(
    molecule: Molecule, count: int, seed: int, dtype: DTypeLike, populations: np.ndarray | None = None
) -> Walkers:
    """Puts each electron near a nucleus.

    `populations` (spin, atom) are Hartree-Fock's mean electron counts. Following them matters for a
    stretched bond, since an electron that starts on the wrong fragment rarely crosses over.
    """
    positions, cell = [], molecule.cell
    if cell and cell.rs:
        shape = molecule.n_electrons, 3
        fractions = [host_generator(seed, Stream.PLACEMENT, walker).random(shape) for walker in range(count)]
        return Walkers(
            (np.array(fractions) @ cell.simulation.reduced).astype(dtype), np.zeros(count, np.int32)
        )
    if cell:
        # As a cluster of all the simulation's atoms, which has a centre of its own.
        tiled = molecule.tiled_coordinates
        symbols, places = molecule.symbols * cell.copies, tuple(map(tuple, tiled.tolist()))
        found = initial_walkers(
            replace(molecule, symbols=symbols, coordinates=places, cell=None), count, seed, dtype
        )
        return found._replace(positions=(found.positions + tiled.mean(0)).astype(dtype))
    for walker in range(count):
        rng = host_generator(seed, Stream.PLACEMENT, walker)
        if populations is None:
            counts = _assign_spins(molecule, _assign_electrons(molecule, rng), rng)
        else:
            totals = (molecule.n_up, molecule.n_down)
            counts = np.array([_round(*channel, rng) for channel in zip(populations, totals, strict=True)])
        assert tuple(counts.sum(1)) == (molecule.n_up, molecule.n_down)
        positions.append(_place(molecule, counts, rng))
    return Walkers(np.array(positions, dtype), np.zeros(count, np.int32))


def resized(walkers: Walkers, count: int) -> Walkers:
    """The first `count` walkers; any more are copies, which need a burn-in to part from their originals."""
    chosen = np.arange(count) % len(walkers.ages)
    return Walkers(walkers.positions[chosen], walkers.ages[chosen])


def moved_with_nuclei(walkers: Walkers, old: np.ndarray, new: np.ndarray) -> Walkers:
    """Each electron follows its nearest nucleus from the `old` positions (M, 3) to the `new`."""
    distances = np.stack([np.linalg.norm(walkers.positions - nucleus, axis=-1) for nucleus in old])
    positions = walkers.positions + (new - old)[distances.argmin(0)]
    return Walkers(positions.astype(walkers.positions.dtype), np.zeros_like(walkers.ages))


def _round(shares: np.ndarray, total: int, rng: np.random.Generator) -> np.ndarray:
    """Whole numbers that add up to `total`, each its share rounded up or down, and right on average."""
    if total == 0:
        return np.zeros(len(shares), int)
    ends = np.cumsum(np.maximum(shares, 0))
    teeth = (np.arange(total) + rng.random()) / total * ends[-1]
    return np.bincount(np.searchsorted(ends[:-1], teeth, side="right"), minlength=len(shares))


def _assign_electrons(molecule: Molecule, rng: np.random.Generator) -> np.ndarray:
    """(atom,): the charge is spread evenly."""
    shares = np.array(molecule.valence_charges) - molecule.charge / len(molecule.symbols)
    return _round(shares, molecule.n_electrons, rng)


def _assign_spins(molecule: Molecule, electrons: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(spin, atom): pairs first, then alternating spins along a path from neighbour to neighbour."""
    counts = np.zeros((2, len(electrons)), int)
    for level in range(1, electrons.max() // 2 + 1):
        atoms = rng.permutation(np.flatnonzero(electrons >= 2 * level))
        counts[:, atoms[: molecule.n_down - counts[1].sum()]] += 1

    coordinates = np.array(molecule.coordinates)
    atom, spin = rng.integers(len(electrons)), 0
    while len(waiting := np.flatnonzero(counts.sum(0) < electrons)):
        atom = waiting[np.linalg.norm(coordinates[waiting] - coordinates[atom], axis=1).argmin()]
        spin = 0 if counts[1].sum() == molecule.n_down else spin
        counts[spin, atom] += 1
        spin = 1 - spin
    return counts


def _place(molecule: Molecule, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(N, 3): uniform directions, and exponential radii of mean shell / 2Z, or 1 bohr outside a core."""
    atoms = np.concatenate([np.repeat(np.arange(len(channel)), channel) for channel in counts])
    order_on_atom = np.concatenate([np.arange(count) for count in counts.ravel()])
    shells = _SHELLS[np.minimum(order_on_atom, len(_SHELLS) - 1)]
    means = shells / (2 * np.array(molecule.atomic_numbers)[atoms])
    radii = rng.exponential(np.where(np.array(molecule.cores)[atoms] > 0, 1.0, means))
    directions = rng.standard_normal((len(atoms), 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return molecule.centred_coordinates[atoms] + radii[:, None] * directions
