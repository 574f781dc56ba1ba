"""The anchored network of finite range, after one or two electrons have moved.

Only their rows of the matrices change, and those of the electrons near their old and new places. With U
those rows and A the old inverse, the determinant is multiplied by det(Φ'[U, :] A[:, U]).
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from qmc_mpi import jets
from qmc_mpi.ansatz.anchored import (
    Anchored,
    basis_of,
    corrected_orbitals,
    correction,
    expansion,
    nucleus_features,
)
from qmc_mpi.ansatz.atomic_basis import neighbourhoods
from qmc_mpi.ansatz.cusp import log_cusp_factors
from qmc_mpi.ansatz.jastrow import jastrow_terms
from qmc_mpi.ansatz.layers import Layers, zeros
from qmc_mpi.ansatz.modes import mode_shares, mode_totals, paired, paired_gain
from qmc_mpi.ansatz.moves import Trial
from qmc_mpi.ansatz.orbitals import spin_signs
from qmc_mpi.ansatz.pairs import RADIAL_FEATURES, pairs_of, radial_terms, ranged_features
from qmc_mpi.fusion import materialised, short_dot, short_sum
from qmc_mpi.jets.elimination import eliminated_in_order, slogdet_and_inverse
from qmc_mpi.jets.neighbours import Listing, crowding, rows_of, separations
from qmc_mpi.jets.pair_sums import pair_sums
from qmc_mpi.molecule import Nuclei

# Each layer on the basis, and its columns for every column of the matrices.
EXPANSIONS = {"orbitals": 1, "envelopes": 1, "slopes": 3}


class Alone(NamedTuple):
    """By electron, all that depends on it alone."""

    places: jax.Array  # (n, 3)
    stream: jax.Array
    offered: jax.Array
    gate: jax.Array
    expansions: dict[str, jax.Array]
    log_cusp: jax.Array  # (n,)
    mode_shares: jax.Array


class Held(NamedTuple):
    """One walker. Its tables have a row for each electron, from row `first` on."""

    electrons: jax.Array  # (N, 3)
    signs: jax.Array  # (determinant,)
    logs: jax.Array  # (determinant,): of each one's term in ψ
    crowding: jax.Array
    modes: jax.Array  # their totals
    first: Any
    alone: Alone
    messages: jax.Array  # (N, pair_width), before the gate
    log_factors: jax.Array  # (N,): each row's share of log|ψ|
    inverses: jax.Array  # (N, determinant, orbital): the electron's column of each


class Change(NamedTuple):
    """What `after` needs of a trial. Arrays are by slot of the listing."""

    moved: jax.Array
    arrivals: Alone
    electrons: jax.Array
    modes: jax.Array  # what their totals gain
    listing: Listing
    messages: jax.Array
    log_factors: jax.Array
    orbitals: jax.Array  # (slot, determinant, orbital)
    columns: jax.Array  # of the old inverses, likewise
    signs: jax.Array  # (determinant,): of each term's ratio
    logs: jax.Array
    inverted: jax.Array  # (determinant, slot, slot): the transposed inverse of the matrix that gave it


@dataclass(frozen=True)
class Updates:
    """A `Mover`. It is right as long as no `crowding` exceeds `layers.room`."""

    network: Anchored
    layers: Layers
    nuclei: Nuclei
    spins: dict[str, range]
    cusp_shares: np.ndarray | None

    def arrivals(self, places: jax.Array, moved: jax.Array | None = None) -> Alone:
        layers, around = self.layers, neighbourhoods(self.network.atoms, places, self.nuclei)
        signs = self._signs(places) if moved is None else rows_of(self._signs(places), moved)
        seen, basis = nucleus_features(around), basis_of(around, is_ranged=True)
        stream = self.network.embedded(layers, seen, signs)

        def expanded(name: str) -> jax.Array:
            width = EXPANSIONS[name] * self._columns
            if moved is not None:
                return self._by_spin(signs, lambda spin: expansion(layers, spin, basis, name, width))
            rows = (
                expansion(layers, spin, [jets.of_electrons(part, own) for part in basis], name, width)
                for spin, own in self.spins.items()
            )
            return jnp.concatenate([*map(jets.value_of, rows)])

        features = map(jets.value_of, (stream, *self.network.offer_and_gate(layers, stream)))
        log_cusp = jets.value_of(log_cusp_factors(places, self.nuclei, self.cusp_shares))[:, 0]
        shares = mode_shares(layers, seen, signs, self.network.size.width)
        found = (places, *features, {name: expanded(name) for name in EXPANSIONS}, log_cusp, shares)
        return Alone(*jax.tree.map(materialised, found))

    def start(self, everyone: Alone) -> Held:
        electrons, signs = everyone.places, self._signs(everyone.places)
        pairs = pairs_of(self.layers, electrons, signs, self._reach)
        messages = pairs.convolve(self.network.filters(self.layers, pairs.features), everyone.offered)
        messages = materialised(jets.value_of(messages))
        orbitals, log_factors = self._rows(everyone, messages, signs)
        found, logs, inverses = slogdet_and_inverse(orbitals.swapaxes(0, 1))
        alike = np.outer(signs, signs)
        both_ways = jets.value_of(pair_sums(lambda r: self._pair_terms(r, alike)[None], electrons))
        logs += log_factors.sum() + both_ways[0] / 2 + self.layers.parameter("factor/bias", (1,), zeros)
        most, inverses = crowding(electrons, self._reach), materialised(inverses.transpose(2, 0, 1))
        modes = jets.value_of(mode_totals(self.layers, everyone.mode_shares))
        logs += jets.value_of(paired(modes))
        return Held(
            electrons, found, logs, most, modes, jnp.int32(0), everyone, messages, log_factors, inverses
        )

    def blank(self, everyone: Alone) -> Held:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(self.start, everyone))._replace(alone=everyone)

    def again(self, held: Held) -> Held:
        found = self.start(held.alone)
        return found._replace(crowding=jnp.maximum(found.crowding, held.crowding))

    def one_of(self, walkers: Held, index: jax.Array) -> Held:
        """Its tables stay those of all, so that only the rows that a trial reads are copied."""
        own = jax.tree.map(lambda array: rows_of(array, index), walkers[:5])
        tables = jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:]), walkers[6:])
        return Held._make((*own, index.astype(jnp.int32) * walkers.electrons.shape[1], *tables))

    def amplitude(self, held: Held) -> tuple[jax.Array, jax.Array]:
        return _log_sum(held.signs, held.logs)

    def trial(self, held: Held, moved: jax.Array, arrivals: Alone, *, is_far: bool = False) -> Trial:
        old, spins = held.electrons, self._signs(held.electrons)
        is_moved = moved[:, None] == np.arange(len(old), dtype=np.int32)  # (moved, N)
        new = materialised(_replaced(old, is_moved, arrivals.places))
        ends = [(rows_of(old, moved), old), (arrivals.places, new)]
        squares = materialised(jnp.stack([short_sum(separations(*end) ** 2, 0) for end in ends]))
        alike = rows_of(spins, moved)[:, None] * spins
        before, after = materialised(self._pair_terms(jnp.sqrt(squares), alike))
        # A pair of two moved electrons is met twice.
        shares = jnp.where(is_moved, 0, jnp.where(is_moved.any(0), 0.5, 1)).astype(old.dtype)
        given_up = rows_of(held.alone.mode_shares, held.first + moved)
        modes = materialised(short_sum(arrivals.mode_shares - given_up, 0))
        log_gain = (shares * (after - before)).sum() + paired_gain(held.modes, modes)

        breadth = 2 if is_far else 1
        is_near = (squares < self._reach**2).any((0, 1))
        listing = Listing.of(materialised(is_near), min(breadth * self.layers.room, len(old)))
        members, present = materialised(listing.members), listing.present
        rows, is_moved = materialised(held.first + members), (moved[:, None] == members) & present
        alone = jax.tree.map(
            lambda table, own: _replaced(rows_of(table, rows), is_moved, own), held.alone, arrivals
        )
        signs = materialised(rows_of(spins, members))

        # From the moved electrons' old places and from their new ones, and back to the latter.
        then, now = rows_of(old, members) - ends[0][0][:, None], alone.places - arrivals.places[:, None]
        is_pair = (present & ~is_moved)[..., None]
        vectors = materialised(jnp.where(is_pair, jnp.stack([then, now, -now]), 1))
        alike = (rows_of(spins, moved)[:, None] * signs)[..., None]
        features = ranged_features(vectors, alike, is_pair, self._reach)
        lost, gained, heard = jets.value_of(self.network.filters(self.layers, features))
        offered = rows_of(held.alone.offered, held.first + moved)
        changes = short_sum(gained * arrivals.offered[:, None] - lost * offered[:, None], 0)
        heard = materialised(short_dot(heard, materialised(alone.offered), 1))
        messages = materialised(_replaced(rows_of(held.messages, rows) + changes, is_moved, heard))

        orbitals, log_factors = self._rows(alone, messages, signs)
        log_gain += jnp.where(present, log_factors - rows_of(held.log_factors, rows), 0).sum()
        columns = materialised(rows_of(held.inverses, rows))
        blocks = jnp.einsum("bkj,akj->kba", columns, orbitals)
        blocks = jnp.where(present[:, None] & present, blocks, np.eye(len(members), dtype=old.dtype))
        found, logs, inverted = eliminated_in_order(blocks)
        logs += log_gain
        change = Change(
            moved,
            arrivals,
            new,
            modes,
            listing,
            messages,
            log_factors,
            orbitals,
            columns,
            found,
            logs,
            inverted,
        )
        return Trial(*_log_ratio(held, found, logs), -(-listing.size // breadth), change)

    def after(self, held: Held, trial: Trial, accept: jax.Array) -> Held:
        change = trial.details
        listing, count = change.listing, len(held.electrons)
        is_taken = accept & listing.present
        is_row = is_taken[:, None] & (listing.members[:, None] == np.arange(count, dtype=np.int32))
        is_changed = materialised(is_row.any(0))

        def changed(table: jax.Array, rows: jax.Array) -> jax.Array:
            return jnp.where(
                is_changed.reshape(-1, *(1,) * (table.ndim - 1)), rows_of(rows, listing.slots), table
            )

        def arrived(table: jax.Array, rows: jax.Array) -> jax.Array:
            for index, row in zip(change.moved, rows, strict=True):
                kept = materialised(
                    jnp.where(accept, row, jax.lax.dynamic_index_in_dim(table, index, 0, False))
                )
                table = jax.lax.dynamic_update_index_in_dim(table, kept, index, 0)
            return table

        # Woodbury's identity. It takes the new rows, not their differences, and so heals their columns.
        excess = jnp.einsum("lkj,akj->kla", held.inverses, change.orbitals) - materialised(is_row.T)
        excess = materialised(jnp.where(is_taken, excess, 0))
        solved = materialised(
            jnp.where(accept, jnp.einsum("kab,bkj->kaj", change.inverted, change.columns), 0)
        )
        return held._replace(
            electrons=jnp.where(accept, change.electrons, held.electrons),
            signs=jnp.where(accept, held.signs * change.signs, held.signs),
            logs=jnp.where(accept, held.logs + change.logs, held.logs),
            crowding=jnp.maximum(held.crowding, trial.crowding),
            modes=jnp.where(accept, held.modes + change.modes, held.modes),
            alone=jax.tree.map(arrived, held.alone, change.arrivals),
            messages=changed(held.messages, change.messages),
            log_factors=changed(held.log_factors, change.log_factors),
            inverses=held.inverses - (excess @ solved).swapaxes(0, 1),
        )

    def _rows(self, alone: Alone, messages: jax.Array, signs: Any) -> tuple[jax.Array, jax.Array]:
        """Of any electrons: the orbitals (n, determinant, N), and the shares (n,) of log|ψ|."""
        features = self.network.updated(self.layers, materialised(alone.stream), messages, alone.gate)

        def corrections(name: str, outputs: int) -> jax.Array:
            return self._by_spin(signs, lambda spin: correction(self.layers, spin, features, name, outputs))

        orbitals = corrected_orbitals(lambda name, _: alone.expansions[name], corrections, self._columns)
        weights = jnp.split(self._factor_weights[:-RADIAL_FEATURES], [self.network.size.width])
        log_factors = sum(
            (jets.value_of(x) @ w for x, w in zip(features, weights, strict=True)), alone.log_cusp
        )
        shape = (len(signs), self.network.size.determinants, -1)
        return materialised(jets.value_of(orbitals)).reshape(shape), materialised(log_factors)

    def _pair_terms(self, distances: jax.Array, alike: Any) -> jax.Array:
        """What each pair adds to log|ψ|, at any distance."""
        radial = radial_terms(self._factor_weights[-RADIAL_FEATURES:], distances, alike)
        return radial + jastrow_terms(self.layers, distances, alike > 0)

    def _by_spin(self, signs: Any, of_spin: Any) -> jax.Array:
        up, *down = map(of_spin, self.spins)
        return jnp.where(signs[:, None] > 0, up, *down) if down else up

    def _signs(self, like: jax.Array) -> np.ndarray:
        return spin_signs(self.spins).astype(like.dtype)

    @property
    def _factor_weights(self) -> jax.Array:
        return self.layers.parameter("factor/weight", (), zeros)[:, 0]

    @property
    def _columns(self) -> int:
        return self.network.size.determinants * sum(map(len, self.spins.values()))

    @property
    def _reach(self) -> float:
        assert self.network.size.range is not None
        return self.network.size.range


def _replaced(rows: jax.Array, is_moved: jax.Array, arrivals: jax.Array) -> jax.Array:
    """`is_moved` (moved, row) says which row each arrival takes."""
    for is_own, arrival in zip(is_moved, arrivals, strict=True):
        rows = jnp.where(is_own.reshape(-1, *(1,) * arrival.ndim), arrival, rows)
    return rows


def _log_sum(signs: jax.Array, logs: jax.Array) -> tuple[jax.Array, jax.Array]:
    if len(signs) == 1:
        return signs[0], logs[0]
    log_abs, sign = jax.nn.logsumexp(logs, b=signs, return_sign=True)
    return sign, log_abs


def _log_ratio(held: Held, signs: jax.Array, logs: jax.Array) -> tuple[jax.Array, jax.Array]:
    """From each term's. The walker's own logarithm is large, and would cost a small ratio its digits."""
    relative = held.logs - held.logs.max()
    (sign, before), (new_sign, after) = (
        _log_sum(held.signs, relative),
        _log_sum(held.signs * signs, relative + logs),
    )
    return sign * new_sign, after - before
