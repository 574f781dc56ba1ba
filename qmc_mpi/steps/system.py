"""What a step is compiled for, and the values that it takes and returns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from qmc_mpi.ansatz import Wavefunction
from qmc_mpi.chunks import map_in_chunks
from qmc_mpi.config.settings import Settings
from qmc_mpi.estimators.spin_hold import SpinHold
from qmc_mpi.hamiltonian import local_energy
from qmc_mpi.hamiltonian.pseudopotential import Amplitude, Pseudopotentials
from qmc_mpi.hamiltonian.quadrature import random_grid
from qmc_mpi.hamiltonian.spin import local_spin_squared
from qmc_mpi.molecule import Nuclei
from qmc_mpi.parallel.collectives import Collectives
from qmc_mpi.sampling import mala, metropolis
from qmc_mpi.sampling.leaps import Leaps
from qmc_mpi.sampling.metropolis import Sweep
from qmc_mpi.sampling.streams import Side, side_keys, walker_keys
from qmc_mpi.sampling.walkers import Walkers
from qmc_mpi.steps.cost import ChunkSizes


class State(NamedTuple):
    """The same on every shard."""

    parameters: Any
    optimizer: Any
    move_width: Any  # bohr, float64
    step: Any  # steps done in this stage, int32
    skipped_streak: Any  # updates skipped in a row, int32
    spin_hold: SpinHold | None = None  # in training, if train.spin_penalty is auto
    # With train.average_steps above 1, training has two sets of parameters. Its steps move `parameters` and
    # keep their mean beside them. Between steps, and for all that reads a checkpoint, the mean is
    # `parameters`, and the set from which training goes on lies beside it.
    mean_parameters: Any = None
    last_parameters: Any = None

    def without_training(self) -> "State":
        """Without what only a training step reads."""
        return self._replace(optimizer=None, spin_hold=None, mean_parameters=None, last_parameters=None)


class Inputs(NamedTuple):
    nuclei: Nuclei
    key: Any  # of the stage's random stream
    checkpoint_due: Any  # this process's wish; the step makes it everyone's


# Gives log|ψ| of the distribution to sample.
Target = Callable[[State, Inputs], Callable[[jax.Array], jax.Array]]


@dataclass(frozen=True)
class System:
    settings: Settings
    wavefunction: Wavefunction
    chunks: ChunkSizes
    n_walkers: int  # over all shards, without the padding
    pseudopotentials: Pseudopotentials | None = None

    @property
    def holds_spin(self) -> bool:
        """With a penalty that turns itself on. A state with no down electron has one spin anyway."""
        wavefunction = self.wavefunction
        return self.settings.train.spin_penalty == "auto" and wavefunction.n_up < wavefunction.n_electrons

    @property
    def fixed_spin_penalty(self) -> float:
        penalty = self.settings.train.spin_penalty
        return penalty if isinstance(penalty, float) else 0.0

    @property
    def pure_spin_squared(self) -> float:
        spin = self.wavefunction.n_up - self.wavefunction.n_electrons / 2
        return spin * (spin + 1)

    def walker_ids(self, collectives: Collectives) -> jax.Array:
        """This shard's global walker indices. Those from `n_walkers` on are padding."""
        per_shard = -(-self.n_walkers // collectives.count)
        return collectives.index * per_shard + jnp.arange(per_shard, dtype=jnp.int32)

    def network_log_abs(self, state: State, inputs: Inputs) -> Callable[[jax.Array], jax.Array]:
        return partial(
            self.wavefunction.log_abs, self.wavefunction.with_blocks(state.parameters), inputs.nuclei
        )

    def move(
        self,
        collectives: Collectives,
        log_abs: Callable[[jax.Array], jax.Array],
        state: State,
        walkers: Walkers | Sweep,
        inputs: Inputs,
    ) -> Sweep:
        """A Sweep has been moved already, by the program that the stages share: see `Job.mover`."""
        if isinstance(walkers, Sweep):
            return walkers
        sampler = self.settings.sampler
        keys = walker_keys(inputs.key, state.step, self.walker_ids(collectives))

        n_up = self.wavefunction.n_up
        exchanges = sampler.exchanges if n_up < self.wavefunction.n_electrons else 0
        leaps = Leaps(inputs.nuclei, n_up, sampler.jumps, exchanges)

        def move_one(keyed: tuple[jax.Array, Walkers]) -> Sweep:
            if sampler.name == "metropolis":
                return metropolis.sweep(log_abs, *keyed, state.move_width, sampler.moves, leaps)
            moved = mala.sweep(log_abs, inputs.nuclei, *keyed, state.move_width, sampler.moves)
            if not leaps.attempts:
                return moved
            leapt = metropolis.sweep(log_abs, keyed[0], moved.walkers, state.move_width, 0, leaps)
            return leapt._replace(accepted=moved.accepted)

        return map_in_chunks(move_one, (keys, walkers), self.chunks.sampling)

    def adapted_width(self, state: State, acceptance: jax.Array, rate: float) -> jax.Array:
        target = (mala if self.settings.sampler.name == "mala" else metropolis).TARGET_ACCEPTANCE
        return metropolis.adapted_width(state.move_width, acceptance, rate, target)

    def acceptance(self, accepted: jax.Array) -> jax.Array:
        """From the accepted moves of all walkers in one step."""
        return accepted.astype(jnp.float64) / (self.n_walkers * self.settings.sampler.moves)

    def amplitude(self, parameters: Any) -> Amplitude:
        return partial(self.wavefunction.amplitude, self.wavefunction.with_blocks(parameters))

    def grids(self, state: Any, inputs: Inputs, walker_ids: jax.Array) -> jax.Array:
        """(walker, point, 3): each walker's own turn of the quadrature in this step."""
        keys = side_keys(walker_keys(inputs.key, state.step, walker_ids), Side.QUADRATURE)
        return jax.vmap(partial(random_grid, dtype=inputs.nuclei.positions.dtype))(keys)

    def pseudo_energies(self, state: Any, inputs: Inputs, positions: jax.Array, walker_ids: jax.Array) -> Any:
        """(walker,), or 0 if all electrons are there."""
        if self.pseudopotentials is None:
            return 0
        amplitude, grids = self.amplitude(state.parameters), self.grids(state, inputs, walker_ids)
        return self.pseudopotentials.energies(
            amplitude, inputs.nuclei, positions, grids, self.chunks.sampling
        )

    def coulomb_energies(self, state: State, inputs: Inputs, positions: jax.Array) -> jax.Array:
        """The local energies without the pseudopotentials' terms."""
        amplitude: Any = partial(self.amplitude(state.parameters), inputs.nuclei)
        energy = partial(
            local_energy, lambda x: amplitude(x).log_abs, inputs.nuclei, laplacian=self.settings.run.laplacian
        )
        return map_in_chunks(energy, positions, self.chunks.energy)

    def local_energies(self, state: State, inputs: Inputs, positions: jax.Array) -> jax.Array:
        """Of walkers that are numbered from 0."""
        pseudo = self.pseudo_energies(state, inputs, positions, jnp.arange(len(positions)))
        return self.coulomb_energies(state, inputs, positions) + pseudo

    def spins_squared(self, state: State, inputs: Inputs, positions: jax.Array, walker_ids: jax.Array) -> Any:
        amplitude, n_up = partial(self.amplitude(state.parameters), inputs.nuclei), self.wavefunction.n_up
        return map_in_chunks(
            lambda each: local_spin_squared(amplitude, each[0], n_up, each[1]),
            (positions, walker_ids + state.step),
            1 << (self.chunks.sampling // (2 * n_up + 2)).bit_length(),
        )
