"""A wavefunction as samplers, the Hamiltonian and observables see it: a function of one walker."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

from qmc_mpi import jets
from qmc_mpi.ansatz.moves import Mover, Recomputed, Rooms
from qmc_mpi.chunks import Tree
from qmc_mpi.jets import Value
from qmc_mpi.molecule import Nuclei
from qmc_mpi.molecule.molecule import Molecule


class Context(NamedTuple):
    """All that depends on the geometry. It is an argument of every step, so that geometries share them."""

    nuclei: Nuclei
    constants: Mapping[str, Tree]  # arrays that are not trained
    rooms: Rooms = Rooms()

    @classmethod
    def of(
        cls, molecule: Molecule, dtype: DTypeLike, axes: np.ndarray | None = None, **constants: Tree
    ) -> Self:
        """Centred, and along a network's own `axes` if it has any: see `alignment`."""
        frame = molecule.centre, np.eye(3) if axes is None else axes
        # Bohr: the size of each atom's innermost orbital, which is large within a pseudopotential.
        radii = np.array([1 / charge if charge else 1.0 for charge in molecule.cusp_charges], dtype)
        return cls(molecule.nuclei(dtype, axes), {"frame": frame, "core_radii": radii} | constants)

    @property
    def place(self) -> Tree:
        """All that tells it from another geometry's."""
        return self.nuclei, self.constants["frame"]

    def moved_to(self, place: Tree) -> Self:
        return self._replace(nuclei=place[0], constants={**self.constants, "frame": place[1]})

    def to_input(self, positions: jax.Array) -> jax.Array:
        """(..., 3) in the frame of the user's geometry. In float64, since its origin may be far away."""
        centre, axes = self.constants["frame"]
        return jnp.asarray(positions, jnp.float64) @ axes.T + centre

    def from_input(self, positions: jax.Array) -> jax.Array:
        centre, axes = self.constants["frame"]
        return ((positions - centre) @ axes).astype(self.nuclei.positions.dtype)


class Amplitude(NamedTuple):
    sign: jax.Array  # ±1; or of a complex ψ, exp(iφ), which is a jet if log|ψ| is
    log_abs: Value


class Listed(Protocol):
    """The quick ways of a network of finite range. Each is right only while its lists have room."""

    def amplitude(self, context: Context, electrons: Value) -> Amplitude: ...

    def crowding(self, electrons: jax.Array) -> jax.Array:
        """The room for pairs that `amplitude` needs."""

    def mover(self, context: Context, room: int) -> Mover: ...


@dataclass(frozen=True)
class Psi:
    """Positions are (N, 3) in bohr, with the up spins first."""

    function: Callable[[Context, Value], Amplitude]
    context: Context
    n_up: int
    listed: Listed | None = None  # only if the context has rooms
    elsewhere: "Callable[[Context], Psi] | None" = None  # if the bound parameters depend on the nuclei

    def amplitude(self, electrons: Value) -> Amplitude:
        """A jet in gives a jet out."""
        return self.function(self.context, electrons)

    def log_abs(self, electrons: jax.Array) -> jax.Array:
        return jets.value_of(self.amplitude(electrons).log_abs)

    def ratios(self, electrons: jax.Array, moved: jax.Array, places: jax.Array) -> jax.Array:
        """(place,): ψ with the electron numbered `moved` at each of `places` (place, 3), over ψ as it is."""
        # The walker itself goes first, so that the network is compiled once.
        places = jnp.concatenate([electrons[moved][None], places])
        is_moved = (jnp.arange(len(electrons)) == moved)[:, None]
        signs, logs = jax.vmap(lambda place: self.amplitude(jnp.where(is_moved, place, electrons)))(places)
        logs = jets.value_of(logs)
        return signs[1:] * signs[0].conj() * jnp.exp(logs[1:] - logs[0])

    def mover(self, room: str) -> Mover:
        """With the lists of the named room, if the context has it."""
        if self.listed and (slots := getattr(self.context.rooms, room)):
            return self.listed.mover(self.context, slots)
        return Recomputed(self.amplitude)

    def with_lists(self) -> Self:
        """The same function, but only where `listed.crowding` is within the room for pairs."""
        return replace(self, function=self.listed.amplitude) if self.listed else self

    def at(self, nuclei: Nuclei) -> "Psi":
        """The same network at other nuclei."""
        return self.within(self.context._replace(nuclei=nuclei))

    def within(self, context: Context) -> "Psi":
        return self.elsewhere(context) if self.elsewhere else replace(self, context=context)
