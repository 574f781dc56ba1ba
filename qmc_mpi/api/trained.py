"""A trained wavefunction, to be called on one's own positions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from qmc_mpi.ansatz import build_wavefunction
from qmc_mpi.ansatz.psi import Context
from qmc_mpi.ansatz.wavefunction import Wavefunction
from qmc_mpi.api.building import PathLike, run_directory
from qmc_mpi.api.results import stored_calculation
from qmc_mpi.chunks import map_in_chunks
from qmc_mpi.config.own_parts import OWN_NETWORKS, OwnParts
from qmc_mpi.config.settings import Settings
from qmc_mpi.errors import InputError
from qmc_mpi.molecule.alignment import to_input, to_network
from qmc_mpi.molecule.molecule import Molecule
from qmc_mpi.sampling.streams import Stream, stream_key, walker_keys
from qmc_mpi.sampling.walkers import Walkers, resized
from qmc_mpi.stages.marking import marked_potential
from qmc_mpi.stages.probing import check_same_potential
from qmc_mpi.stages.saving import parameters_sha256
from qmc_mpi.stages.vetting import check_wrote
from qmc_mpi.steps.cost import chunk_sizes
from qmc_mpi.steps.system import Inputs, System, quadrature_keys
from qmc_mpi.storage.checkpoint import Checkpoint, array_group
from qmc_mpi.storage.results import best_result, number_of_state
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.storage.states import one_state, state_count
from qmc_mpi.workflows.planning import trained_checkpoint

_CHUNK_BYTES = 2**22


class TrainedWavefunction:
    """Positions are (..., electron, 3), in bohr, in the input's own frame and with the up spins first.

    Apart from `log_abs`, it computes in float64, and returns NumPy arrays. ψ is not normalised.
    """

    def __init__(
        self, network: Wavefunction, molecule: Molecule, settings: Settings, saved: Checkpoint, own: OwnParts
    ) -> None:
        self.molecule, self.step = molecule, saved.step
        self._knows_potential = settings.potential.is_coulombs or own.potential is not None
        self._centre, self._axes = molecule.centre, saved.arrays.get("axes")
        self.walkers: np.ndarray = to_input(saved.arrays["walkers/positions"], self._axes) + self._centre
        stored, context = (
            array_group(saved.arrays, "parameters"),
            Context.of(molecule, np.float64, self._axes),
        )
        self.parameters: dict[str, np.ndarray] = {
            name: stored[name].reshape(shape).astype(np.float64)
            for name, shape in network.parameter_shapes.items()
        }
        sizes = chunk_sizes(network, settings, _CHUNK_BYTES)
        self._network, self._system = network, System.of(settings, molecule, network, sizes, 0, own)
        self._move_width: Any = saved.arrays["move_width"].reshape(())
        inputs = Inputs(context, stream_key(settings.run.seed, Stream.EVALUATE), False)

        def amplitudes(parameters: Any, positions: jax.Array) -> Any:
            return map_in_chunks(partial(network.amplitude, parameters, context), positions, sizes.sampling)

        def energies(parameters: Any, positions: jax.Array) -> Any:
            keys = quadrature_keys(inputs, np.int32(0), jnp.arange(len(positions)))
            found = self._system.hamiltonian.local(network.bind(parameters, context), positions, keys)[0]
            return [found.energy if found.imaginary is None else found.energy + 1j * found.imaginary]

        def moved(parameters: Any, walkers: Walkers, key: jax.Array, step: jax.Array) -> Walkers:
            sweep = partial(self._system.sampler.sweep, network.bind(parameters, context))
            keyed = walker_keys(key, step, jnp.arange(len(walkers.ages))), walkers
            return map_in_chunks(lambda x: sweep(x[0], x[1], self._move_width).walkers, keyed, sizes.sampling)

        self._amplitudes, self._energies = jax.jit(amplitudes), jax.jit(energies)
        self._moved = jax.jit(moved)

    def __call__(self, positions: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The sign of ψ, and log|ψ|."""
        sign, log_abs = self._apply(self._amplitudes, positions)
        return sign, log_abs

    def local_energy(self, positions: ArrayLike) -> np.ndarray:
        """Hψ/ψ in hartree, with the nuclear repulsion. A pseudopotential's part is a random quadrature's."""
        if not self._knows_potential:
            raise InputError(
                "this run had a script's potential. Give it to load_wavefunction as potential=..."
            )
        return self._apply(self._energies, positions)[0]

    def log_abs(self, positions: Any, parameters: Any = None) -> jax.Array:
        """log|ψ| as a JAX function of the positions and of `parameters`, which are like this one's own.

        It computes in JAX's present precision, which is float32 unless jax_enable_x64 is set.
        """
        dtype = jnp.result_type(float)
        given = self._checked(jnp.asarray(positions, dtype))
        chosen = self.parameters if parameters is None else parameters
        amplitude: Callable[..., Any] = partial(
            self._network.amplitude,
            {name: jnp.asarray(chosen[name], dtype) for name in self.parameters},
            Context.of(self.molecule, dtype, self._axes),
        )
        turned = to_network(given.reshape(-1, *given.shape[-2:]) - self._centre, self._axes)
        return jax.vmap(amplitude)(turned)[1].reshape(given.shape[:-2])

    def sample(self, count: int, *, seed: int = 0, steps: int = 100) -> np.ndarray:
        """(count, electron, 3) positions from ψ². Copies of the run's walkers part over so many `steps`."""
        if (
            not all(isinstance(x, int | np.integer) for x in (count, seed, steps))
            or min(count, steps, seed + 1) < 1
        ):
            raise InputError("sample needs whole numbers: a count and steps from 1 on, and a seed from 0 on.")
        start = to_network(self.walkers - self._centre, self._axes)
        walkers = resized(Walkers(start, np.zeros(len(start), np.int32)), count)
        key = stream_key(seed, Stream.SCRIPTS_SAMPLES)
        with jax.enable_x64(True):
            for step in range(steps):
                walkers = self._moved(self.parameters, walkers, key, np.int32(step))
        return to_input(np.asarray(walkers.positions), self._axes) + self._centre

    def _checked(self, positions: Any) -> Any:
        if positions.shape[-2:] != (self.molecule.n_electrons, 3) or not positions.size:
            raise InputError(
                f"the positions have shape {positions.shape}. Give (..., {self.molecule.n_electrons}, 3), "
                f"with the {self.molecule.n_up} up electron(s) first."
            )
        return positions

    def _apply(self, function: Callable[..., Any], positions: ArrayLike) -> list[np.ndarray]:
        given = self._checked(np.asarray(positions, np.float64))
        each = given.shape[-2:]
        with jax.enable_x64(True):
            found = function(self.parameters, to_network(given.reshape(-1, *each) - self._centre, self._axes))
            return [np.asarray(array).reshape(given.shape[:-2]) for array in found]


def load_wavefunction(
    directory: PathLike,
    *,
    step: int | None = None,
    state: int | None = None,
    network: Any = None,
    potential: Any = None,
) -> TrainedWavefunction:
    """At the end of training, or at a `step` that has a checkpoint.

    `state` is a place in the result's `states`. Without it, this is the lowest state that the run trained.
    A script's `network` is given again, and for local energies its `potential`.
    """
    run = run_directory(directory)
    calculation = stored_calculation(run)
    settings, molecule = calculation.settings, calculation.molecule
    if (settings.ansatz.name in OWN_NETWORKS) != (network is not None):
        remedy = "Leave network out" if network is not None else "Give that one as network=..."
        raise InputError(
            f"{run.path} was trained with a network of the kind {settings.ansatz.name}. {remedy}."
        )
    own = OwnParts(network, potential=potential)
    own.check_fits(settings, needs_optimizer=False, needs_potential=potential is not None)
    if step is not None and step not in (kept := run.saved.training_steps()):
        raise InputError(f"{run.path} has no checkpoint of step {step}. Its last are of {[*kept][-10:]}.")
    checkpoint = trained_checkpoint(run, settings, None if step is None else int(step))
    with jax.enable_x64(True):
        wavefunction = build_wavefunction(settings.ansatz, molecule, network)
        check_wrote(wavefunction, checkpoint)
        checkpoint = _chosen_state(run, checkpoint, state)
        # A lower run's state may have another network.
        if (ansatz := checkpoint.settings.ansatz) != settings.ansatz and settings.states.below:
            wavefunction = build_wavefunction(
                ansatz, molecule, network if ansatz.name in OWN_NETWORKS else None
            )
    if potential is not None:
        check_same_potential(marked_potential(potential, molecule).marks, checkpoint)
    return TrainedWavefunction(wavefunction, molecule, settings, checkpoint, own)


def _chosen_state(run: RunDirectory, checkpoint: Checkpoint, rank: int | None) -> Checkpoint:
    """Where no result has measured these parameters, the states are in the order of their numbers."""
    count, first = state_count(checkpoint), len(checkpoint.notes.get("lower", ()))
    if rank is not None and (not isinstance(rank, int | np.integer) or not 0 <= rank < count):
        raise InputError(f"{run.path} has no state {rank!r}. Give a number from 0 to {count - 1}.")
    _, result = best_result(run, checkpoint.step, parameters_sha256(checkpoint)) or (None, {})
    numbers = [number_of_state(result, each) for each in range(count)]
    return one_state(checkpoint, next(x for x in numbers if x >= first) if rank is None else numbers[rank])
