"""The moves with which every VMC step begins, compiled apart so that all stages share them."""

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any

import jax

from qmc_mpi.ansatz.periodic import shortest
from qmc_mpi.ansatz.psi import Psi
from qmc_mpi.chunks import map_in_chunks
from qmc_mpi.parallel.collectives import Collectives
from qmc_mpi.sampling.metropolis import Sweep
from qmc_mpi.sampling.streams import walker_keys
from qmc_mpi.sampling.sweeps import Sweeps
from qmc_mpi.sampling.walkers import Walkers
from qmc_mpi.steps.geometries import map_geometries
from qmc_mpi.steps.groups import stacks_of, swapped
from qmc_mpi.steps.system import Inputs, State, System


def move_step(
    system: System,
    sampled: Callable[[State, Inputs], Psi],
    collectives: Collectives,
    state: State,
    walkers: Walkers,
    inputs: Inputs,
) -> tuple[None, Any, None]:
    """Gives a Sweep, or with several states one for each stack. Frozen states sample their own networks."""
    if system.n_geometries > 1:
        of_one = partial(_moved, system, sampled, collectives)
        return None, map_geometries(of_one, state, inputs, swapped(walkers)), None
    if not system.settings.states.are_several:
        return None, _moved(system, sampled, collectives, state, inputs, walkers), None
    sweeps = [
        stack.map(
            partial(_moved, stack.system, stack.system.psi if stack.is_frozen else sampled, collectives),
            jax.tree.map(itemgetter(stack.places), swapped(walkers)),
        )
        for stack in stacks_of(system, state, inputs)
    ]
    return None, sweeps, None


def _moved(
    system: System,
    sampled: Callable[[State, Inputs], Psi],
    collectives: Collectives,
    state: State,
    inputs: Inputs,
    walkers: Walkers,
) -> Sweep:
    psi, keys = sampled(state, inputs), walker_keys(inputs.key, state.step, system.walker_ids(collectives))

    if cell := inputs.context.nuclei.cell:
        # Or they would diffuse so far that float32 loses the cusps.
        walkers = walkers._replace(positions=shortest(cell.simulation, walkers.positions))

    def move_one(keyed: tuple[jax.Array, Walkers]) -> Sweep:
        return system.sampler.sweep(psi, *keyed, state.move_width)

    chunk = (
        system.chunks.updates if psi.listed and isinstance(system.sampler, Sweeps) else system.chunks.sampling
    )
    return map_in_chunks(move_one, (keys, walkers), chunk)


def after_moves(moves: Callable[..., Any], step: Callable[..., Any]) -> Callable[..., Any]:
    """The two programs as one step, for whatever counts or examines all that a step does."""

    def whole_step(collectives: Collectives, state: State, walkers: Walkers, inputs: Inputs) -> Any:
        return step(collectives, state, moves(collectives, state, walkers, inputs)[1], inputs)

    return whole_step
