"""The anchored network in a cell. Its basis is the atoms' functions, cut off smoothly, and plane waves."""

import math
from functools import cache
from typing import Any

import jax
import numpy as np

from qmc_mpi import jets
from qmc_mpi.ansatz.anchored import Anchored, nucleus_features
from qmc_mpi.ansatz.atomic_basis import Element, basis_values, neighbourhoods
from qmc_mpi.ansatz.layers import Layers
from qmc_mpi.ansatz.modes import summed
from qmc_mpi.ansatz.pairs import RADIAL_FEATURES, Pairs, columns_of, pair_features
from qmc_mpi.ansatz.periodic import ones_like_rows, pair_vectors, plane_waves, smooth_vectors
from qmc_mpi.jets import Value
from qmc_mpi.jets.convolution import convolve
from qmc_mpi.jets.functions import spread
from qmc_mpi.jets.pair_sums import summed_over_pairs
from qmc_mpi.molecule import Nuclei
from qmc_mpi.molecule.cell import Cell

# The longest wavevector of the basis, times the atoms' reach.
_WAVE_CUTOFF = 9.0
# The fewest waves of the primitive cell among an electron's features, and of the simulation in the factor.
_SEEN_WAVES, _JASTROW_WAVES = 6, 30
# Times rs. The narrowest pair features suit a core. In a gas they are seldom met, and would fit noise.
_GAS_STRETCH = 4


class PeriodicAnchored(Anchored):
    def inputs(
        self, layers: Layers, electrons: Value, nuclei: Nuclei, signs: np.ndarray
    ) -> tuple[list[Value], Pairs, Value]:
        assert nuclei.cell is not None
        basis, seen = basis_and_features(self.atoms, electrons, nuclei)
        return [basis], _pairs(nuclei.cell, electrons, signs), seen


def basis_and_features(
    atoms: dict[Element, list[int]], electrons: Value, nuclei: Nuclei
) -> tuple[Value, Value]:
    """(N, function) and (N, feature). In a gas both are constant, so that all places are alike."""
    cell, ones = nuclei.cell, ones_like_rows(electrons)
    assert cell is not None
    if not atoms:
        return ones, ones
    around, lattice = neighbourhoods(atoms, electrons, nuclei), cell.primitive
    cutoff, seen = _WAVE_CUTOFF / cell.atomic_reach, lattice.shells(_SEEN_WAVES)[0]
    waves = plane_waves(electrons, max(lattice.waves(cutoff), seen, key=len))
    smooth = jets.concatenate([ones * math.sqrt(0.5), *waves]) * math.sqrt(2 / lattice.volume)
    features = [nucleus_features(around), *(columns_of(x, 0, len(seen)) * 0.5 for x in waves)]
    return jets.stored(jets.concatenate([basis_values(around), smooth])), jets.concatenate(features)


def _pairs(cell: Cell, electrons: Value, signs: np.ndarray) -> Pairs:
    dtype, count = jets.value_of(electrons).dtype, len(signs)
    alike, others = (x.astype(dtype)[..., None] for x in (np.outer(signs, signs), 1 - np.eye(count)))
    vectors = jets.stored(pair_vectors(electrons, cell))
    features = _features(cell, vectors, jets.norm(vectors, zero_diagonal=True), alike, others)
    # Nothing here dies away, so a sum over the partners would otherwise be mostly a large constant.
    features = jets.stored(features - others * np.where(alike > 0, *_mean_features(cell)).astype(dtype))
    radial = summed_over_pairs(columns_of(features, 0, RADIAL_FEATURES))
    return Pairs(features, convolve, jets.concatenate([radial, *_fluctuations(cell, electrons, signs)]))


def _features(cell: Cell, vectors: Value, lengths: Value, alike: np.ndarray, others: Any) -> Value:
    shrink = 1 / (_GAS_STRETCH * cell.rs) if cell.rs else 1.0
    own, lengths = columns_of(vectors, 0, 3) * shrink, jets.stored(lengths * shrink)
    far = vectors * (1 / cell.simulation.inner_radius)
    return jets.concatenate([pair_features(own, lengths, alike, others), far, far * alike])


@cache
def _mean_features(cell: Cell) -> np.ndarray:
    """(like or unlike, feature), over the cell. Rounded, so that any machine finds the same."""
    places = (np.indices((8, 8, 8)).reshape(3, -1, 1).T + 0.5) / 8 @ cell.simulation.reduced

    def means(places: jax.Array) -> jax.Array:
        vectors, alike = smooth_vectors(cell.simulation, places), np.array([1.0, -1.0])[:, None, None]
        return jets.value_of(_features(cell, vectors, jets.norm(vectors), alike, 1)).mean(1)

    with jax.core.eval_context(), jax.enable_x64(True):
        return np.asarray(jax.jit(means)(places.repeat(2, 0))).round(6)


def _fluctuations(cell: Cell, electrons: Value, signs: np.ndarray) -> list[Value]:
    """Of the charge and of the spin, (1, shell): |Σ exp(iG·r)|², which carries the long-range correlation."""
    wavevectors, means = cell.simulation.shells(_JASTROW_WAVES)
    waves = jets.concatenate(plane_waves(electrons, wavevectors))
    sums = summed(waves), summed(waves * signs.astype(jets.value_of(waves).dtype)[:, None])
    return [spread(jets.stored(x * x), np.vstack([means, means]) / len(signs) ** 0.5) for x in sums]
