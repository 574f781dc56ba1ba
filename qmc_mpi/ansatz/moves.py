"""ψ round one walker, for whatever moves one or two electrons at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from qmc_mpi.chunks import Tree


@jax.tree_util.register_static
@dataclass(frozen=True)
class Rooms:
    """The slots of a step's lists of electrons. They are compiled in. A step has none for those with 0.

    A step that has any must report the crowding of each, and is taken again if one was too small.
    """

    pairs: int = 0  # an electron and its partners
    moves: int = 0  # the rows that a move changes
    ratios: int = 0  # the same, for a point of a pseudopotential's quadrature


class Trial(NamedTuple):
    """ψ with some electrons elsewhere, over ψ as it is."""

    sign: jax.Array
    log_ratio: jax.Array
    crowding: jax.Array  # the room that it needed
    details: Tree

    @property
    def ratio(self) -> jax.Array:
        return self.sign * jnp.exp(self.log_ratio)


class Mover(Protocol):
    """What it holds of a walker is its own affair, but has the fields `electrons` and `crowding`."""

    def arrivals(self, places: jax.Array, moved: jax.Array | None = None) -> Any:
        """A row for each of the electrons numbered `moved`, or for all, if it were at its place."""

    def start(self, everyone: Any) -> Any:
        """From the arrivals of all."""

    def blank(self, everyone: Any) -> Any:
        """As `start`, but fit for nothing except `again`. A loop that begins with that compiles it once."""

    def again(self, held: Any) -> Any:
        """The same walker, without the rounding errors of its past moves."""

    def one_of(self, walkers: Any, index: jax.Array) -> Any:
        """From what `start` gave under `vmap`. It is fit for trials alone."""

    def amplitude(self, held: Any) -> tuple[jax.Array, jax.Array]: ...

    def trial(self, held: Any, moved: jax.Array, arrivals: Any, *, is_far: bool = False) -> Trial:
        """`is_far` if two separate neighbourhoods may change."""

    def after(self, held: Any, trial: Trial, accept: jax.Array) -> Any: ...


class _Whole(NamedTuple):
    electrons: jax.Array
    sign: jax.Array
    log_abs: jax.Array
    crowding: jax.Array


@dataclass(frozen=True)
class Recomputed:
    """The `Mover` of any wavefunction, which takes all of it anew for every trial."""

    function: Callable[[jax.Array], Any]

    def arrivals(self, places: jax.Array, moved: jax.Array | None = None) -> jax.Array:
        return places

    def start(self, everyone: jax.Array) -> _Whole:
        sign, log_abs = self.function(everyone)
        return _Whole(everyone, jnp.asarray(sign, log_abs.dtype), log_abs, jnp.int32(0))

    blank = start

    def again(self, held: _Whole) -> _Whole:
        return held

    def one_of(self, walkers: _Whole, index: jax.Array) -> _Whole:
        return jax.tree.map(lambda array: array[index], walkers)

    def amplitude(self, held: _Whole) -> tuple[jax.Array, jax.Array]:
        return held.sign, held.log_abs

    def trial(self, held: _Whole, moved: jax.Array, arrivals: jax.Array, *, is_far: bool = False) -> Trial:
        new = self.start(held.electrons.at[moved].set(arrivals))
        return Trial(held.sign * new.sign, new.log_abs - held.log_abs, new.crowding, new)

    def after(self, held: _Whole, trial: Trial, accept: jax.Array) -> _Whole:
        return jax.tree.map(lambda new, old: jnp.where(accept, new, old), trial.details, held)
