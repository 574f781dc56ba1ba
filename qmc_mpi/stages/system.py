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
from qmc_mpi.hamiltonian import local_energy
from qmc_mpi.molecule import Nuclei
from qmc_mpi.parallel.collectives import Collectives
from qmc_mpi.sampling import mala, metropolis
from qmc_mpi.sampling.exchange import exchange_spins
from qmc_mpi.sampling.metropolis import Sweep
from qmc_mpi.sampling.streams import walker_keys
from qmc_mpi.sampling.walkers import Walkers
from qmc_mpi.stages.cost import ChunkSizes


class State(NamedTuple):
    """The same on every shard."""

    parameters: Any
    optimizer: Any
    move_width: Any  # bohr, float64
    step: Any  # steps done in this stage, int32
    skipped_streak: Any  # updates skipped in a row, int32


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

        def move_one(keyed: tuple[jax.Array, Walkers]) -> Sweep:
            if sampler.name == "mala":
                moved = mala.sweep(log_abs, inputs.nuclei, *keyed, state.move_width, sampler.moves)
            else:
                moved = metropolis.sweep(log_abs, *keyed, state.move_width, sampler.moves)
            if sampler.exchanges:
                return exchange_spins(log_abs, keyed[0], moved, self.wavefunction.n_up, sampler.exchanges)
            return moved

        return map_in_chunks(move_one, (keys, walkers), self.chunks.sampling)

    def adapted_width(self, state: State, acceptance: jax.Array, rate: float) -> jax.Array:
        target = (mala if self.settings.sampler.name == "mala" else metropolis).TARGET_ACCEPTANCE
        return metropolis.adapted_width(state.move_width, acceptance, rate, target)

    def acceptance(self, accepted: jax.Array) -> jax.Array:
        """From the accepted moves of all walkers in one step."""
        return accepted.astype(jnp.float64) / (self.n_walkers * self.settings.sampler.moves)

    def local_energies(self, state: State, inputs: Inputs, positions: jax.Array) -> jax.Array:
        parameters = self.wavefunction.with_blocks(state.parameters)

        def log_abs(electrons: Any) -> Any:
            return self.wavefunction.amplitude(parameters, inputs.nuclei, electrons).log_abs

        energy = partial(local_energy, log_abs, inputs.nuclei, laplacian=self.settings.run.laplacian)
        return map_in_chunks(energy, positions, self.chunks.energy)
