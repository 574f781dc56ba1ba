"""Hartree-Fock's orbitals with exact cusps, and a small network that corrects them and the Jastrow factor."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from qmc_mpi import jets
from qmc_mpi.ansatz.atomic_basis import Element, Neighbourhood, basis_values, neighbourhoods
from qmc_mpi.ansatz.doubles import with_doubles
from qmc_mpi.ansatz.layers import Layers, fan_in_normal, zeros
from qmc_mpi.ansatz.psi import Amplitude
from qmc_mpi.ansatz.wavefunction import Expansion, FactoredOrbitals
from qmc_mpi.config.settings import AnsatzSettings
from qmc_mpi.jets import Value
from qmc_mpi.jets.convolution import convolve
from qmc_mpi.molecule import Nuclei

# 1/bohr, of the functions of a pair's distance; and those of them that also multiply the pair's vector.
_PAIR_DECAYS, _DIRECTED = np.array([0.6, 1.3, 2.8, 6.0, 13.0]), (1, 3)
# So small that KFAC's damping holds the amplitudes back. Walkers seldom reach an excitation between orbitals
# that lie apart, and so underrate its curvature.
AMPLITUDE_UNIT = 0.03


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
    ) -> FactoredOrbitals | Expansion:
        around = neighbourhoods(self.atoms, electrons, nuclei)
        signs = np.concatenate(
            [np.full(len(rows), 1 if spin == "up" else -1) for spin, rows in spins.items()]
        )
        count, basis = len(signs), basis_values(around)
        radial, pairs = _pair_features(electrons, signs)
        features = self._electron_features(layers, around, pairs, signs)

        if self.size.virtuals:
            sign, log_abs = self._doubles(layers, len(spins["up"]), basis, *features)
            return Expansion(Amplitude(sign, log_abs + _log_factor(layers, radial, *features)))
        blocks = [
            self._orbitals(
                layers, spin, *(jets.of_electrons(x, rows) for x in (basis, *features)), count=count
            )
            for spin, rows in spins.items()
        ]
        matrices = jets.per_feature(lambda x: x.reshape(count, -1, count), jets.concatenate(blocks, axis=0))
        return FactoredOrbitals(matrices, _log_factor(layers, radial, *features))

    def _doubles(self, layers: Layers, n_up: int, basis: Value, *features: Value) -> Amplitude:
        occupied = self._orbitals(layers, "shared", basis, *features, count=n_up)
        empty = layers.dense("virtuals", [basis], self.size.virtuals, bias=False)
        half_full = 2 * n_up - basis.shape[0]
        amplitudes = layers.parameter("amplitudes", (n_up, half_full + self.size.virtuals) * 2, zeros)
        orbitals = jets.concatenate([jets.stored(occupied), jets.stored(empty)])
        return with_doubles(orbitals, AMPLITUDE_UNIT * amplitudes, n_up)

    def _electron_features(
        self, layers: Layers, around: list[Neighbourhood], pairs: Value, signs: np.ndarray
    ) -> tuple[Value, Value]:
        """Each electron's own, (N, width), and what it last heard from the others, (N, pair_width)."""
        width, pair_width = self.size.width, self.size.pair_width
        # Up to the first message, all depends on one electron or one pair, and has three gradient slots.
        features = jets.concatenate([*map(_nucleus_features, around)])
        # A singlet with shared orbitals is then even under a flip of all spins, and can hold no triplet.
        if signs.sum() or not self.size.virtuals:
            features = jets.append_constant(features, signs[:, None])
        stream = jets.stored(jets.tanh(layers.dense("embedding", [features], width)))
        for index in range(self.size.layers):
            filters = jets.stored(layers.dense(f"filter_{index}", [pairs], pair_width, bias=False))
            offered = jets.stored(layers.dense(f"message_{index}", [stream], pair_width))
            gate = jets.stored(layers.dense(f"gate_{index}", [stream], pair_width) * 0.5)
            heard = jets.stored(jets.stored(convolve(filters, offered)) * gate)
            stream = jets.stored(stream + jets.tanh(layers.dense(f"update_{index}", [stream, heard], width)))
        return stream, heard

    def _orbitals(self, layers: Layers, spin: str, basis: Value, *features: Value, count: int) -> Value:
        """Of one spin's n electrons: (n, determinant × N)."""
        columns = self.size.determinants * count

        def expanded(name: str, outputs: int) -> Value:
            return jets.stored(layers.dense(f"{name}_{spin}", [basis], outputs, bias=False))

        def correction(name: str, outputs: int) -> Value:
            return layers.dense(f"{name}_{spin}", features, outputs, bias=False, initializers=(faint, zeros))

        orbitals = expanded("orbitals", columns) + expanded("envelopes", columns) * correction(
            "shift", columns
        )
        # Backflow to first order: the others displace this electron, and the orbitals follow their slopes.
        slopes, flow = expanded("slopes", 3 * columns), jets.stored(correction("flow", 3))
        for axis in range(3):
            orbitals += _columns(slopes, axis * columns, columns) * _columns(flow, axis, 1)
        return orbitals


def _log_factor(layers: Layers, radial: Value, *features: Value) -> Value:
    """Summed before the layer, whose block of KFAC's curvature is then exact.

    Terms of one, two and three bodies nearly cancel, and are learnt slowly if each has a block of its own.
    """
    everyone = range(radial.shape[0])
    parts = [*features, jets.mean_over_partners(radial, everyone) * len(everyone)]
    sums = [jets.stored(jets.mean_over_electrons(part, everyone) * len(everyone)) for part in parts]
    # The bias centres the block.
    return jets.total(layers.dense("factor", sums, 1, initializers=(faint, zeros)))


def _columns(x: Value, first: int, count: int) -> Value:
    return jets.per_feature(lambda array: array[..., first : first + count], x)


def _nucleus_features(seen: Neighbourhood) -> Value:
    """(N, 8m): on the scales of the valence shell and of the innermost one. All fade far away."""
    inner = seen.element.charge / 2 if seen.element.has_cusp else 2.0
    outer, core = 1 / (1 + seen.depths * 0.5), jets.exp(seen.depths * -inner)
    parts = [2 * outer, seen.vectors * (outer * outer), 2 * core, seen.vectors * (2 * inner * core)]
    return jets.per_feature(lambda array: array.reshape(len(array), -1), jets.concatenate(parts))


def _pair_features(electrons: Value, signs: np.ndarray) -> tuple[Value, Value]:
    """(N, N, feature): those of the distance alone, and all. They are zero for an electron and itself."""
    vectors = jets.electron_electron(electrons)
    dtype = jets.value_of(vectors).dtype
    decays, others = _PAIR_DECAYS.astype(dtype), 1 - np.eye(len(signs), dtype=dtype)[..., None]
    lengths = jets.stored(jets.norm(vectors, zero_diagonal=True))
    # They have no slope at zero, and so add no cusp.
    bumps = jets.stored(jets.elementwise(lambda x: (1 + x) * jnp.exp(-x), lengths * decays) * others)
    # The differences of neighbours are nearer to orthogonal.
    differences = (np.eye(len(decays)) - np.eye(len(decays), k=-1)).astype(dtype) * np.sqrt(decays)
    shells = jets.per_feature(lambda array: array @ differences, bumps)
    alike = np.outer(signs, signs)[..., None].astype(dtype)
    radial = jets.stored(jets.concatenate([shells, shells * alike]))
    directed = [vectors * (_columns(bumps, index, 1) * decays[index]) for index in _DIRECTED]
    return radial, jets.stored(jets.concatenate([radial, *directed, *(x * alike for x in directed)]))
