"""What a step is compiled for, and the values that it takes and returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from qmc_mpi.ansatz.psi import Context, Psi
from qmc_mpi.ansatz.wavefunction import Wavefunction
from qmc_mpi.chunks import ChunkSizes
from qmc_mpi.config.own_parts import NO_PARTS, OwnParts
from qmc_mpi.config.settings import Settings
from qmc_mpi.estimators.pooling import Pool
from qmc_mpi.estimators.spin_hold import SpinHold
from qmc_mpi.hamiltonian.local_energy import Hamiltonian, coulomb_potential
from qmc_mpi.hamiltonian.pseudopotential import pseudopotentials_of
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.parallel.collectives import Collectives
from qmc_mpi.sampling.metropolis import adapted_width
from qmc_mpi.sampling.samplers import Sampler, build_sampler
from qmc_mpi.sampling.streams import Side, side_keys, walker_keys
from qmc_mpi.steps.script_parts import scripts_observable, scripts_potential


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
    # With several states, the move width has a leading axis for all of them, and the parameters, the
    # optimizer's state and the spin's hold have one for those that are trained.
    # With several geometries, only the move width and the spin's hold have one.
    pool: Pool | None = None

    def without_training(self) -> "State":
        """Without what the moves do not read, and what the next stage begins anew."""
        return State(self.parameters, None, self.move_width, self.step, self.skipped_streak)


class Inputs(NamedTuple):
    context: Context
    key: Any  # of the stage's random stream
    checkpoint_due: Any  # this process's wish; the step makes it everyone's


@dataclass(frozen=True)
class System:
    """It holds nothing of the geometry, which reaches a step in its `Inputs`."""

    settings: Settings
    wavefunction: Wavefunction
    hamiltonian: Hamiltonian
    sampler: Sampler
    chunks: ChunkSizes
    n_walkers: int  # over all shards, without the padding
    own_observables: Mapping[str, Callable[[Psi, jax.Array], jax.Array]]  # a script's, of one walker
    # Those of the finished runs whose states lie below, each with the number of its states.
    frozen: tuple[tuple["System", int], ...] = ()
    n_geometries: int = 1  # that train one network together, each with `n_walkers` of its own
    is_complex: bool = False
    widest_move: float | None = None  # bohr

    @classmethod
    def of(
        cls,
        settings: Settings,
        molecule: Molecule,
        wavefunction: Wavefunction,
        chunks: ChunkSizes,
        n_walkers: int,
        own: OwnParts = NO_PARTS,
    ) -> Self:
        potential = coulomb_potential if own.potential is None else partial(scripts_potential, own.potential)
        hamiltonian = Hamiltonian(
            chunks,
            settings.run.laplacian,
            pseudopotentials_of(molecule),
            potential,
            settings.potential.quadrature == "thin",
        )
        observables = {
            name: partial(scripts_observable, name, x) for name, x in (own.observables or {}).items()
        }
        return cls(
            settings,
            wavefunction,
            hamiltonian,
            build_sampler(settings.sampler, molecule.n_electrons),
            chunks,
            n_walkers,
            observables,
            is_complex=molecule.is_complex,
            widest_move=molecule.cell.simulation.outer_radius if molecule.cell else None,
        )

    @property
    def holds_spin(self) -> bool:
        """With a penalty that turns itself on. A state with no down electron has one spin anyway."""
        wavefunction = self.wavefunction
        return self.settings.train.spin_penalty == "auto" and wavefunction.n_up < wavefunction.n_electrons

    def walker_ids(self, collectives: Collectives) -> jax.Array:
        """This shard's global walker indices. Those from `n_walkers` on are padding."""
        per_shard = -(-self.n_walkers // collectives.count)
        return collectives.index * per_shard + jnp.arange(per_shard, dtype=jnp.int32)

    def psi(self, state: Any, inputs: Inputs) -> Psi:
        """The network, with the `parameters` of any stage's state."""
        return self.wavefunction.bind(state.parameters, inputs.context)

    def adapted_width(self, state: State, acceptance: jax.Array, rate: float) -> jax.Array:
        width = adapted_width(state.move_width, acceptance, rate, self.sampler.target_acceptance)
        # Where ψ fills a cell evenly, moves of any length are accepted, until rounding puts them on a grid.
        return width if self.widest_move is None else jnp.minimum(width, self.widest_move)

    def acceptance(self, accepted: jax.Array) -> jax.Array:
        """From the accepted moves of all walkers in one step."""
        return accepted.astype(jnp.float64) / (self.n_walkers * self.sampler.proposals)


def quadrature_keys(inputs: Inputs, step: Any, walker_ids: jax.Array) -> jax.Array:
    return side_keys(walker_keys(inputs.key, step, walker_ids), Side.QUADRATURE)
