"""One step of a burn-in, which adapts the move width and measures nothing."""

from typing import Any

from qmc_mpi.parallel.collectives import Collectives
from qmc_mpi.sampling.metropolis import Sweep
from qmc_mpi.sampling.walkers import Walkers
from qmc_mpi.steps.census import take_census
from qmc_mpi.steps.system import Inputs, State, System


def burn_in_step(
    system: System,
    adaptation: float,
    collectives: Collectives,
    state: State,
    moved: Sweep,
    inputs: Inputs,
) -> tuple[State, Walkers, dict[str, Any]]:
    census = take_census(system, collectives, moved, inputs)
    width = system.adapted_width(state, census.acceptance, adaptation)
    report = {
        "acceptance": census.acceptance,
        "move_width": width,
        "replaced": census.replaced,
        "checkpoint_due": census.checkpoint_due,
        **census.crowding,
    }
    return state._replace(move_width=width, step=state.step + 1), census.healed, report
