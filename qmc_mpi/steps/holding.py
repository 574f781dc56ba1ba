"""The part of an optimizer's state that differs by shard. Between steps it lies beside the walkers."""

from collections.abc import Callable
from typing import Any

from qmc_mpi.chunks import Tree
from qmc_mpi.optimizers.interface import Optimizer, set_apart, together
from qmc_mpi.optimizers.stacked import Stacked
from qmc_mpi.parallel.collectives import Collectives
from qmc_mpi.steps.system import Inputs, State

Step = Callable[..., tuple[Any, Any, Any]]


def deal_step(
    optimizer: Optimizer | Stacked, collectives: Collectives, state: State, *_: Any
) -> tuple[State, Tree, None]:
    common, held = set_apart(optimizer.deal(collectives, state.optimizer))
    return state._replace(optimizer=common), held, None


def collect_step(
    optimizer: Optimizer | Stacked, collectives: Collectives, state: State, held: Tree, _: Inputs
) -> tuple[State, None, None]:
    return (
        state._replace(optimizer=optimizer.collect(collectives, together(state.optimizer, held))),
        None,
        None,
    )


def holding(step: Step) -> Step:
    """The same step, which takes and returns the pair (walkers, held) in place of the walkers."""

    def holding_step(collectives: Collectives, state: State, own: tuple[Any, Tree], inputs: Inputs) -> Any:
        state = state._replace(optimizer=together(state.optimizer, own[1]))
        state, walkers, report = step(collectives, state, own[0], inputs)
        common, held = set_apart(state.optimizer)
        return state._replace(optimizer=common), (walkers, held), report

    # Profiles and JAX's logs show this name.
    holding_step.__name__ = getattr(step, "func", step).__name__
    return holding_step


def after_dealing(deal: Step, step: Step) -> Step:
    """For whatever counts or examines a step, from a state that is whole."""

    def dealt_step(collectives: Collectives, state: State, walkers: Any, inputs: Inputs) -> Any:
        state, held, _ = deal(collectives, state, walkers, inputs)
        return holding(step)(collectives, state, (walkers, held), inputs)

    return dealt_step
