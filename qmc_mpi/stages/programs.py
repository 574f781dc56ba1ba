"""Compiled steps, kept for the later stages and jobs that differ from this one only in their inputs."""

from __future__ import annotations

import json
from collections.abc import Hashable
from typing import TYPE_CHECKING, NamedTuple

from qmc_mpi.config.own_parts import OwnParts
from qmc_mpi.config.settings import Settings
from qmc_mpi.molecule.molecule import Molecule

# The ASE calculator makes its store before JAX may load.
if TYPE_CHECKING:
    from qmc_mpi.parallel.backend import Backend, CompiledStep, Step

# Settings, by the start of their keys, that no step reads, or that reach it as an argument or in its name.
_NOT_COMPILED_IN = (
    *("recipe", "run.budget", "molecule.atoms", "pretrain.", "dmc.", "scan.", "relax."),
    *("reference.", "states.below", "run.tensorboard"),
    *("sampler.walkers", "sampler.burn_in", "sampler.initial_width"),
    *("train.steps", "train.runaway"),
    *(
        "evaluate.steps",
        "evaluate.target_error",
        "evaluate.walkers",
        "evaluate.checkpoint",
        "evaluate.density_",
        "evaluate.neighbours",
    ),
    *("run.seed", "run.start_from", "run.checkpoint_every", "run.keep_", "run.walltime", "run.watchdog"),
)


class Program(NamedTuple):
    """A step that is yet to be compiled. It must not close over the geometry, which the key leaves out."""

    step: Step
    name: Hashable  # all that shapes it besides the settings and the elements, such as the walker count


class Programs:
    """Any jobs of one process can share an instance."""

    def __init__(self) -> None:
        # A script's parts are known by their addresses, so they are kept alive beside the step.
        self._compiled: dict[Hashable, tuple[CompiledStep, OwnParts]] = {}
        self._used: set[Hashable] = set()

    def forget_unused(self) -> None:
        """Keeps those that were asked for since the last call, so that unlike jobs do not fill the memory."""
        self._compiled = {key: self._compiled[key] for key in self._used}
        self._used = set()

    def compiled(
        self, program: Program, backend: Backend, settings: Settings, molecule: Molecule, own: OwnParts
    ) -> CompiledStep:
        """Every process must call this."""
        fixed = {key: x for key, x in settings.flat().items() if not key.startswith(_NOT_COMPILED_IN)}
        key = (program.name, backend.identity, json.dumps(fixed), molecule.symbols, own.identity)
        if key not in self._compiled:
            self._compiled[key] = backend.compile(program.step), own
        self._used.add(key)
        return self._compiled[key][0]
