"""One step of a burn-in, which adapts the move width and measures nothing."""

from functools import partial
from typing import Any

from qmc_mpi.chunks import Tree
from qmc_mpi.steps.census import census_of
from qmc_mpi.steps.geometries import take_shared_step
from qmc_mpi.steps.groups import Group, Halves, Stepped, census_half, take_step
from qmc_mpi.steps.system import System


def burn_in_step(system: System, adaptation: float, *given: Any) -> Stepped:
    take = take_shared_step if system.n_geometries > 1 else take_step
    return take(Group(system, *given), only_moving(adaptation))


def only_moving(adaptation: float) -> Halves:
    """Also for the walkers of a frozen state, while others train."""
    return Halves(census_half, partial(_adapted, adaptation))


def _adapted(adaptation: float, group: Group, kept: Tree, gathered: Tree) -> Stepped:
    system, collectives, state, moved, _ = group
    census = census_of(system, collectives, moved, kept, gathered)
    width = system.adapted_width(state, census.acceptance, adaptation)
    report = {
        "acceptance": census.acceptance,
        "move_width": width,
        "replaced": census.replaced,
        "checkpoint_due": census.checkpoint_due,
        **census.crowding,
    }
    return state._replace(move_width=width, step=state.step + 1), census.healed, report
