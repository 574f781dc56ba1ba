"""Hartree-Fock's orbitals with exact cusps, and a small network that corrects them and the Jastrow factor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi import jets
from qmc_mpi.ansatz.atomic_basis import Element, Neighbourhood, basis_values, coarse_and_fine, neighbourhoods
from qmc_mpi.ansatz.doubles import with_doubles
from qmc_mpi.ansatz.layers import Layers, fan_in_normal, zeros
from qmc_mpi.ansatz.modes import log_modes, summed
from qmc_mpi.ansatz.orbitals import spin_signs
from qmc_mpi.ansatz.pairs import Pairs, columns_of, pairs_of
from qmc_mpi.ansatz.psi import Amplitude
from qmc_mpi.ansatz.wavefunction import Expansion, FactoredOrbitals
from qmc_mpi.config.method_settings import AnsatzSettings
from qmc_mpi.jets import Value
from qmc_mpi.jets.functions import spread
from qmc_mpi.molecule import Nuclei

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
        signs = spin_signs(spins)
        count, (basis, pairs, seen) = len(signs), self.inputs(layers, electrons, nuclei, signs)
        features = self._electron_features(layers, seen, pairs, signs)

        if self.size.virtuals:
            sign, log_abs = self._doubles(layers, len(spins["up"]), basis, features)
            return Expansion(Amplitude(sign, log_abs + _log_factor(layers, pairs, *features)))
        blocks = (self._mirrored if self.size.mirrored else self._by_spin)(layers, spins, basis, features)
        matrices = jets.per_feature(lambda x: x.reshape(count, -1, count), jets.concatenate(blocks, axis=0))
        log_factor = _log_factor(layers, pairs, *features)
        if self.size.range:
            log_factor += log_modes(layers, seen, signs, self.size.width)
        return FactoredOrbitals(matrices, log_factor)

    def inputs(
        self, layers: Layers, electrons: Value, nuclei: Nuclei, signs: np.ndarray
    ) -> tuple[list[Value], Pairs, Value]:
        """The orbitals' basis, the pairs, and what each electron sees of the nuclei."""
        around = neighbourhoods(self.atoms, electrons, nuclei)
        basis = basis_of(around, bool(self.size.range))
        return basis, pairs_of(layers, electrons, signs, self.size.range), nucleus_features(around)

    def _by_spin(
        self, layers: Layers, spins: dict[str, range], basis: list[Value], features: Sequence[Value]
    ) -> list[Value]:
        return [
            self._orbitals(
                layers,
                spin,
                *([jets.of_electrons(x, rows) for x in each] for each in (basis, features)),
                count=basis[0].shape[0],
            )
            for spin, rows in spins.items()
        ]

    def _mirrored(
        self, layers: Layers, spins: dict[str, range], basis: list[Value], features: Sequence[Value]
    ) -> list[Value]:
        """The second half of the determinants are the first with all spins flipped."""

        def exchanged(array: jax.Array) -> jax.Array:
            first, second = jnp.split(array, 2, -1)
            # The minus undoes the sign that the exchange of the two spins' rows gives to a determinant.
            return jnp.concatenate([second, -first], -1)

        both = jets.stored(self._orbitals(layers, "shared", basis, features, count=basis[0].shape[0]))
        up, down = (jets.of_electrons(both, rows) for rows in spins.values())
        return [up, jets.per_feature(exchanged, down)]

    def _doubles(self, layers: Layers, n_up: int, basis: list[Value], features: Sequence[Value]) -> Amplitude:
        occupied = self._orbitals(layers, "shared", basis, features, count=n_up)
        empty = layers.dense("virtuals", basis, self.size.virtuals, bias=False)
        half_full = 2 * n_up - basis[0].shape[0]
        amplitudes = layers.parameter("amplitudes", (n_up, half_full + self.size.virtuals) * 2, zeros)
        orbitals = jets.concatenate([jets.stored(occupied), jets.stored(empty)])
        return with_doubles(orbitals, AMPLITUDE_UNIT * amplitudes, n_up)

    def _electron_features(
        self, layers: Layers, seen: Value, pairs: Pairs, signs: np.ndarray
    ) -> tuple[Value, Value]:
        """Each electron's own, (N, width), and what it last heard from the others, (N, pair_width)."""
        # A singlet with shared orbitals is even under a flip of all spins, and can then hold no triplet.
        is_even = self.size.mirrored or (self.size.virtuals and not signs.sum())
        stream = self.embedded(layers, seen, None if is_even else signs)
        for index in range(self.size.layers):
            filters = self.filters(layers, pairs.features, index)
            offered, gate = self.offer_and_gate(layers, stream, index)
            stream, heard = self.updated(layers, stream, pairs.convolve(filters, offered), gate, index)
        return stream, heard

    def embedded(self, layers: Layers, seen: Value, signs: Any) -> Value:
        # Up to the first message, all depends on one electron or one pair, and has three gradient slots.
        features = seen if signs is None else jets.append_constant(seen, signs[:, None])
        return jets.stored(jets.tanh(layers.dense("embedding", [features], self.size.width)))

    def filters(self, layers: Layers, pairs: Value, index: int = 0) -> Value:
        return jets.stored(layers.dense(f"filter_{index}", [pairs], self.size.pair_width, bias=False))

    def offer_and_gate(self, layers: Layers, stream: Value, index: int = 0) -> tuple[Value, Value]:
        offered = jets.stored(layers.dense(f"message_{index}", [stream], self.size.pair_width))
        return offered, jets.stored(layers.dense(f"gate_{index}", [stream], self.size.pair_width) * 0.5)

    def updated(
        self, layers: Layers, stream: Value, messages: Value, gate: Value, index: int = 0
    ) -> tuple[Value, Value]:
        heard = jets.stored(jets.stored(messages) * gate)
        change = jets.tanh(layers.dense(f"update_{index}", [stream, heard], self.size.width))
        return jets.stored(stream + change), heard

    def _orbitals(
        self, layers: Layers, spin: str, basis: list[Value], features: Sequence[Value], *, count: int
    ) -> Value:
        """Of one spin's n electrons: (n, determinant × N)."""
        return corrected_orbitals(
            partial(expansion, layers, spin, basis),
            partial(correction, layers, spin, features),
            self.size.determinants * count,
        )


def basis_of(around: list[Neighbourhood], is_ranged: bool) -> list[Value]:
    """The orbitals take all its parts, and their corrections only the first.

    Those have four times the columns. In a large molecule, the whole basis would make them most of the cost.
    """
    return coarse_and_fine(around) if is_ranged else [basis_values(around)]


def expansion(layers: Layers, spin: str, basis: Sequence[Value], name: str, outputs: int) -> Value:
    parts = basis if name == "orbitals" else basis[:1]
    return jets.stored(layers.dense(f"{name}_{spin}", parts, outputs, bias=False))


def correction(layers: Layers, spin: str, features: Sequence[Value], name: str, outputs: int) -> Value:
    return layers.dense(f"{name}_{spin}", features, outputs, bias=False, initializers=(faint, zeros))


def corrected_orbitals(
    expanded: Callable[[str, int], Value], corrections: Callable[[str, int], Value], columns: int
) -> Value:
    """Both functions give a layer's output, from its name and its width."""
    orbitals = expanded("orbitals", columns) + expanded("envelopes", columns) * corrections("shift", columns)
    # Backflow to first order: the others displace this electron, and the orbitals follow their slopes.
    slopes, flow = expanded("slopes", 3 * columns), jets.stored(corrections("flow", 3))
    for axis in range(3):
        orbitals += columns_of(slopes, axis * columns, columns) * columns_of(flow, axis, 1)
    return orbitals


def _log_factor(layers: Layers, pairs: Pairs, *features: Value) -> Value:
    """Summed before the layer, whose block of KFAC's curvature is then exact.

    Terms of one, two and three bodies nearly cancel, and are learnt slowly if each has a block of its own.
    """
    sums = [*map(summed, features)]
    # The bias centres the block.
    return jets.total(layers.dense("factor", [*sums, pairs.radial_sums], 1, initializers=(faint, zeros)))


def nucleus_features(around: list[Neighbourhood]) -> Value:
    return jets.concatenate([*map(_features_of_element, around)])


def _features_of_element(seen: Neighbourhood) -> Value:
    """(N, 8m): on the scales of the valence shell and of the innermost one. All fade far away."""
    inner = seen.element.charge / 2 if seen.element.has_cusp else 2.0
    dtype = jets.value_of(seen.depths).dtype
    outer, core = 1 / (1 + seen.depths * 0.5), jets.exp(seen.depths * -inner)
    # A number and a vector, for each scale.
    axes = np.tile(np.eye(3, 4, 1), 2)
    shapes = [(outer, [2.0, 0, 0, 0, 0, 0, 0, 0]), (outer * outer, [0, 1, 1, 1, 0, 0, 0, 0])]
    shapes += [(core, [0, 0, 0, 0, 2, *[2 * inner] * 3])]
    radial = reduce(add, (jets.stored(x) * np.array(row, dtype) for x, row in shapes))
    radial = radial if seen.fading is None else radial * seen.fading
    features = jets.stored(radial * (spread(seen.vectors, axes) + (1 - axes.sum(0)).astype(dtype)))
    return jets.per_feature(lambda array: array.reshape(len(array), -1), features)
