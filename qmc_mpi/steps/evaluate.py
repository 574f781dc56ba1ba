"""One step of an evaluation, with the parameters and the move width frozen."""

from functools import partial
from typing import Any

import jax.numpy as jnp

from qmc_mpi.chunks import Tree
from qmc_mpi.steps.groups import Group, Halves, Stepped, take_step
from qmc_mpi.steps.measurement import local_half, measurement_of
from qmc_mpi.steps.objective import ABSENT
from qmc_mpi.steps.observing import observe
from qmc_mpi.steps.overlaps import transitions
from qmc_mpi.steps.spin_penalty import mean_spin_squared, spins_squared
from qmc_mpi.steps.system import System


def evaluate_step(system: System, *given: Any) -> Stepped:
    whole = Group(system, *given)
    return take_step(whole, Halves(_local, _measured), coupling=transitions(whole))


def _local(group: Group) -> tuple[Tree, Tree]:
    return local_half(group, [partial(spins_squared, group.system)])


def _measured(group: Group, local: Tree, gathered: Tree) -> Stepped:
    (system, collectives, state, moved, _), found = group, measurement_of(group, local, gathered)
    ((_, spins),) = found.riders
    report = {
        "spin_squared": mean_spin_squared(spins),
        "walkers/energies": jnp.where(found.everyone.valid, found.everyone.values, ABSENT),
        "checkpoint_due": found.census.checkpoint_due,
    }
    observed = observe(system, collectives, found)
    return state._replace(step=state.step + 1), moved.walkers, found.columns | observed | report
