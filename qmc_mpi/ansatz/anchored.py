"""Hartree-Fock's orbitals with exact cusps, and a small network that corrects them and the Jastrow factor."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from qmc_mpi import jets
from qmc_mpi.ansatz.atomic_basis import Element, Neighbourhood, basis_values, neighbourhoods
from qmc_mpi.ansatz.layers import Layers, fan_in_normal, zeros
from qmc_mpi.ansatz.wavefunction import FactoredOrbitals
from qmc_mpi.config.settings import AnsatzSettings
from qmc_mpi.jets import Value
from qmc_mpi.jets.convolution import convolve
from qmc_mpi.molecule import Nuclei

# Bohr. Pair distances are rounded off over this length, so that the network adds no cusp of its own.
_PAIR_ROUNDING = 0.2
_PAIR_DECAYS = np.array([0.5, 1.5, 4.0])  # 1/bohr, of the pair features
_MESSAGE_DECAY = 0.35


def faint(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """A correction starts near zero, but not at it, where the layers before it would get no gradient."""
    return 0.01 * fan_in_normal(rng, shape)


@dataclass(frozen=True)
class Anchored:
    size: AnsatzSettings
    atoms: dict[Element, list[int]]
    rounds_its_distances = True

    def __call__(
        self, layers: Layers, electrons: Value, nuclei: Nuclei, spins: dict[str, range]
    ) -> FactoredOrbitals:
        around = neighbourhoods(self.atoms, electrons, nuclei)
        signs = np.concatenate(
            [np.full(len(rows), 1 if spin == "up" else -1) for spin, rows in spins.items()]
        )
        width, pair_width = self.size.width, self.size.pair_width

        # Up to the first message, all depends on one electron or one pair, and has three gradient slots.
        features = jets.append_constant(jets.concatenate([*map(_nucleus_features, around)]), signs[:, None])
        stream = jets.stored(jets.tanh(layers.dense("embedding", [features], width)))
        pair_features, fading = _pair_features(electrons, signs)
        pairs = jets.stored(jets.tanh(layers.dense("pair", [pair_features], pair_width)) * fading)
        for index in range(self.size.layers):
            filters = layers.dense(f"filter_{index}", [pairs], pair_width, bias=False)
            offered = layers.dense(f"message_{index}", [stream], pair_width)
            heard = jets.stored(convolve(jets.stored(filters), jets.stored(offered)))
            stream = jets.stored(stream + jets.tanh(layers.dense(f"update_{index}", [stream, heard], width)))

        def correction(name: str, source: Value, outputs: int) -> Value:
            return layers.dense(name, [source], outputs, bias=False, initializers=(faint, zeros))

        count, basis, blocks = len(signs), basis_values(around), []
        columns = self.size.determinants * count
        for spin, rows in spins.items():
            functions, own = jets.of_electrons(basis, rows), jets.of_electrons(stream, rows)
            orbitals = layers.dense(f"orbitals_{spin}", [functions], columns, bias=False)
            # This second term lets an orbital's own nodes move.
            envelopes = layers.dense(f"envelopes_{spin}", [functions], columns, bias=False)
            scaled = jets.stored(orbitals) * (1 + correction(f"scale_{spin}", own, columns))
            blocks.append(scaled + jets.stored(envelopes) * correction(f"shift_{spin}", own, columns))
        matrices = jets.per_feature(lambda x: x.reshape(count, -1, count), jets.concatenate(blocks, axis=0))
        log_factor = jets.total(correction("factor", stream, 1)) + jets.total(
            correction("pair_factor", pairs, 1)
        )
        return FactoredOrbitals(matrices, log_factor)


def _nucleus_features(seen: Neighbourhood) -> Value:
    """(N, 8m): on the scales of the valence shell and of the innermost one. All fade far away."""
    inner = seen.element.charge / 2 if seen.element.has_cusp else 2.0
    outer, core = 1 / (1 + seen.depths * 0.5), jets.exp(seen.depths * -inner)
    parts = [2 * outer, seen.vectors * (outer * outer), 2 * core, seen.vectors * (2 * inner * core)]
    return jets.per_feature(lambda array: array.reshape(len(array), -1), jets.concatenate(parts))


def _pair_features(electrons: Value, signs: np.ndarray) -> tuple[Value, Value]:
    """(N, N, 7), and a factor (N, N, 1) that fades with distance and is zero for an electron and itself."""
    vectors = jets.electron_electron(electrons)
    dtype = jets.value_of(vectors).dtype
    squares = jets.per_feature(lambda array: array.sum(-1, keepdims=True), vectors * vectors)
    lengths = jets.stored(jets.elementwise(jnp.sqrt, squares + _PAIR_ROUNDING**2))
    features = jets.concatenate(
        [2 * jets.exp(lengths * -_PAIR_DECAYS.astype(dtype)), vectors / (1 + lengths)]
    )
    others = 1 - np.eye(len(signs), dtype=dtype)[..., None]
    alike = np.outer(signs, signs)[..., None]
    return jets.append_constant(features, alike), jets.exp(lengths * -_MESSAGE_DECAY) * others
